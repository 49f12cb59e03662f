"""Knowing a patch that is sent again, as a client does when its first call timed out."""

import hashlib
import time
from collections import Counter
from pathlib import Path

from hitch.workspace.changes.journal import Journal, Record
from hitch.workspace.changes.steps import Step, state_at
from hitch.workspace.patch.request import Request
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind

REPEAT_SECONDS = 600
_MAX_COMPARED_BYTES = 32 * 1024 * 1024


def request_sha256(request: Request) -> str:
    asked = (request.edits, request.patch, request.encoding)
    return hashlib.sha256(ascii(asked).encode()).hexdigest()


def original(workspace: Workspace, journal: Journal, request: Request) -> Record | None:
    """The recent changeset that this very request made, if what it did is still there."""
    record = journal.answered(workspace.id, request_sha256(request))
    if record is None or record.is_expired or time.time() - record.created_at > REPEAT_SECONDS:
        return None
    contents = journal.contents(record.id)
    return record if all(_is_in_force(workspace, contents, s) for s in record.steps) else None


def _is_in_force(workspace: Workspace, contents: Path, step: Step) -> bool:
    path = workspace.top().descend(step.path + "/" * (step.after.kind is Kind.DIR))
    now = state_at(path.root, path.parts)
    if now == step.after:
        return True
    if not now.kind is step.before.kind is step.after.kind is Kind.FILE:
        return False
    # The file has been edited since. Its added lines must still be there, and the removed ones not.
    before, after = (_lines((contents / s.sha256).read_bytes()) for s in (step.before, step.after))
    with path.open() as stream:
        present = _lines(stream.read(_MAX_COMPARED_BYTES))
    return (
        before != after
        and all(present[line] >= after[line] for line in after - before)
        and all(present[line] <= after[line] for line in before - after)
    )


def _lines(data: bytes) -> Counter[bytes]:
    return Counter(data.splitlines())
