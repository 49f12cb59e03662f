"""From the `scope` that a client asks for to the one that it may get."""

from authlib.oauth2.rfc6749 import InvalidScopeError

from hitch.scopes import Scope

OFFLINE = "offline_access"
SUPPORTED = (*Scope, OFFLINE)


def permissions(scope: str) -> frozenset[Scope]:
    words = scope.split()
    return frozenset(known for known in Scope if known in words)


def is_renewable(scope: str) -> bool:
    return OFFLINE in scope.split()


def without_unknown(scope: str) -> str:
    """Clients add `openid` and the like by habit, so those are dropped rather than refused."""
    if not permissions(scope):
        raise InvalidScopeError()
    words = scope.split()
    return " ".join(known for known in SUPPORTED if known in words)
