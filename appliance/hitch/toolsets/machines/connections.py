"""Acts as an OAuth client of other machines: pairs, refreshes and revokes grants.

The endpoints are fixed paths at the address that the owner gave, so no response can name another.
"""

import asyncio
import re
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import parse_qs

from authlib.oauth2.rfc7636 import create_s256_code_challenge
from pydantic import BaseModel, Field

from hitch.audit.records import TOKEN_PATTERN
from hitch.bridge.oauth.scoping import OFFLINE, parse_scopes
from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.policy.schema import Toolset
from hitch.tools.framework.tool import Services
from hitch.toolsets.machines.client import (
    MachineResponse,
    RelayedRequest,
    malformed_error,
    parse_result,
    send_request,
)
from hitch.toolsets.machines.store import Machine, MachineAddress, MachineGrant, MachineStore

# Never fetched: the redirect is read, not followed.
CALLBACK = "http://127.0.0.1/hitch-machine"

# Only tokens that match the masking pattern are accepted, so no response can leak one.
_TOKEN_PATTERN = rf"^{TOKEN_PATTERN.pattern}$"
_REQUEST_ID = re.compile(rb'name="request_id" value="([\w.=-]+)"')
_CODE_REFUSED = {401: "That is not its pairing code.", 410: "No pairing code is active there."}

MAX_AT_ONCE = 8
REFRESH_EARLY_SECONDS = 60

_Result = TypeVar("_Result", bound=BaseModel)


class MachineConnections:
    """Sends requests to the stored machines, and keeps their tokens fresh."""

    def __init__(self, folder: Path) -> None:
        self.store = MachineStore(folder)
        # One for each machine's name, held while its grant is replaced or revoked.
        self.locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._in_flight = 0

    @classmethod
    async def open(cls, services: Services) -> Self:
        return await asyncio.to_thread(services.toolset_state.of, Toolset.MACHINES, None, cls)

    async def send(
        self, machine: Machine, request: RelayedRequest, model: type[_Result], seconds: float
    ) -> _Result:
        async with self._limit_concurrency(), time_limit(machine.name, seconds):
            expires_at = machine.grant.expires_at
            if expires_at and expires_at - REFRESH_EARLY_SECONDS < time.time():
                machine = await self._refresh(machine)
            response = await request.send(machine)
            # Nothing has run there, so this is the one case in which a request is repeated.
            if response.status == 401:
                response = await request.send(await self._refresh(machine))
            if response.status == 401:
                raise unauthorized_error(machine.name)
            return await asyncio.to_thread(parse_result, machine.name, response, model)

    async def _refresh(self, stale: Machine) -> Machine:
        # Finish even if the call gives up: reusing a spent refresh token would end the grant.
        return await asyncio.shield(self._refresh_once(stale))

    async def _refresh_once(self, stale: Machine) -> Machine:
        async with self.locks[stale.name]:
            machine = await asyncio.to_thread(self.store.find, stale.name)
            # If the grant differs, another call has refreshed it meanwhile.
            if machine.grant == stale.grant:
                machine = machine.model_copy(update={"grant": await _refresh_grant(machine)})
                await asyncio.to_thread(self.store.save, machine)
            return machine

    @asynccontextmanager
    async def _limit_concurrency(self) -> AsyncIterator[None]:
        if self._in_flight >= MAX_AT_ONCE:
            message = f"{MAX_AT_ONCE} calls to other machines are under way."
            raise HitchError(Code.BUSY, message, "Try again when one has ended.")
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1


@asynccontextmanager
async def time_limit(name: str, seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        message = f"{name} did not answer within {seconds:g} s."
        hint = "A call may still take effect there. Look before you repeat it."
        raise HitchError(Code.MACHINE_UNREACHABLE, message, hint) from None


async def pair(
    address: MachineAddress, own_name: str, code: str, scopes: Iterable[Scope]
) -> MachineGrant:
    """Gets a grant with a pairing code, by the steps that a person takes on the consent page."""
    client_id, verifier = await _register(address, own_name), secrets.token_urlsafe(48)
    client = {"client_id": client_id, "redirect_uri": CALLBACK}
    query = client | {
        "response_type": "code",
        "scope": " ".join((*scopes, OFFLINE)),
        "code_challenge": create_s256_code_challenge(verifier),
        "code_challenge_method": "S256",
    }
    form = client | {"grant_type": "authorization_code", "code_verifier": verifier}
    form["code"] = await _authorize(address, query, code)
    return _parse_grant(client_id, await send_request(address, "POST", "/oauth/token", data=form))


async def revoke_grant(machine: Machine) -> bool:
    """Returns whether the machine confirmed. Revoking a refresh token ends its whole grant."""
    form = {"token": machine.grant.refresh_token or machine.grant.access_token}
    with suppress(HitchError):
        return (await send_request(machine.place, "POST", "/oauth/revoke", data=form)).status == 200
    return False


def unauthorized_error(name: str) -> HitchError:
    return HitchError(
        Code.MACHINE_UNAUTHORIZED,
        f"{name} does not accept this hitch's token: it was revoked, has expired, or is for "
        "another address (to a token, localhost is not 127.0.0.1).",
        f"The owner can run `hitch pair` there, and then `hitch machine add {name} URL` here.",
    )


class _RegisteredClient(BaseModel):
    client_id: str = Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")


class _TokenResponse(BaseModel):
    access_token: str = Field(pattern=_TOKEN_PATTERN)
    refresh_token: str = Field(pattern=_TOKEN_PATTERN)
    expires_in: int = Field(ge=0, lt=2**31)
    scope: str


async def _refresh_grant(machine: Machine) -> MachineGrant:
    grant = machine.grant
    if not (grant.refresh_token and grant.client_id):
        raise unauthorized_error(machine.name)
    form = {"client_id": grant.client_id, "refresh_token": grant.refresh_token}
    form["grant_type"] = "refresh_token"
    response = await send_request(machine.place, "POST", "/oauth/token", data=form)
    if response.status in (400, 401):
        raise unauthorized_error(machine.name)
    return _parse_grant(grant.client_id, response)


async def _register(address: MachineAddress, own_name: str) -> str:
    metadata = {"client_name": own_name, "redirect_uris": [CALLBACK]}
    response = await send_request(address, "POST", "/oauth/register", json=metadata)
    if response.status == 400:
        hint = "Its policy's oauth.redirect_hosts must list 127.0.0.1. Or use `hitch token` there."
        raise HitchError(Code.MACHINE_UNAUTHORIZED, "The machine refuses this client.", hint)
    response.expect(201)
    return response.parse(_RegisteredClient).client_id


async def _authorize(address: MachineAddress, query: dict[str, str], code: str) -> str:
    """Submits the consent form, and returns the authorization code."""
    page = await send_request(address, "GET", "/oauth/authorize", params=query)
    page.expect(200)
    if not (request_id := _REQUEST_ID.search(page.body)):
        raise malformed_error()
    form = {"request_id": request_id[1].decode(), "pairing_code": code}
    response = await send_request(address, "POST", "/oauth/authorize", data=form)
    if refusal := _CODE_REFUSED.get(response.status):
        hint = "Run `hitch pair` on that machine, and give the code within five minutes."
        raise HitchError(Code.MACHINE_UNAUTHORIZED, refusal, hint)
    response.expect(303)
    if not (codes := parse_qs(response.location.partition("?")[2]).get("code")):
        raise malformed_error()
    return codes[0]


def _parse_grant(client_id: str, response: MachineResponse) -> MachineGrant:
    response.expect(200)
    tokens = response.parse_unmasked(_TokenResponse)
    return MachineGrant(
        access_token=tokens.access_token,
        refresh_token=tokens.refresh_token,
        client_id=client_id,
        scopes=tuple(sorted(parse_scopes(tokens.scope))),
        expires_at=time.time() + tokens.expires_in,
    )
