"""Tells the owner's uncommitted work from what is committed, and from what hitch wrote."""

import stat
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from hitch.common.errors import HitchError
from hitch.gate.journal import Journal
from hitch.git.index import TreeEntry, list_tree, matches_blob
from hitch.git.private import open_git
from hitch.git.repository import find_repository
from hitch.workspace.changeset import (
    MISSING,
    Change,
    FileContent,
    JournalStep,
    LinkContent,
    PathState,
    open_content,
    read_state,
)
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind

# A larger file is not compared with HEAD, and counts as uncommitted.
MAX_COMPARED_BYTES = 32 * 2**20
# How many renames of one file are followed back.
MAX_MOVES = 50

_Opener = Callable[[], BinaryIO]


class UncommittedWork:
    """Decides whose work a file is, by HEAD and the journal.

    Whatever cannot be shown to be committed, or to be hitch's, counts as the owner's.
    """

    def __init__(
        self,
        workspace: Workspace,
        project: WorkspacePath,
        submodules: Iterable[str],
        journal: Journal,
    ) -> None:
        self._journal = journal
        self._head = _HeadTree(workspace, project, submodules)
        # The newest first. A changeset's age is its index here.
        self._records = list(journal.latest({workspace.id}))
        self._steps: dict[str, list[tuple[int, JournalStep]]] = defaultdict(list)
        for age, record in enumerate(self._records):
            for step in record.steps:
                self._steps[step.path].append((age, step))
        self._deleted: dict[int, set[str]] = {}

    def is_owners(self, path: WorkspacePath) -> bool:
        """Returns False if `path` is as in HEAD, or only hitch has changed it since it was."""
        now = read_state(path.root, path.parts)
        opener = partial(open_content, path.root, path.parts, now.kind)
        return self._was_owners(str(path), now, opener, age=-1, moves=0)

    def returns_to_head(self, change: Change) -> bool:
        """Returns whether a change leaves its path with the content that HEAD has, or lacks."""
        path, after = str(change.path), change.after
        if isinstance(after, FileContent):
            return self._head.has_content(path, after.open)
        return self._head.has(path) == isinstance(after, LinkContent)

    def _was_owners(
        self, path: str, state: PathState, opener: _Opener, age: int, moves: int
    ) -> bool:
        """Walks back through the changesets older than `age`, to the state that each replaced."""
        older = (each for each in self._steps[path] if each[0] > age)
        for step_age, step in older:
            if self._head.holds(path, state, opener):
                return False
            if step.after != state:
                break
            if self._may_be_moved_work(step, step_age, moves):
                return True
            state, opener = step.before, partial(self._open_replaced, step, step_age)
        return not self._head.holds(path, state, opener) if state.sha256 else self._head.has(path)

    def _may_be_moved_work(self, step: JournalStep, age: int, moves: int) -> bool:
        """A file that was made while one of the owner's was deleted may be that file, edited."""
        if not step.after.sha256:
            return False
        if moves >= MAX_MOVES:
            return True
        if age not in self._deleted:
            deletions = (each for each in self._records[age].steps if each.after == MISSING)
            self._deleted[age] = {
                each.before.sha256
                for each in deletions
                if each.before.sha256
                and self._was_owners(
                    each.path, each.before, partial(self._open_replaced, each, age), age, moves + 1
                )
            }
        deleted = self._deleted[age]
        return bool(deleted) and (step.before == MISSING or step.after.sha256 in deleted)

    def _open_replaced(self, step: JournalStep, age: int) -> BinaryIO:
        return (self._journal.contents(self._records[age].id) / step.before.sha256).open("rb")


class _HeadTree:
    """The files of the owner's HEAD, and of each submodule's, by path from the workspace's root."""

    def __init__(
        self, workspace: Workspace, project: WorkspacePath, submodules: Iterable[str]
    ) -> None:
        self._entries: dict[str, TreeEntry] = {}
        self._tracks_modes = True
        for folder in (*submodules, ""):
            # If a repository cannot be read, nothing in it is known to be committed.
            with suppress(HitchError, OSError):
                top = project.descend(folder) if folder else project
                if repository := find_repository(workspace, top):
                    with open_git(repository) as git:
                        entries = list_tree(git, git.head())
                    self._entries.update((top.prefix + entry.path, entry) for entry in entries)
                    self._tracks_modes = dict(repository.settings()).get("core.filemode") != "false"

    def has(self, path: str) -> bool:
        return path in self._entries and not self._entries[path].is_submodule

    def holds(self, path: str, state: PathState, opener: _Opener) -> bool:
        entry = self._entries.get(path)
        is_link = state.kind is FileKind.LINK
        if not (entry and state.sha256) or stat.S_ISLNK(entry.mode) != is_link:
            return False
        if self._tracks_modes and (entry.mode ^ state.mode) & stat.S_IXUSR:
            return False
        return self.has_content(path, opener)

    def has_content(self, path: str, opener: _Opener) -> bool:
        if not (entry := self._entries.get(path)):
            return False
        try:
            with opener() as stream:
                data = stream.read(MAX_COMPARED_BYTES + 1)
        except OSError:
            return False
        return len(data) <= MAX_COMPARED_BYTES and matches_blob(data, entry.id)
