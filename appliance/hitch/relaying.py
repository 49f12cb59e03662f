"""How one hitch tells another that it calls on a client's behalf, and with that client's scopes.

The headers can only take away, so they need no proof of who sent them.
"""

import hashlib
import re
from collections.abc import Iterable

from hitch.scopes import Scope

HEADER = "Hitch-Relayed"
# Tells the calling hitch's clients apart, so that none reaches another's jobs through one grant.
CLIENT_HEADER = "Hitch-Relayed-For"

_APPROVAL = re.compile(r" Its approvalId is ([\w-]{1,64})\.$")


def mark(scopes: Iterable[Scope]) -> dict[str, str]:
    # Never empty, since some proxies drop such a header.
    return {HEADER: " ".join(sorted(scopes)) or "none"}


def name_client(caller_id: str) -> dict[str, str]:
    return {CLIENT_HEADER: _digest(caller_id)}


def caller_id(grant_id: str, untrusted_client: str | None) -> str:
    """Returns the id under which a caller's jobs, approvals, flows and sessions are stored."""
    return grant_id if untrusted_client is None else f"{grant_id}/{_digest(untrusted_client)}"


def grant_of(caller_id: str) -> str:
    """Returns the grant that a caller's id belongs to, whether or not it was relayed."""
    return caller_id.partition("/")[0]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def narrowed(granted: frozenset[Scope], untrusted_mark: str | None) -> frozenset[Scope]:
    if untrusted_mark is None:
        return granted
    return granted.intersection(untrusted_mark.split())


def name_approval(hint: str, untrusted_id: str) -> str:
    """Adds another machine's approval id to a hint. As a field, it would be looked for here."""
    return f"{hint} Its approvalId is {untrusted_id[:64]}."


def approval_in(hint: str) -> str | None:
    """Returns the id that `name_approval` added."""
    found = _APPROVAL.search(hint)
    return found[1] if found else None
