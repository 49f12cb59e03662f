"""Says who makes a call, and which scopes, jobs, approvals and sessions it may use.

One hitch can relay a client's call to another. Two headers then name that client and its scopes.
They can only take rights away, so they need no proof of who sent them.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

# Stands for both the grant and the client in the owner's own calls.
OWNER_ID = "owner"

RELAY_HEADER = "Hitch-Relayed"
# Tells the calling hitch's clients apart, so that none reaches another's jobs through one grant.
RELAY_CLIENT_HEADER = "Hitch-Relayed-For"

_APPROVAL = re.compile(r" Its approvalId is ([\w-]{1,64})\.$")


class Scope(StrEnum):
    """Names what an OAuth token may be allowed to do."""

    READ = "workspace.read"
    SEARCH = "workspace.search"
    GIT = "git.read"
    EXECUTION = "execution.read"
    DISPATCH = "dispatch.execute"
    WRITE = "workspace.write"
    RUN = "exec.run"


@dataclass(frozen=True)
class Identity:
    """Identifies a caller by its grant, since every ChatGPT account has the same client id."""

    grant_id: str
    client_id: str
    # It reaches the records of a version of hitch that did not store their grant. That holds for
    # the grants of that time, and for tokens from `hitch token` and `hitch mcp`.
    sees_unowned_records: bool = False

    @property
    def is_owner(self) -> bool:
        return self.grant_id == OWNER_ID

    def owns(self, grant_id: str | None) -> bool:
        """Returns whether a record stored with this grant id is within reach.

        A record with none is older than grant ids, and stays with the grants that are as old.
        """
        return self.is_owner or (
            self.sees_unowned_records if grant_id is None else grant_id == self.grant_id
        )


OWNER_IDENTITY = Identity(OWNER_ID, OWNER_ID)


def relay_headers(scopes: Iterable[Scope]) -> dict[str, str]:
    """Returns the header that limits a relayed call to these scopes."""
    # Never empty, since some proxies drop such a header.
    return {RELAY_HEADER: " ".join(sorted(scopes)) or "none"}


def relay_client_headers(caller_id: str) -> dict[str, str]:
    """Returns the header that tells the other hitch which client a relayed call is for."""
    return {RELAY_CLIENT_HEADER: _digest(caller_id)}


def make_caller_id(grant_id: str, untrusted_client: str | None) -> str:
    """Returns the id under which a caller's jobs, approvals, flows and sessions are stored."""
    return grant_id if untrusted_client is None else f"{grant_id}/{_digest(untrusted_client)}"


def grant_of(caller_id: str) -> str:
    """Returns the grant that a caller's id belongs to, whether or not it was relayed."""
    return caller_id.partition("/")[0]


def narrow_scopes(granted: frozenset[Scope], untrusted_header: str | None) -> frozenset[Scope]:
    """Returns the granted scopes, less any that a relayed call's header leaves out."""
    if untrusted_header is None:
        return granted
    return granted.intersection(untrusted_header.split())


def add_approval_id(hint: str, untrusted_id: str) -> str:
    """Adds another machine's approval id to a hint. As a field, it would be looked for here."""
    return f"{hint} Its approvalId is {untrusted_id[:64]}."


def find_approval_id(hint: str) -> str | None:
    """Returns the id that `add_approval_id` added."""
    found = _APPROVAL.search(hint)
    return found[1] if found else None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
