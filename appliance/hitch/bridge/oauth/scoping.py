"""From the `scope` that a client asks for to the one that it may get."""

from collections.abc import Collection

from authlib.oauth2.rfc6749 import InvalidScopeError

from hitch.common.callers import Scope

OFFLINE = "offline_access"
SUPPORTED = (*Scope, OFFLINE)


def parse_scopes(scope: str) -> frozenset[Scope]:
    words = scope.split()
    return frozenset(known for known in Scope if known in words)


def is_renewable(scope: str) -> bool:
    return OFFLINE in scope.split()


def remove_scopes(scope: str, dropped: Collection[Scope]) -> str:
    return " ".join(word for word in scope.split() if word not in dropped)


def grantable_scope(asked: str | None) -> str:
    """Asking for nothing in particular, or for every permission, is asking for all.

    Some clients only repeat the challenge's scope, where MCP says that `offline_access` should
    not be. They would have to be paired again every hour.
    """
    if not asked or parse_scopes(asked) == frozenset(Scope):
        return " ".join(SUPPORTED)
    return drop_unknown_scopes(asked)


def drop_unknown_scopes(scope: str) -> str:
    """Clients add `openid` and the like by habit, so those are dropped rather than refused."""
    if not parse_scopes(scope):
        raise InvalidScopeError()
    words = scope.split()
    return " ".join(known for known in SUPPORTED if known in words)
