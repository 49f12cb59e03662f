"""Undoes a changeset by applying its reverse as a new changeset."""

import os
from collections.abc import Container
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch.gate.apply import Gate
from hitch.gate.journal import KEPT_BYTES, KEPT_CHANGESETS, Journal, JournalRecord
from hitch.workspace.changeset import (
    Change,
    Content,
    FileContent,
    FolderContent,
    JournalStep,
    LinkContent,
    Override,
    PathState,
    read_state,
)
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind

_NAMED_IN_ERROR = 10


def undo_changeset(
    gate: Gate, workspace: Workspace, change_id: str, waived: Override
) -> JournalRecord | None:
    """Undoes a changeset and returns the undo's record. A repeated call returns the first one's."""
    with gate.exclusive():
        gate.recover(workspace)
        record = gate.journal.find(change_id)
        if record is None or record.workspace != workspace.id:
            raise unknown_change_error(change_id)
        top = workspace.top()
        # Policy first: a conflict would reveal something about a file that is denied by now.
        paths = [_resolve_step(top, step) for step in record.steps]
        if earlier := gate.journal.undone().get(change_id):
            return gate.journal.find(earlier)
        if record.is_expired:
            raise _expired_error(record)
        _require_unchanged(workspace, record)
        contents = gate.journal.contents(change_id)
        changes = [
            Change(
                path,
                _load_content(contents, step.before),
                step.after.sha256 or None,
                waived,
                # A file that is still there keeps the attributes that it has now.
                attributes=None if step.before.kind is step.after.kind else step.before.attributes,
            )
            for path, step in zip(paths, record.steps, strict=True)
        ]
        summary = f"Undo: {record.summary}"[:200]
        return gate.apply(
            workspace, changes, summary, undoes=change_id, is_bookkeeping=record.is_bookkeeping
        )


def find_last_undoable(
    journal: Journal, workspaces: Container[str]
) -> tuple[JournalRecord | None, list[str]]:
    """Returns the change that a plain `hitch undo` reverts, and the expired ones that it skips.

    It is never an undo, so that one undo after another goes further back.
    """
    undone = journal.undone()
    skipped: list[str] = []
    for record in journal.latest(workspaces):
        if record.id in undone or record.undoes or record.is_bookkeeping:
            continue
        if not record.is_expired:
            return record, skipped
        skipped.append(record.id)
    return None, skipped


def unknown_change_error(change_id: str) -> HitchError:
    return HitchError(
        Code.NOT_FOUND,
        f"No change {change_id!r} is on record here.",
        f"Give a changeId, and its workspace. The last {KEPT_CHANGESETS} changes are kept.",
    )


def _expired_error(record: JournalRecord) -> HitchError:
    return HitchError(
        Code.NOT_FOUND,
        f"{record.id} can no longer be undone: it was large, and the journal keeps "
        f"{KEPT_BYTES // 1024**3} GiB. Nothing was touched.",
        "Restore its files from git or a backup. Smaller changes can still be undone.",
    )


def _resolve_step(top: WorkspacePath, step: JournalStep) -> WorkspacePath:
    return top.descend(step.path + "/" * (FileKind.DIR in (step.before.kind, step.after.kind)))


def _require_unchanged(workspace: Workspace, record: JournalRecord) -> None:
    own = {step.parts for step in record.steps}
    edited = [step.path for step in record.steps if not _is_unchanged(workspace, step, own)]
    if edited:
        more = f" and {len(edited) - _NAMED_IN_ERROR} more" if len(edited) > _NAMED_IN_ERROR else ""
        named = ", ".join(edited[:_NAMED_IN_ERROR])
        raise HitchError(
            Code.CONFLICT,
            f"Changed since {record.id}: {named}{more}. Nothing was touched.",
            "Undo the later changes first, or edit the files back.",
        )


def _is_unchanged(workspace: Workspace, step: JournalStep, own: set[tuple[str, ...]]) -> bool:
    now = read_state(workspace.root, step.parts)
    if step.after.kind is not FileKind.DIR or now.kind is not FileKind.DIR:
        return now == step.after
    if step.before.kind is FileKind.MISSING:
        return True  # With someone else's files in it, the folder simply stays.
    with workspace.root.folder(step.parts) as folder:
        return all((*step.parts, name) in own for name in os.listdir(folder))


def _load_content(contents: Path, state: PathState) -> Content | None:
    """Returns the content to restore. A file gets the current time, so that builds notice it."""
    kept = contents / state.sha256
    try:
        match state.kind:
            case FileKind.FILE:
                return FileContent(lambda: kept.open("rb"), kept.stat().st_size, state.mode)
            case FileKind.LINK:
                return LinkContent(os.fsdecode(kept.read_bytes()), is_restored=True)
    except OSError as error:
        message = "The journal has lost a file of that change. Nothing was touched."
        raise HitchError(Code.STATE_UNREADABLE, message, "Restore it from git.") from error
    return FolderContent(state.mode) if state.kind is FileKind.DIR else None
