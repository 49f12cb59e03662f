"""Tokens that the owner makes without a browser: what may be asked for, and what comes back."""

import re

from pydantic import Field

from hitch.bridge.oauth.addresses import BridgeAddress, BridgeAddresses
from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value

READ_ONLY = (Scope.READ, Scope.SEARCH, Scope.GIT, Scope.EXECUTION)
DEFAULT_TTL = "1h"
MAX_TTL_HOURS = 24

UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}


class TokenRequest(Value):
    """In the owner's own words, so that both commands accept and refuse the same."""

    scope: tuple[str, ...] = ()
    ttl: str = DEFAULT_TTL
    public: bool = False
    # Of an earlier token, whose jobs, sessions and approvals the new one takes over.
    grant_id: str | None = Field(None, pattern=r"^grant_[0-9a-f]{12}$")

    def scopes(self) -> tuple[Scope, ...]:
        """A client's unknown scope is dropped. The owner's is a slip, and is refused."""
        if not self.scope:
            return READ_ONLY
        words = re.split(r"[\s,]+", " ".join(self.scope).strip())
        if unknown := [word for word in words if word not in list(Scope)]:
            message = f"There is no scope {unknown[0]!r}."
            raise HitchError(Code.INVALID_ARGUMENTS, message, f"Choose from {', '.join(Scope)}.")
        return tuple(scope for scope in Scope if scope in words)

    def seconds(self) -> int:
        found = re.fullmatch(r"([0-9]{1,9})([smh]?)", self.ttl)
        seconds = int(found[1]) * UNITS[found[2]] if found else 0
        if not 0 < seconds <= MAX_TTL_HOURS * UNITS["h"]:
            raise HitchError(
                Code.INVALID_ARGUMENTS,
                f"A token cannot last {self.ttl!r}.",
                f"Give a time such as 90s, 15m or 2h, of {MAX_TTL_HOURS}h at most.",
            )
        return seconds

    def address(self, addresses: BridgeAddresses) -> BridgeAddress:
        address = addresses.public if self.public else addresses.local
        if address is None:
            raise HitchError(
                Code.TUNNEL_FAILED,
                "No public address is known.",
                "See `hitch status`, or leave out --public.",
            )
        return address


class OwnerToken(Value):
    access_token: str
    grant_id: str
    scopes: tuple[Scope, ...]
    mcp_url: str  # the one address at which it works
    expires_at: int  # epoch milliseconds
