"""Undoes changesets by applying their reverse as one new changeset.

A file that was edited since keeps that edit, where its hunks are apart from those to undo.
"""

import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from hitch.common.errors import Code, HitchError
from hitch.gate.apply import Gate
from hitch.gate.journal import KEPT_BYTES, KEPT_CHANGESETS, Journal, JournalRecord
from hitch.gate.merging import FileVersion, MergeResult, merge_versions
from hitch.workspace.changeset import Change, JournalStep, LinkContent, Override
from hitch.workspace.letter_case import find_aliases
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind

_NAMED_IN_ERROR = 10

_Parts = tuple[str, ...]


def undo_changesets(
    gate: Gate, workspace: Workspace, change_ids: Sequence[str], waived: Override
) -> JournalRecord | None:
    """Undoes all of the changesets or none, and returns the undo's record.

    It skips those that are undone already. If all are, it returns the earlier undo.
    """
    with gate.exclusive():
        gate.recover(workspace)
        journal, top = gate.journal, workspace.top()
        records = find_records(journal, workspace, change_ids)
        # Policy first: a conflict would reveal something about a file that is denied by now.
        paths = {step.parts: _resolve_step(top, step) for each in records for step in each.steps}
        undone = journal.undone()
        if not (wanted := [each for each in records if each.id not in undone]):
            return journal.find(undone[records[0].id])
        aliases = find_aliases(workspace.root, paths)
        now = {parts: FileVersion.on_disk(workspace.root, parts, aliases) for parts in paths}
        reverted = _revert(journal, workspace, wanted, now)
        changes = [_make_change(paths[p], now[p], old, waived) for p, old in reverted.items()]
        summary = wanted[0].summary if len(wanted) == 1 else f"{len(wanted)} changes"
        return gate.apply(
            workspace,
            changes,
            f"Undo: {summary}"[:200],
            undoes=tuple(each.id for each in wanted),
            is_bookkeeping=all(each.is_bookkeeping for each in wanted),
        )


def find_records(
    journal: Journal, workspace: Workspace, change_ids: Sequence[str]
) -> list[JournalRecord]:
    """Returns the workspace's changesets with these ids, the newest first."""
    found = []
    for change_id in dict.fromkeys(change_ids):
        if not (record := journal.find(change_id)) or record.workspace != workspace.id:
            raise unknown_change_error(change_id)
        found.append(record)
    return sorted(found, key=lambda record: record.number, reverse=True)


def revert_step(
    journal: Journal, record: JournalRecord, step: JournalStep, now: FileVersion
) -> MergeResult:
    """Returns `now` without what this step did to it."""
    contents = journal.contents(record.id)
    before, after = (FileVersion.stored(contents, each) for each in (step.before, step.after))
    if now.state == step.after or now.state.kind is step.after.kind is FileKind.DIR:
        return MergeResult(before)
    if now.state.kind is step.before.kind is step.after.kind is FileKind.FILE:
        return merge_versions(after, now, before)
    return MergeResult(now, ["the whole file"])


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


def _resolve_step(top: WorkspacePath, step: JournalStep) -> WorkspacePath:
    return top.descend(step.path + "/" * (FileKind.DIR in (step.before.kind, step.after.kind)))


def _revert(
    journal: Journal,
    workspace: Workspace,
    newest_first: Sequence[JournalRecord],
    now: Mapping[_Parts, FileVersion],
) -> dict[_Parts, FileVersion]:
    """Returns what each path holds without these changesets, or raises for a conflict."""
    reverted: dict[_Parts, FileVersion] = {}
    for record in newest_first:
        if record.is_expired:
            raise _expired_error(record)
        conflicts = {}
        for step in record.steps:
            result = revert_step(journal, record, step, reverted.get(step.parts, now[step.parts]))
            reverted[step.parts] = result.version
            if result.conflicts or _has_filled_folder(workspace, step, now):
                conflicts[step.path] = result.conflicts
        if conflicts:
            raise _conflict_error(journal, record, conflicts, {each.id for each in newest_first})
    return reverted


def _has_filled_folder(workspace: Workspace, step: JournalStep, own: Container[_Parts]) -> bool:
    """Returns whether a file must come back where a folder now holds someone else's files."""
    is_folder = FileKind.of(workspace.root.lstat(step.parts)) is FileKind.DIR
    if not (is_folder and step.before.sha256):
        return False  # A folder that the change only made simply stays.
    with workspace.root.folder(step.parts) as folder:
        return any((*step.parts, name) not in own for name in os.listdir(folder))


def _make_change(
    path: WorkspacePath, now: FileVersion, old: FileVersion, waived: Override
) -> Change:
    try:
        content = old.as_content()
    except OSError as error:
        message = "The journal has lost a file of that change. Nothing was touched."
        raise HitchError(Code.STATE_UNREADABLE, message, "Restore it from git.") from error
    if isinstance(content, LinkContent):
        content = replace(content, is_restored=True)
    # A file that is still there keeps the attributes that it has now.
    attributes = None if old.state.kind is now.state.kind else old.state.attributes
    return Change(path, content, now.state.sha256 or None, waived, attributes=attributes)


def _conflict_error(
    journal: Journal,
    record: JournalRecord,
    conflicts: Mapping[str, Sequence[str]],
    chosen: Container[str],
) -> HitchError:
    listed = [
        f"{path} ({', '.join(hunks[:3])})" if hunks and hunks[0].startswith("line") else path
        for path, hunks in conflicts.items()
    ]
    more = f" and {len(listed) - _NAMED_IN_ERROR} more" if len(listed) > _NAMED_IN_ERROR else ""
    newer = takewhile(lambda each: each.id != record.id, journal.latest([record.workspace]))
    undone = journal.undone()
    later = [
        each.id
        for each in newer
        if not (each.id in chosen or each.id in undone or each.undoes)
        and any(step.path in conflicts for step in each.steps)
    ]
    hint = "They were edited outside hitch. Edit the files back, or leave the change."
    if later:
        hint = f"Later changes touched them. Undo these too: {' '.join(later[:_NAMED_IN_ERROR])}."
    named = ", ".join(listed[:_NAMED_IN_ERROR])
    message = f"Changed since {record.id}: {named}{more}. Nothing was touched."
    return HitchError(Code.CONFLICT, message, hint)


def _expired_error(record: JournalRecord) -> HitchError:
    return HitchError(
        Code.NOT_FOUND,
        f"{record.id} can no longer be undone: it was large, and the journal keeps "
        f"{KEPT_BYTES // 1024**3} GiB. Nothing was touched.",
        "Restore its files from git or a backup. Smaller changes can still be undone.",
    )
