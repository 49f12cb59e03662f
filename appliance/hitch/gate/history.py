"""Lists, shows and undoes the journal's changesets for the owner."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

from hitch.common.errors import Code, HitchError
from hitch.common.filetypes import encoding_of
from hitch.common.values import Value
from hitch.gate.apply import Gate
from hitch.gate.file_diffs import (
    UNREADABLE,
    FileAction,
    FileDiff,
    classify_action,
    diff_file,
    limit_diffs,
)
from hitch.gate.journal import Journal, JournalRecord
from hitch.gate.merging import FileVersion
from hitch.gate.undo import (
    find_last_undoable,
    find_records,
    revert_step,
    undo_changesets,
    unknown_change_error,
)
from hitch.workspace.changeset import JournalStep, Override, PathState
from hitch.workspace.registry import Workspace

MAX_COMPARED_BYTES = 4 * 1024 * 1024

LISTED_PATHS = 1000


class ChangedPath(Value):
    path: str
    action: FileAction


@dataclass(frozen=True)
class FilePair:
    """One path, before and after."""

    path: str
    before: FileVersion
    after: FileVersion

    @classmethod
    def of_step(cls, contents: Path, step: JournalStep) -> Self:
        before, after = (FileVersion.stored(contents, each) for each in (step.before, step.after))
        return cls(step.path, before, after)

    @property
    def has_content(self) -> bool:
        """Returns False if it is a folder or missing on both sides."""
        return bool(self.before.state.sha256 or self.after.state.sha256)

    def compare(self) -> FileDiff:
        old, new = _read_text(self.before), _read_text(self.after)
        return diff_file(self.path, self.before.state, self.after.state, old, new)


class ChangeHistory:
    """Answers in the JSON of the admin API. Each `selected` argument holds workspace ids."""

    def __init__(self, gate: Gate, workspaces: Iterable[Workspace]) -> None:
        self._gate, self._journal = gate, gate.journal
        self._workspaces = {workspace.id: workspace for workspace in workspaces}

    def latest(
        self, selected: Collection[str], limit: int, search: str = ""
    ) -> list[dict[str, Any]]:
        """Each word of `search` must be part of a path, the summary or the author, in any case."""
        words, undone = search.casefold().replace("#", " ").split(), self._journal.undone()
        found = (each for each in self._journal.latest(selected) if _has_words(each, words))
        return [self._describe(record, undone) for record in islice(found, limit)]

    def list_same_chat(self, change_id: str) -> list[str]:
        """Returns this change, and those of the same chat that are still in the files."""
        record, undone = self._find(change_id), self._journal.undone()
        others = (r for r in self._journal.latest([record.workspace]) if not r.undoes)
        same = (r.id for r in others if r.author.is_same_chat(record.author))
        return [change_id, *(each for each in same if each not in undone)]

    def show(self, change_ids: Sequence[str]) -> dict[str, Any]:
        """Describes the newest of these changes, with the diff of all of them together."""
        with self._gate.exclusive():
            records = self._find_together(change_ids)
        undone, pairs = self._journal.undone(), combine_records(self._journal, records)
        each = {"changesets": [self._describe(record, undone) for record in records]}
        return self._describe(records[0], undone) | each | describe_pairs(pairs)

    def undo(self, change_ids: Sequence[str]) -> dict[str, Any]:
        with self._gate.exclusive():
            records = self._find_together(change_ids)
            is_repeat = self._journal.undone().keys() >= set(change_ids)
            workspace = self._workspaces[records[0].workspace]
            done = undo_changesets(self._gate, workspace, change_ids, Override.ALL)
        return describe_write(done) | {
            "undone": " ".join(record.id for record in records),
            "summary": records[0].summary if len(records) == 1 else f"{len(records)} changes",
            "alreadyUndone": is_repeat,
        }

    def undo_last(self, selected: Collection[str], newer_than: float = 0) -> dict[str, Any]:
        """Undoes the last change that is not undone yet, if it was made after `newer_than`."""
        with self._gate.exclusive():
            record, skipped = find_last_undoable(self._journal, selected)
            if record is None or record.created_at <= newer_than:
                message = "There is no change to undo."
                raise HitchError(Code.NOT_FOUND, message, "See `hitch changes`.")
            return self.undo([record.id]) | {"skipped": skipped}

    def _find_together(self, change_ids: Sequence[str]) -> list[JournalRecord]:
        workspace, *others = {self._find(each).workspace for each in change_ids}
        if others:
            message = "These changes are in different workspaces."
            raise HitchError(Code.INVALID_ARGUMENTS, message, "Name those of one at a time.")
        return find_records(self._journal, self._workspaces[workspace], change_ids)

    def _find(self, change_id: str) -> JournalRecord:
        record = self._journal.find(change_id)
        if record is None or record.workspace not in self._workspaces:
            hint = "See `hitch changes`. Only it lists handoff results, images and exports."
            raise HitchError(Code.NOT_FOUND, unknown_change_error(change_id).message, hint)
        return record

    def _describe(self, record: JournalRecord, undone: dict[str, str]) -> dict[str, Any]:
        return describe_write(record) | {
            "workspaceId": record.workspace,
            "workspaceName": self._workspaces[record.workspace].name,
            "summary": record.summary,
            "createdAt": round(record.created_at * 1000),
            "clientName": record.author.client,
            "conversation": record.author.conversation,
            "undoes": " ".join(record.undoes) or None,
            "undoneBy": undone.get(record.id),
            "bookkeeping": record.is_bookkeeping,
            "expired": record.is_expired,
        }


def _has_words(record: JournalRecord, words: Sequence[str]) -> bool:
    labels = (record.id, record.summary, record.author.client, record.author.conversation)
    text = "\n".join(filter(None, [*labels, *(step.path for step in record.steps)])).casefold()
    return all(word in text for word in words)


def describe_write(record: JournalRecord | None) -> dict[str, Any]:
    """Returns the id, the changed paths and the note of a write, as the admin API reports them."""
    changes = list_changed_paths(record.steps if record else ())
    return {
        "changeId": record.id if record else None,
        "changes": [change.model_dump() for change in changes[:LISTED_PATHS]],
        "totalChanges": len(changes),
    } | ({"note": record.note} if record and record.note else {})


def list_changed_paths(steps: Sequence[JournalStep]) -> list[ChangedPath]:
    """Returns what happened to each path. A folder is listed only when nothing in it is."""
    implied = {step.parts[:-1] for step in steps}
    return [
        ChangedPath(path=step.path, action=classify_action(step.before, step.after))
        for step in sorted(steps, key=lambda step: step.parts)
        if step.parts not in implied
    ]


def combine_records(journal: Journal, newest_first: Iterable[JournalRecord]) -> list[FilePair]:
    """Returns what these changesets did together, without what others did in between."""
    pairs: dict[str, FilePair] = {}
    for record in newest_first:
        contents = journal.contents(record.id)
        for step in record.steps:
            pair = FilePair.of_step(contents, step)
            if later := pairs.get(step.path):
                merged = revert_step(journal, record, step, later.before)
                before = pair.before if merged.conflicts else merged.version
                pair = FilePair(step.path, before, later.after)
            pairs[step.path] = pair
    return [pair for pair in pairs.values() if pair.before != pair.after]


def describe_pairs(pairs: Sequence[FilePair]) -> dict[str, Any]:
    """Returns `files` for the console, and the lines of a `diff` for a terminal."""
    ordered = sorted(pairs, key=lambda pair: pair.path.split("/"))
    diffs = list(zip(ordered, limit_diffs([pair.compare() for pair in ordered]), strict=True))
    parents = {pair.path.rpartition("/")[0] for pair in pairs}
    return {
        "diff": [line for pair, file in diffs for line in _format_diff(pair, file)],
        "files": [
            file.model_dump()
            for pair, file in diffs
            if pair.has_content or pair.path not in parents
        ],
    }


def _format_diff(pair: FilePair, file: FileDiff) -> Iterator[str]:
    yield f"--- {pair.path}  ({_describe_state(pair.before.state)})"
    yield f"+++ {pair.path}  ({_describe_state(pair.after.state)})"
    yield from file.lines
    if file.omitted:
        yield f"[... {file.omitted:,} lines are left out. In all: +{file.added} -{file.removed}]"
    elif UNREADABLE in (file.note or ""):
        yield UNREADABLE


def _describe_state(state: PathState) -> str:
    return f"{state.kind} {state.mode:o}" if state.mode else state.kind


def _read_text(version: FileVersion) -> str | None:
    if (data := version.read(MAX_COMPARED_BYTES)) is None:
        return None
    text = data.decode(encoding_of(data).codec, errors="backslashreplace")
    return None if "\0" in text else text
