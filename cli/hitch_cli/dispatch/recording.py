"""A dispatched run, as the audit trail has it."""

import time

from hitch.audit.entries import Decision, Kind
from hitch.audit.redaction import fingerprint
from hitch.errors import Code
from hitch.settings import Registration
from hitch_cli.audit import spool
from hitch_cli.dispatch.claims import Claim, Order
from hitch_cli.dispatch.reports import Outcome
from hitch_cli.instance import Instance


def started(instance: Instance, claim: Claim, order: Order) -> None:
    texts = {"words": fingerprint(order.words), "notes": fingerprint(order.untrusted)}
    spool.record(instance, Kind.DISPATCH, details=_run(claim) | texts, **_place(claim))


def ended(instance: Instance, claim: Claim, outcome: Outcome, changed: list[str] | None) -> None:
    spool.record(
        instance,
        Kind.DISPATCH,
        decision=Decision.ALLOWED if outcome.is_ok else Decision.FAILED,
        duration_ms=round((time.time() - claim.claimed_at) * 1000),
        details=_run(claim) | {"outcome": outcome.words, "changed": changed},
        **_place(claim),
    )


def refused(instance: Instance, url: str, code: Code) -> None:
    """In a pinned conversation. Elsewhere, the refusal is in the record of the tool's call."""
    details = {"conversation": url}
    spool.record(instance, Kind.DISPATCH, decision=Decision.REFUSED, error=code, details=details)


def _run(claim: Claim) -> dict[str, str]:
    return {"runId": claim.id, "agent": claim.agent, "conversation": claim.url}


def _place(claim: Claim) -> dict[str, str]:
    place = Registration(root=claim.root)
    return {"workspace_id": place.id, "workspace_name": place.folder_name}
