"""Parses the OAuth `scope` parameter, and works out what a client may be granted."""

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
    """Returns the scope to offer. A request for none, or for every permission, gets them all.

    That includes `offline_access`. Some clients only repeat the challenge's scope, where MCP says
    that it should not be, and they would otherwise have to be paired again every hour.
    """
    if not asked or parse_scopes(asked) == frozenset(Scope):
        return " ".join(SUPPORTED)
    return drop_unknown_scopes(asked)


def drop_unknown_scopes(scope: str) -> str:
    """Drops unknown scopes instead of refusing them: clients add `openid` and the like by habit."""
    if not parse_scopes(scope):
        raise InvalidScopeError()
    words = scope.split()
    return " ".join(known for known in SUPPORTED if known in words)
