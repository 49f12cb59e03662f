"""The one gate: checks a changeset against policy, journals it, and applies all of it or none."""

import io
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Protocol

from hitch.audit import entries
from hitch.errors import Code, HitchError
from hitch.workspace.changes.changeset import Change, Content, File, Folder, Link
from hitch.workspace.changes.journal import Journal, Receipt, Record
from hitch.workspace.changes.moves import carry_attributes
from hitch.workspace.changes.review import review
from hitch.workspace.changes.steps import MISSING, State, Step, Writer, open_content, state_at
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind

# An undo is as large as its change, so whatever passes these limits can be undone.
MAX_CHANGES = 20_000
# Of the new files and the files that they replace, together.
MAX_BYTES = 512 * 1024 * 1024
MAX_NOTE_CHARS = 500
_NAMED_IN_NOTE = 3


class AuditLog(Protocol):
    def record(self, kind: entries.Kind, **facts: Any) -> None:
        """Records an event."""

    def record_first(self, kind: entries.Kind, **facts: Any) -> None:
        """Records an event durably, or raises."""


class Gate:
    def __init__(self, journal: Journal, trail: AuditLog | None = None) -> None:
        self.journal = journal
        self._trail = trail
        # One for all workspaces, since one may lie inside another.
        self._lock = threading.RLock()
        self._writing: str | None = None

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold this from reading a file to applying its change, and no other write is lost."""
        with self._lock:
            yield

    def check(self, workspace: Workspace, changes: Sequence[Change]) -> list[Change]:
        """Raise what `apply` would refuse. Gives the changes with the folders that they need."""
        if len(changes) > MAX_CHANGES or sum(map(_size, changes)) > MAX_BYTES:
            raise too_large()
        verdict = review(workspace, changes)
        if verdict.refused:
            raise verdict.refused[0].error
        # Its undo would have to remove the new folders too.
        if len(verdict.passed) > MAX_CHANGES:
            raise too_large()
        return verdict.passed

    def apply(
        self,
        workspace: Workspace,
        changes: Sequence[Change],
        summary: str,
        undoes: str | None = None,
        receipt: Receipt | None = None,
        is_bookkeeping: bool = False,
    ) -> Record | None:
        """None when the workspace is already as `changes` would leave it."""
        with self._lock:
            self.recover(workspace)
            passed = self.check(workspace, changes)
            landed = None
            try:
                record = Record(self.journal.reserve(), workspace.id, summary, (), undoes)
                record = replace(record, receipt=receipt, is_bookkeeping=is_bookkeeping)
                self._writing = record.id
                landed, lost = self._land(workspace, passed, record)
            except (OSError, sqlite3.Error) as error:
                self.recover(workspace)
                raise _failed("Nothing was changed", error) from error
            except KeyboardInterrupt:
                self.recover(workspace)
                raise
            finally:
                self._writing = None
                expired = self._trim(landed)
            return self._annotate(landed, _note(lost, expired)) if landed else None

    def interrupted(self) -> dict[str, str]:
        """Returns the workspace of each change that still has to be rolled back, by its id."""
        writing, found = self._writing, self.journal.interrupted()
        return {key: each for key, each in found.items() if key not in (writing, self._writing)}

    def recover(self, workspace: Workspace) -> None:
        """Take back any changeset that a crash or an error interrupted."""
        with self._lock:
            try:
                for record in self.journal.unfinished(workspace.id):
                    self._writer(workspace, record.id).take_back(record.steps)
                    self.journal.forget(record.id)
                    if self._trail:
                        failed = entries.Decision.FAILED
                        self._trail.record(decision=failed, **_facts(workspace, record))
            except (OSError, sqlite3.Error) as error:
                raise _failed("An interrupted change is not yet taken back", error) from error

    def _land(
        self, workspace: Workspace, changes: Sequence[Change], record: Record
    ) -> tuple[Record | None, Mapping[str, list[str]]]:
        """Returns the record with its steps, and the attributes that were lost, by path."""
        change_id = record.id
        moves = {
            change.path.parts: change.moved_from.parts
            for change in changes
            if change.moved_from and change.moved_from != change.path
        }
        steps = carry_attributes([self._step(change_id, change) for change in changes], moves)
        steps = [step for step in steps if step.before != step.after]
        if not steps:
            return None, {}
        record = replace(record, steps=steps)
        if self._trail:
            self._trail.record_first(**_facts(workspace, record))
        workspace.remember_writes(steps)
        self.journal.begin(record)
        writer = self._writer(workspace, change_id)
        writer.carry_out(steps)
        self.journal.finish(change_id)
        return record, writer.lost

    def _trim(self, landed: Record | None) -> list[str]:
        """Frees room in the journal. A failure here must not fail a change that has landed."""
        with suppress(OSError, sqlite3.Error):
            if landed:
                self.journal.compact(landed)
            return self.journal.trim()
        return []

    def _annotate(self, record: Record, note: str) -> Record:
        if note:
            with suppress(sqlite3.Error):
                self.journal.annotate(record.id, note)
        return replace(record, note=note or None)

    def _step(self, change_id: str, change: Change) -> Step:
        path = change.path
        before = state_at(path.root, path.parts)
        if before.kind is not path.kind or change.basis_sha256 not in (None, before.sha256):
            message = f"{path} was changed by someone else meanwhile. Nothing was written."
            raise HitchError(Code.CONFLICT, message, "Read it again, then repeat the change.")
        if before.sha256:
            content = open_content(path.root, path.parts, before.kind)
            before = replace(before, sha256=self.journal.keep(change_id, content, MAX_BYTES))
        after = replace(self._kept(change_id, change.after), attributes=change.attributes)
        return Step(path.parts, before, after)

    def _kept(self, change_id: str, content: Content | None) -> State:
        match content:
            case File():
                sha256 = self.journal.keep(change_id, content.open(), content.size)
                return State(Kind.FILE, sha256, content.mode, content.mtime_ns)
            case Link():
                target = os.fsencode(content.target)
                sha256 = self.journal.keep(change_id, io.BytesIO(target), len(target))
                return State(Kind.LINK, sha256)
            case Folder():
                return State(Kind.DIR, mode=content.mode)
        return MISSING

    def _writer(self, workspace: Workspace, change_id: str) -> Writer:
        return Writer(workspace.root, change_id, self.journal.contents(change_id))


def too_large() -> HitchError:
    return HitchError(
        Code.TOO_LARGE,
        f"One change may touch {MAX_CHANGES:,} paths and {MAX_BYTES // 1024**2} MiB: "
        "a larger one could not be undone. Nothing was written.",
        "Do it in parts, or have git ignore what is build output.",
    )


def _note(lost: Mapping[str, list[str]], expired: Sequence[str]) -> str:
    sentences = []
    if linked := [path for path, names in lost.items() if "hard links" in names]:
        sentences.append(
            f"A hard link was split at {_name_some(linked)}: its other names are unchanged."
        )
    for name in ("owner", "group", "extended attributes"):
        if paths := [path for path, names in lost.items() if name in names]:
            sentences.append(f"hitch could not keep the {name} of {_name_some(paths)}.")
    if expired:
        sentences.append(f"The journal is full: {_name_some(expired)} can no longer be undone.")
    # A file's name need not be UTF-8.
    return " ".join(sentences).encode(errors="backslashreplace").decode()[:MAX_NOTE_CHARS]


def _name_some(names: Sequence[str]) -> str:
    shown = [name if len(name) <= 60 else f"...{name[-57:]}" for name in names[:_NAMED_IN_NOTE]]
    more = len(names) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def _facts(workspace: Workspace, record: Record) -> dict[str, Any]:
    paths = [
        {"path": step.path, "before": _told(step.before), "after": _told(step.after)}
        for step in record.steps
    ]
    details = {"summary": record.summary, "count": len(paths), "paths": paths}
    return {
        "kind": entries.Kind.UNDO if record.undoes else entries.Kind.CHANGE,
        "workspace": workspace,
        "change_id": record.id,
        "details": details | ({"undoes": record.undoes} if record.undoes else {}),
    }


def _told(state: State) -> str:
    return state.sha256 or state.kind


def _size(change: Change) -> int:
    status = change.path.stat() if change.path.kind is Kind.FILE else None
    return (change.after.size if isinstance(change.after, File) else 0) + (
        status.st_size if status else 0
    )


def _failed(outcome: str, error: Exception) -> HitchError:
    cause = error.strerror if isinstance(error, OSError) else error
    hint = "The owner should check free space and permissions. Then try again."
    return HitchError(Code.WRITE_FAILED, f"{outcome}: {cause}.", hint)
