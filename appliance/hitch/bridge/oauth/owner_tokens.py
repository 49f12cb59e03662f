"""The request for a token that the owner makes without a browser, and the token that results."""

import re

from pydantic import Field

from hitch.bridge.oauth.addresses import BridgeAddress, BridgeAddresses
from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value

READ_ONLY = (Scope.READ, Scope.SEARCH, Scope.GIT, Scope.EXECUTION)
DEFAULT_TTL = "1h"
MAX_TTL_HOURS = 24

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600}


class TokenRequest(Value):
    """The options as typed, so that `hitch token` and `python -m hitch.auth` parse them alike."""

    scope: tuple[str, ...] = ()
    ttl: str = DEFAULT_TTL
    public: bool = False
    # The grant of an earlier token, whose jobs, sessions and approvals the new one takes over.
    grant_id: str | None = Field(None, pattern=r"^grant_[0-9a-f]{12}$")

    def scopes(self) -> tuple[Scope, ...]:
        """Returns the scopes. Unlike a client's, an unknown one is refused as a typing mistake."""
        if not self.scope:
            return READ_ONLY
        words = re.split(r"[\s,]+", " ".join(self.scope).strip())
        if unknown := [word for word in words if word not in list(Scope)]:
            message = f"There is no scope {unknown[0]!r}."
            raise HitchError(Code.INVALID_ARGUMENTS, message, f"Choose from {', '.join(Scope)}.")
        return tuple(scope for scope in Scope if scope in words)

    def seconds(self) -> int:
        found = re.fullmatch(r"([0-9]{1,9})([smh]?)", self.ttl)
        seconds = int(found[1]) * _SECONDS_PER_UNIT[found[2]] if found else 0
        if not 0 < seconds <= MAX_TTL_HOURS * _SECONDS_PER_UNIT["h"]:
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
