"""Links each audit record to the one before it by a hash, and verifies such a chain."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from hitch.audit import records
from hitch.audit.records import AuditKind, AuditRecord
from hitch.common.errors import Code, HitchError

VERSION = 1

# Compact ASCII with sorted keys, which is also safe to print.
canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


@dataclass(frozen=True)
class ChainHead:
    """Marks a place in the chain. Its hash covers every record up to there."""

    seq: int = 0
    hash: str = "0" * 64

    def __str__(self) -> str:
        return f"{self.seq}:{self.hash}"


@dataclass(frozen=True)
class VerifiedChain:
    # The records before this one were pruned.
    first: int
    head: ChainHead

    @property
    def count(self) -> int:
        return self.head.seq - self.first + 1


@dataclass(frozen=True)
class _ChainFault:
    seq: int
    problem: str


def stored_fields(record: AuditRecord) -> dict[str, Any]:
    """Returns the fields that are stored of a record, redacted and truncated."""
    given = record.model_dump(exclude_none=True, exclude={"details"})
    named = {k: records.sanitize_name(v) if isinstance(v, str) else v for k, v in given.items()}
    return named | {"details": records.truncate_details(record.details)}


def link_record(stored: Mapping[str, Any], previous: ChainHead) -> tuple[str, ChainHead]:
    """Returns the record's line, and the chain's new head."""
    seq = previous.seq + 1
    text = canonical_json({**stored, "version": VERSION, "seq": seq, "prev": previous.hash})
    head = ChainHead(seq, hashlib.sha256(text.encode()).hexdigest())
    return f'{text[:-1]},"hash":"{head.hash}"}}', head


def hash_record(record: Mapping[str, Any]) -> str:
    text = canonical_json({key: value for key, value in record.items() if key != "hash"})
    return hashlib.sha256(text.encode()).hexdigest()


def parse_head(text: str) -> ChainHead:
    if not (found := re.fullmatch(r"([0-9]{1,15}):([0-9a-f]{64})", text.strip().lower())):
        hint = "Give it whole, as `hitch audit verify` printed it."
        raise HitchError(Code.INVALID_ARGUMENTS, "A head is SEQ:HASH, with 64 hex digits.", hint)
    return ChainHead(int(found[1]), found[2])


def verify_chain(
    untrusted: Iterable[Mapping[str, Any]], saved: ChainHead | None = None
) -> VerifiedChain:
    """Raises for the first fault. It reads on first, since a missing record may come later."""
    # The record before the first one here, and the last one that was pruned, should be the same.
    start: ChainHead | None = None
    pruned = head = ChainHead()
    fault: _ChainFault | None = None
    late: set[int] = set()
    # What the chain gives as the hash at the saved head's place.
    stated = None
    for record in untrusted:
        if not _is_intact(record):
            if start is None:
                raise _broken_error(f"Record {record.get('seq', 1)!r:.20} was altered.")
            head = ChainHead(head.seq + 1, "")
            fault = fault or _ChainFault(head.seq, "was altered")
            continue
        before = ChainHead(record["seq"] - 1, record["prev"])
        now = ChainHead(record["seq"], record["hash"])
        if start is None:
            start = before
        elif before != head:
            fault = fault or _describe_gap(head, before)
        if now.seq <= head.seq:
            late.add(now.seq)
        if saved and saved.seq in (before.seq, now.seq):
            stated = now.hash if saved.seq == now.seq else before.hash
        head, pruned = now, _pruned_head(record) or pruned
    start = start or ChainHead()
    # An export may have begun before the last pruning, and so hold more than it has to.
    if start != pruned and start.seq >= pruned.seq:
        early = _describe_gap(pruned, start)
        # A later fault may have hit the very record of the pruning, so it goes first.
        fault = early if early.seq in late else fault or early
    if fault:
        is_moved = fault.seq in late and fault.problem.startswith("was removed")
        raise _broken_error(f"Record {fault.seq} {'was moved' if is_moved else fault.problem}.")
    if saved:
        _require_saved(saved, stated, head)
    return VerifiedChain(start.seq + 1, head)


def _pruned_head(record: Mapping[str, Any]) -> ChainHead | None:
    match record:
        case {"kind": AuditKind.PRUNE, "details": {"through": int(seq), "hash": str(digest)}}:
            return ChainHead(seq, digest)
    return None


def _is_intact(record: Mapping[str, Any]) -> bool:
    has_position = isinstance(record.get("seq"), int) and isinstance(record.get("prev"), str)
    if not has_position or record.get("hash") != hash_record(record):
        return False
    if record.get("version") != VERSION:
        message = f"Record {record['seq']} has a format that this hitch does not know."
        raise HitchError(Code.STATE_UNREADABLE, message, "Upgrade hitch.")
    return True


def _describe_gap(head: ChainHead, claimed: ChainHead) -> _ChainFault:
    expected = head.seq + 1
    if claimed.seq > head.seq:
        others = f", with all up to {claimed.seq}" if claimed.seq > expected else ""
        return _ChainFault(expected, f"was removed{others}")
    if claimed.seq < head.seq:
        return _ChainFault(
            expected, f"should follow {head.seq}, but {claimed.seq + 1} was put there"
        )
    return _ChainFault(max(head.seq, 1), "was altered, and given a new hash")


def _require_saved(saved: ChainHead, stated: str | None, head: ChainHead) -> None:
    if saved.seq > head.seq:
        raise _broken_error(
            f"Record {head.seq + 1} was removed, with all up to the saved {saved.seq}."
        )
    if stated is None:
        message = f"Record {saved.seq} has been pruned, so the saved head proves nothing here."
        raise HitchError(Code.AUDIT_BROKEN, message, "Use a later head, or an earlier export.")
    if stated != saved.hash:
        raise _broken_error(f"Record {saved.seq} is not the saved head: the chain was rewritten.")


def _broken_error(message: str) -> HitchError:
    hint = "Keep a copy (`hitch audit --ndjson`), and compare it with an earlier export."
    return HitchError(Code.AUDIT_BROKEN, message, f"{hint} A filtered export never verifies.")
