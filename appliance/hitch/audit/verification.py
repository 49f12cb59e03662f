"""Checking a chain, wherever its records come from."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from hitch.audit.chain import VERSION, Head, hash_of
from hitch.audit.entries import Kind
from hitch.errors import Code, HitchError


@dataclass(frozen=True)
class Verified:
    # Those before it were pruned.
    first: int
    head: Head

    @property
    def count(self) -> int:
        return self.head.seq - self.first + 1


@dataclass(frozen=True)
class _Fault:
    seq: int
    problem: str


def saved_head(text: str) -> Head:
    if not (found := re.fullmatch(r"([0-9]{1,15}):([0-9a-f]{64})", text.strip().lower())):
        hint = "Give it whole, as `hitch audit verify` printed it."
        raise HitchError(Code.INVALID_ARGUMENTS, "A head is SEQ:HASH, with 64 hex digits.", hint)
    return Head(int(found[1]), found[2])


def verify(untrusted: Iterable[Mapping[str, Any]], saved: Head | None = None) -> Verified:
    """Raises for the first fault. It reads on, since a record that is missing may come later."""
    # The record before the first one here, and the last one that was pruned, should be the same.
    start: Head | None = None
    pruned = head = Head()
    fault: _Fault | None = None
    late: set[int] = set()
    # What the chain gives as the hash at the saved head's place.
    stated = None
    for record in untrusted:
        if not _is_intact(record):
            if start is None:
                raise _broken(f"Record {record.get('seq', 1)!r:.20} was altered.")
            head = Head(head.seq + 1, "")
            fault = fault or _Fault(head.seq, "was altered")
            continue
        before, now = Head(record["seq"] - 1, record["prev"]), Head(record["seq"], record["hash"])
        if start is None:
            start = before
        elif before != head:
            fault = fault or _between(head, before)
        if now.seq <= head.seq:
            late.add(now.seq)
        if saved and saved.seq in (before.seq, now.seq):
            stated = now.hash if saved.seq == now.seq else before.hash
        head, pruned = now, _pruned(record) or pruned
    start = start or Head()
    # An export may have begun before the last pruning, and so hold more than it has to.
    if start != pruned and start.seq >= pruned.seq:
        early = _between(pruned, start)
        # A later fault may have hit the very record of the pruning, so it goes first.
        fault = early if early.seq in late else fault or early
    if fault:
        is_moved = fault.seq in late and fault.problem.startswith("was removed")
        raise _broken(f"Record {fault.seq} {'was moved' if is_moved else fault.problem}.")
    if saved:
        _require_saved(saved, stated, head)
    return Verified(start.seq + 1, head)


def _pruned(record: Mapping[str, Any]) -> Head | None:
    match record:
        case {"kind": Kind.PRUNE, "details": {"through": int(seq), "hash": str(digest)}}:
            return Head(seq, digest)
    return None


def _is_intact(record: Mapping[str, Any]) -> bool:
    has_place = isinstance(record.get("seq"), int) and isinstance(record.get("prev"), str)
    if not has_place or record.get("hash") != hash_of(record):
        return False
    if record.get("version") != VERSION:
        message = f"Record {record['seq']} has a format that this hitch does not know."
        raise HitchError(Code.STATE_UNREADABLE, message, "Upgrade hitch.")
    return True


def _between(head: Head, claimed: Head) -> _Fault:
    expected = head.seq + 1
    if claimed.seq > head.seq:
        others = f", with all up to {claimed.seq}" if claimed.seq > expected else ""
        return _Fault(expected, f"was removed{others}")
    if claimed.seq < head.seq:
        return _Fault(expected, f"should follow {head.seq}, but {claimed.seq + 1} was put there")
    return _Fault(max(head.seq, 1), "was altered, and given a new hash")


def _require_saved(saved: Head, stated: str | None, head: Head) -> None:
    if saved.seq > head.seq:
        raise _broken(f"Record {head.seq + 1} was removed, with all up to the saved {saved.seq}.")
    if stated is None:
        message = f"Record {saved.seq} has been pruned, so the saved head proves nothing here."
        raise HitchError(Code.AUDIT_BROKEN, message, "Use a later head, or an earlier export.")
    if stated != saved.hash:
        raise _broken(f"Record {saved.seq} is not the saved head: the chain was rewritten.")


def _broken(message: str) -> HitchError:
    hint = "Keep a copy (`hitch audit --ndjson`), and compare it with an earlier export."
    return HitchError(Code.AUDIT_BROKEN, message, f"{hint} A filtered export never verifies.")
