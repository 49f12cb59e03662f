"""From the `scope` that a client asks for to the one that it may get."""

from collections.abc import Collection

from authlib.oauth2.rfc6749 import InvalidScopeError

from hitch.scopes import Scope

OFFLINE = "offline_access"
SUPPORTED = (*Scope, OFFLINE)


def permissions(scope: str) -> frozenset[Scope]:
    words = scope.split()
    return frozenset(known for known in Scope if known in words)


def is_renewable(scope: str) -> bool:
    return OFFLINE in scope.split()


def without(scope: str, dropped: Collection[Scope]) -> str:
    return " ".join(word for word in scope.split() if word not in dropped)


def offered(asked: str | None) -> str:
    """Asking for nothing in particular, or for every permission, is asking for all.

    Some clients only repeat the challenge's scope, where MCP says that `offline_access` should
    not be. They would have to be paired again every hour.
    """
    if not asked or permissions(asked) == frozenset(Scope):
        return " ".join(SUPPORTED)
    return without_unknown(asked)


def without_unknown(scope: str) -> str:
    """Clients add `openid` and the like by habit, so those are dropped rather than refused."""
    if not permissions(scope):
        raise InvalidScopeError()
    words = scope.split()
    return " ".join(known for known in SUPPORTED if known in words)
