"""What the owner may ask for, and the checks before a machine is stored."""

import asyncio
import re
import ssl

from pydantic import Field

from hitch.audit.redaction import TOKEN
from hitch.auth.minting import Order
from hitch.errors import Code, HitchError
from hitch.scopes import Scope
from hitch.toolsets.machines import pairing, wire
from hitch.toolsets.machines.machines import in_time
from hitch.toolsets.machines.places import Place, origin_of
from hitch.toolsets.machines.speaking import Catalogue, Request, health, result_of
from hitch.toolsets.machines.store import Grant, Machine
from hitch.values import Value

MAX_NAME_CHARS = 32
# An unsandboxed agent is more than anyone expects to come with a machine.
DEFAULT_SCOPES = tuple(scope for scope in Scope if scope is not Scope.DISPATCH)

_NAME = re.compile(rf"[a-z0-9][a-z0-9_-]{{0,{MAX_NAME_CHARS - 1}}}")
_PAIRING_CODE = re.compile(r"[A-Za-z0-9]{4}[ -]?[A-Za-z0-9]{4}")


class Addition(Value):
    """No refusal repeats any of it, since a token may have been pasted in the wrong place."""

    name: str
    url: str
    # A pairing code, or a token of `hitch token`.
    secret: str = Field(repr=False)
    scope: tuple[str, ...] = ()
    # Names, ids or paths.
    workspaces: tuple[str, ...] = ()
    via: str | None = None
    authority: str | None = None
    # What the other owner sees in `hitch clients`.
    own_name: str = "hitch"

    @property
    def is_token(self) -> bool:
        return TOKEN.fullmatch(self.secret) is not None

    def place(self) -> Place:
        return Place(origin=origin_of(self.url), via=self.via, authority=self.authority)

    def scopes(self) -> tuple[Scope, ...]:
        return Order(scope=self.scope).scopes() if self.scope else DEFAULT_SCOPES

    def check(self) -> None:
        """All that can be refused without spending the pairing code. It blocks."""
        if not _NAME.fullmatch(self.name):
            hint = f"Use up to {MAX_NAME_CHARS} lower-case letters, digits, - and _."
            raise HitchError(Code.INVALID_ARGUMENTS, "A machine cannot have that name.", hint)
        if not (self.is_token or _PAIRING_CODE.fullmatch(self.secret)):
            hint = "Give only the XXXX-XXXX of `hitch pair`, or the output of `hitch token`."
            message = "That is neither a pairing code nor a token."
            raise HitchError(Code.INVALID_ARGUMENTS, message, hint)
        if self.is_token and self.scope:
            hint = "Give --scope to `hitch token` instead."
            raise HitchError(Code.INVALID_ARGUMENTS, "A token has its scopes already.", hint)
        if self.authority and not self.place().origin.startswith("https:"):
            hint = "Give an https address, or leave out --ca."
            raise HitchError(Code.INVALID_ARGUMENTS, "Plain http has no certificates.", hint)
        try:
            wire.trust(self.authority)
        except (ssl.SSLError, TypeError):
            message, hint = "The authority's certificate cannot be read.", "Give it as PEM."
            raise HitchError(Code.INVALID_ARGUMENTS, message, hint) from None


async def connected(asked: Addition, workspace_ids: tuple[str, ...] | None) -> Machine:
    place, scopes = asked.place(), asked.scopes()
    await health(place)
    if asked.is_token:
        grant = Grant(access_token=asked.secret)
    else:
        grant = await pairing.pair(place, asked.own_name, asked.secret, scopes)
    return Machine(name=asked.name, place=place, grant=grant, workspaces=workspace_ids)


async def prove(machine: Machine) -> None:
    """That its token works, and that it heeds the mark: a caller with no scope gets no tool."""
    async with in_time(machine.name, wire.SECONDS):
        answer = await Request("tools/list", ()).send(machine)
    if answer.status == 401:
        raise pairing.lapsed(machine.name)
    if (await asyncio.to_thread(result_of, machine.name, answer, Catalogue)).tools:
        message = "The machine cannot tell that a call is relayed, so it would allow too much."
        hint = "Upgrade hitch there, and let its proxy pass the header Hitch-Relayed."
        raise HitchError(Code.MACHINE_FAILED, message, hint)
