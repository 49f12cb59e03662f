"""How one hitch tells another that it calls on a client's behalf, and with that client's scopes.

The header can only take away, so it needs no proof of who sent it.
"""

from collections.abc import Iterable

from hitch.scopes import Scope

HEADER = "Hitch-Relayed"


def mark(scopes: Iterable[Scope]) -> dict[str, str]:
    # Never empty, since some proxies drop such a header.
    return {HEADER: " ".join(sorted(scopes)) or "none"}


def narrowed(granted: frozenset[Scope], untrusted_mark: str | None) -> frozenset[Scope]:
    if untrusted_mark is None:
        return granted
    return granted.intersection(untrusted_mark.split())
