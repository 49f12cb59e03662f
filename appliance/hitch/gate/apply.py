"""The gate: checks a changeset against policy, journals it, and applies all of it or none.

A *changeset* is a list of `Change`s, each the new content of one path, or its removal. `Gate.apply`
takes it through these stages, under one lock:

1. Review it against policy. One refused change refuses them all.
2. Copy the old and the new bytes into the journal. This turns each change into a `JournalStep`:
   a path with its state before and after.
3. Record it in the audit log, and mark it as begun in the journal.
4. Write the files, and mark it as finished.

A changeset that began and did not finish is rolled back from the journal by `Gate.recover`.
"""

import hashlib
import sqlite3
import stat
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, BinaryIO, Protocol

from hitch.audit import records
from hitch.common.errors import Code, HitchError
from hitch.gate.journal import ChangeAuthor, Journal, JournalRecord, PatchReceipt
from hitch.gate.review import review_changes
from hitch.gate.writer import WorkspaceWriter
from hitch.workspace.changeset import MISSING, Aliases, Change, FileContent, JournalStep, build_step
from hitch.workspace.letter_case import find_aliases
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind

_Parts = tuple[str, ...]

_EMPTY_SHA256 = hashlib.sha256().hexdigest()

# An undo is as large as its change, so whatever passes these limits can be undone.
MAX_CHANGES = 20_000
# This counts the new files and the files that they replace, together.
MAX_BYTES = 512 * 1024 * 1024
MAX_NOTE_CHARS = 500
_NAMED_IN_NOTE = 3


class GateAuditor(Protocol):
    """The part of the audit log that the gate uses."""

    def record(self, kind: records.AuditKind, **facts: Any) -> None:
        """Records an event."""

    def record_first(self, kind: records.AuditKind, **facts: Any) -> None:
        """Records an event durably, or raises."""


class Gate:
    def __init__(self, journal: Journal, audit_log: GateAuditor | None = None) -> None:
        self.journal = journal
        self._audit_log = audit_log
        # One for all workspaces, since one may lie inside another.
        self._lock = threading.RLock()
        # The changeset in progress. It is unfinished in the journal, but was not interrupted.
        self._writing: str | None = None

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Locks out other writers. Hold it from reading a file until its change is applied."""
        with self._lock:
            yield

    def check(self, workspace: Workspace, changes: Sequence[Change]) -> list[Change]:
        """Raises what `apply` would refuse. Returns the changes, with the folders they need."""
        _require_direct_writes(workspace)
        workspace.check_draft_limits(changes)
        if len(changes) > MAX_CHANGES or sum(map(_count_bytes, changes)) > MAX_BYTES:
            raise changeset_too_large()
        review = review_changes(workspace, changes)
        if review.refused:
            raise review.refused[0].error
        # Its undo would have to remove the new folders too.
        if len(review.passed) > MAX_CHANGES:
            raise changeset_too_large()
        return review.passed

    def apply(
        self,
        workspace: Workspace,
        changes: Sequence[Change],
        summary: str,
        undoes: Sequence[str] = (),
        receipt: PatchReceipt | None = None,
        is_bookkeeping: bool = False,
        author: ChangeAuthor | None = None,
    ) -> JournalRecord | None:
        """Applies all of the changes or none, and returns the journal's record of them.

        Returns None if the workspace is already as `changes` would leave it. `undoes` has the ids
        of the changesets that it reverts. `receipt` lets a repeated patch get its first reply.
        `is_bookkeeping` marks hitch's own status files, which a plain `hitch undo` skips. `author`
        is whose work it is, if not the caller's.
        """
        with self._lock:
            self.recover(workspace)
            passed = self.check(workspace, changes)
            applied = None
            try:
                self._writing = self.journal.reserve()
                record = JournalRecord(
                    id=self._writing,
                    workspace=workspace.id,
                    summary=summary,
                    steps=(),
                    undoes=undoes,
                    receipt=receipt,
                    is_bookkeeping=is_bookkeeping,
                    author=author or ChangeAuthor.current(),
                )
                applied, lost = self._journal_and_write(workspace, passed, record)
            except (OSError, sqlite3.Error) as error:
                self.recover(workspace)
                raise _write_failed_error("Nothing was changed", error) from error
            except KeyboardInterrupt:
                self.recover(workspace)
                raise
            finally:
                self._writing = None
                expired = self._trim(applied)
            # A draft's files are hard links to those of other drafts, and are meant to be split.
            if applied and (note := _build_note({} if workspace.is_draft else lost, expired)):
                with suppress(sqlite3.Error):
                    self.journal.annotate(applied.id, note)
                return replace(applied, note=note)
            return applied

    def interrupted(self) -> dict[str, str]:
        """Returns the workspace of each change that still has to be rolled back, by its id."""
        writing, found = self._writing, self.journal.interrupted()
        return {key: each for key, each in found.items() if key not in (writing, self._writing)}

    def recover(self, workspace: Workspace) -> None:
        """Rolls back any changeset that a crash or an error interrupted."""
        with self._lock:
            try:
                for record in self.journal.unfinished(workspace.id):
                    self._make_writer(workspace, record.id).roll_back(record.steps)
                    self.journal.forget(record.id)
                    if self._audit_log:
                        failed = records.AuditDecision.FAILED
                        self._audit_log.record(decision=failed, **_audit_facts(workspace, record))
            except (OSError, sqlite3.Error) as error:
                raise _write_failed_error(
                    "An interrupted change is not yet rolled back", error
                ) from error

    def _journal_and_write(
        self, workspace: Workspace, changes: Sequence[Change], record: JournalRecord
    ) -> tuple[JournalRecord | None, Mapping[str, list[str]]]:
        """Returns the record with its steps, and the attributes that were lost, by path."""
        change_id = record.id
        moves = {
            change.path.parts: change.moved_from.parts
            for change in changes
            if change.moved_from and change.moved_from != change.path
        }
        aliases = find_aliases(workspace.root, (change.path.parts for change in changes))
        steps = _carry_attributes(
            [self._store_step(change_id, change, aliases) for change in changes], moves
        )
        steps = [step for step in steps if step.before != step.after]
        if not steps:
            return None, {}
        record = replace(record, steps=steps)
        if self._audit_log:
            self._audit_log.record_first(**_audit_facts(workspace, record))
        workspace.record_before_write(steps)
        self.journal.begin(record)
        writer = self._make_writer(workspace, change_id)
        writer.write(steps)
        self.journal.finish(change_id)
        return record, writer.lost

    def _trim(self, applied: JournalRecord | None) -> list[str]:
        """Frees space in the journal. A failure here must not fail a change that was applied."""
        with suppress(OSError, sqlite3.Error):
            if applied:
                self.journal.compact(applied)
            return self.journal.trim()
        return []

    def _store_step(self, change_id: str, change: Change, aliases: Aliases) -> JournalStep:
        """Saves both sides of a change in the journal, and refuses it if its path has changed."""

        def store(stream: BinaryIO, size: int | None) -> str:
            return self.journal.store(change_id, stream, MAX_BYTES if size is None else size)

        path, step = change.path, build_step(change, store, aliases)
        is_same_kind = step.before.kind is path.kind or path.parts in aliases
        if not is_same_kind or not change.is_based_on(step.before):
            message = f"{path} was changed by someone else meanwhile. Nothing was written."
            raise HitchError(Code.CONFLICT, message, "Read it again, then repeat the change.")
        return step

    def _make_writer(self, workspace: Workspace, change_id: str) -> WorkspaceWriter:
        return WorkspaceWriter(workspace.root, change_id, self.journal.contents(change_id))


def _require_direct_writes(workspace: Workspace) -> None:
    """Raises if a client is about to write to the owner's folder, where policy wants drafts.

    The tools have been sent to a draft before this. It stops those that cannot work in one.
    """
    is_client = records.current_actor.get().grant_id is not None
    if is_client and workspace.policy.drafts == "required" and not workspace.is_draft:
        message = "Policy lets a client write only in a draft. Nothing was written."
        raise HitchError(Code.POLICY_DENIED, message, 'Open one: draft(action="open", name=...).')


def changeset_too_large() -> HitchError:
    return HitchError(
        Code.TOO_LARGE,
        f"One change may touch {MAX_CHANGES:,} paths and {MAX_BYTES // 1024**2} MiB: "
        "a larger one could not be undone. Nothing was written.",
        "Do it in parts, or have git ignore what is build output.",
    )


def _count_bytes(change: Change) -> int:
    status = change.path.stat() if change.path.kind is FileKind.FILE else None
    return (change.after.size if isinstance(change.after, FileContent) else 0) + (
        status.st_size if status else 0
    )


def _carry_attributes(
    steps: Sequence[JournalStep], declared: Mapping[_Parts, _Parts]
) -> list[JournalStep]:
    """Returns the steps, with each moved file's owner, group and xattrs at its destination.

    `declared` maps a new path to the old one, as a patch does. A command shows only a deletion and
    a creation, so those are paired by content.
    """
    by_path = {step.parts: step for step in steps}
    sources = _pair_by_content(steps) | dict(declared)
    for new, old in list(sources.items()):
        # A folder has moved if a file went from it to a new folder, and it is gone.
        while (new := new[:-1]) in by_path and (old := old[:-1]) in by_path:
            if by_path[new].before == MISSING and by_path[old].after == MISSING:
                sources.setdefault(new, old)
    for new, old in sources.items():
        step, source = by_path[new], by_path[old].before if old in by_path else MISSING
        if step.after.kind is source.kind and not step.after.attributes:
            special = (
                source.mode & (stat.S_ISGID | stat.S_ISVTX) if source.kind is FileKind.DIR else 0
            )
            after = replace(
                step.after, mode=step.after.mode | special, attributes=source.attributes
            )
            by_path[new] = replace(step, after=after)
    return list(by_path.values())


def _pair_by_content(steps: Sequence[JournalStep]) -> dict[_Parts, _Parts]:
    """Maps each created file to a deleted one with the same bytes.

    It prefers a file of the same name. Empty files are paired by name only.
    """
    deleted = [
        step for step in steps if step.before.kind is FileKind.FILE and step.after == MISSING
    ]
    by_name = {(step.before.sha256, step.parts[-1]): step.parts for step in deleted}
    by_content = {step.before.sha256: step.parts for step in deleted}
    by_content.pop(_EMPTY_SHA256, None)
    return {
        step.parts: old
        for step in steps
        if step.before == MISSING and step.after.kind is FileKind.FILE
        if (
            old := by_name.get((step.after.sha256, step.parts[-1]))
            or by_content.get(step.after.sha256)
        )
    }


def _build_note(lost: Mapping[str, list[str]], expired: Sequence[str]) -> str:
    """Tells the caller which attributes were lost, and which changes can no longer be undone."""
    sentences = []
    if linked := [path for path, names in lost.items() if "hard links" in names]:
        sentences.append(
            f"A hard link was split at {_abbreviate_list(linked)}: its other names are unchanged."
        )
    for name in ("owner", "group", "extended attributes"):
        if paths := [path for path, names in lost.items() if name in names]:
            sentences.append(f"hitch could not keep the {name} of {_abbreviate_list(paths)}.")
    if expired:
        sentences.append(
            f"The journal is full: {_abbreviate_list(expired)} can no longer be undone."
        )
    # A file's name need not be UTF-8.
    return " ".join(sentences).encode(errors="backslashreplace").decode()[:MAX_NOTE_CHARS]


def _abbreviate_list(names: Sequence[str]) -> str:
    shown = [name if len(name) <= 60 else f"...{name[-57:]}" for name in names[:_NAMED_IN_NOTE]]
    more = len(names) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def _audit_facts(workspace: Workspace, record: JournalRecord) -> dict[str, Any]:
    paths = [
        {
            "path": step.path,
            "before": step.before.sha256 or step.before.kind,
            "after": step.after.sha256 or step.after.kind,
        }
        for step in record.steps
    ]
    details = {"summary": record.summary, "count": len(paths), "paths": paths}
    return {
        "kind": records.AuditKind.UNDO if record.undoes else records.AuditKind.CHANGE,
        "workspace": workspace,
        "change_id": record.id,
        "details": details | ({"undoes": " ".join(record.undoes)} if record.undoes else {}),
    }


def _write_failed_error(outcome: str, error: Exception) -> HitchError:
    cause = error.strerror if isinstance(error, OSError) else error
    hint = "The owner should check free space and permissions. Then try again."
    return HitchError(Code.WRITE_FAILED, f"{outcome}: {cause}.", hint)
