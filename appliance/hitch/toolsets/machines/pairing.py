"""hitch as an OAuth client of another hitch.

The endpoints are fixed paths at the address that the owner gave, so no answer can name another.
"""

import re
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import parse_qs

from authlib.oauth2.rfc7636 import create_s256_code_challenge
from pydantic import BaseModel, Field

from hitch.audit.redaction import TOKEN
from hitch.auth.scoping import OFFLINE, permissions
from hitch.errors import Code, HitchError
from hitch.scopes import Scope
from hitch.toolsets.machines.places import Place
from hitch.toolsets.machines.store import Grant, Machine
from hitch.toolsets.machines.wire import Answer, malformed, send

# Never fetched: the redirect is read, not followed.
CALLBACK = "http://127.0.0.1/hitch-machine"

# Only a token of the shape that is masked in every answer is ever held.
_MASKED = rf"^{TOKEN.pattern}$"
_TICKET = re.compile(rb'name="request_id" value="([\w.=-]+)"')
_CODE_REFUSED = {401: "That is not its pairing code.", 410: "No pairing code is active there."}


class _Client(BaseModel):
    client_id: str = Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")


class _Tokens(BaseModel):
    access_token: str = Field(pattern=_MASKED)
    refresh_token: str = Field(pattern=_MASKED)
    expires_in: int = Field(ge=0, lt=2**31)
    scope: str


async def pair(place: Place, own_name: str, code: str, scopes: Iterable[Scope]) -> Grant:
    """Does what a person does on the consent page."""
    client_id, verifier = await _register(place, own_name), secrets.token_urlsafe(48)
    client = {"client_id": client_id, "redirect_uri": CALLBACK}
    query = client | {
        "response_type": "code",
        "scope": " ".join((*scopes, OFFLINE)),
        "code_challenge": create_s256_code_challenge(verifier),
        "code_challenge_method": "S256",
    }
    form = client | {"grant_type": "authorization_code", "code_verifier": verifier}
    form["code"] = await _consent(place, query, code)
    return _grant(client_id, await send(place, "POST", "/oauth/token", data=form))


async def refresh(machine: Machine) -> Grant:
    grant = machine.grant
    if not (grant.refresh_token and grant.client_id):
        raise lapsed(machine.name)
    form = {"client_id": grant.client_id, "refresh_token": grant.refresh_token}
    answer = await send(
        machine.place, "POST", "/oauth/token", data=form | {"grant_type": "refresh_token"}
    )
    if answer.status in (400, 401):
        raise lapsed(machine.name)
    return _grant(grant.client_id, answer)


async def revoke(machine: Machine) -> bool:
    """Whether the machine confirmed it. A refresh token takes its whole grant along."""
    form = {"token": machine.grant.refresh_token or machine.grant.access_token}
    with suppress(HitchError):
        return (await send(machine.place, "POST", "/oauth/revoke", data=form)).status == 200
    return False


def lapsed(name: str) -> HitchError:
    return HitchError(
        Code.MACHINE_UNAUTHORIZED,
        f"{name} does not accept this hitch's token: it was revoked, has expired, or is for "
        "another address (to a token, localhost is not 127.0.0.1).",
        f"The owner can run `hitch pair` there, and then `hitch machine add {name} URL` here.",
    )


async def _register(place: Place, own_name: str) -> str:
    metadata = {"client_name": own_name, "redirect_uris": [CALLBACK]}
    answer = await send(place, "POST", "/oauth/register", json=metadata)
    if answer.status == 400:
        hint = "Its policy's oauth.redirect_hosts must list 127.0.0.1. Or use `hitch token` there."
        raise HitchError(Code.MACHINE_UNAUTHORIZED, "The machine refuses this client.", hint)
    answer.expect(201)
    return answer.read(_Client).client_id


async def _consent(place: Place, query: dict[str, str], code: str) -> str:
    """Gives the authorization code."""
    page = await send(place, "GET", "/oauth/authorize", params=query)
    page.expect(200)
    if not (ticket := _TICKET.search(page.body)):
        raise malformed()
    form = {"request_id": ticket[1].decode(), "pairing_code": code}
    answer = await send(place, "POST", "/oauth/authorize", data=form)
    if refusal := _CODE_REFUSED.get(answer.status):
        hint = "Run `hitch pair` on that machine, and give the code within five minutes."
        raise HitchError(Code.MACHINE_UNAUTHORIZED, refusal, hint)
    answer.expect(303)
    if not (codes := parse_qs(answer.location.partition("?")[2]).get("code")):
        raise malformed()
    return codes[0]


def _grant(client_id: str, answer: Answer) -> Grant:
    answer.expect(200)
    tokens = answer.with_tokens(_Tokens)
    return Grant(
        access_token=tokens.access_token,
        refresh_token=tokens.refresh_token,
        client_id=client_id,
        scopes=tuple(sorted(permissions(tokens.scope))),
        expires_at=time.time() + tokens.expires_in,
    )
