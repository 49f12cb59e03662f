"""Keeps git in a command from losing the owner's work. It guards against accidents, not attacks.

A command's repository is thrown away, but its files are written back. So changes are withheld, for
the reason `git`, by three rules:

1. If the files belong to a state of the repository that is lost, nothing is written.
2. If a file is deleted or emptied, and git may have taken it for absent from the repository,
   nothing is written. That is so after it has read another commit, since those are empty here.
3. If git could have discarded work, a change to the owner's uncommitted work waits for the owner.

The refs are read as data. Git is never run on what a command wrote.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import BinaryIO

from hitch.common.errors import HitchError
from hitch.gate.journal import Journal
from hitch.git.filtered.cache import FilteredRepository
from hitch.git.index import TreeEntry, list_tree, matches_blob
from hitch.git.private import open_git
from hitch.git.repository import find_repository
from hitch.sandbox.git_trace import GitUse
from hitch.sandbox.request import CommandRequest
from hitch.views.file_changes import FileChange, folders_above, is_in_repository
from hitch.workspace.changeset import (
    MISSING,
    Change,
    FileContent,
    JournalStep,
    PathState,
    open_content,
    read_state,
)
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind

# These limit HEAD, packed-refs and the loose refs together.
MAX_FILES = 1000
MAX_BYTES = 8 * 2**20

# The last three hold what `--autostash` has put aside.
_STASHES = ("refs/stash", "MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash")

_BRANCHES = "refs/heads/"
_TOP_FILES = ("HEAD", "packed-refs")
_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")

# A larger file is not compared with HEAD, and counts as uncommitted.
MAX_COMPARED_BYTES = 32 * 2**20
# How many renames of one file are followed back.
MAX_MOVES = 50

_Opener = Callable[[], BinaryIO]

_EMPTY_HISTORY = (
    "In a command, commits before HEAD are empty and other branches are missing. "
    "git_log with `ref` gives a commit's real diff, from which you can write a patch."
)


class GitHint(StrEnum):
    COMMIT = (
        "Nothing was written: a commit made in a command does not last. "
        "Make the edits without `git commit`, then use git_commit."
    )
    MOVED = (
        "Nothing was written: the command ended with HEAD or a branch at another commit, which "
        f"does not last. {_EMPTY_HISTORY} Only the owner can switch branches, reset or rebase."
    )
    STASH = (
        "Nothing was written: a stash does not outlast its command, so the files are as they were. "
        "Do it all in one command: `git stash; pytest; git stash pop`."
    )
    UNREADABLE = (
        "Nothing was written: the command removed or damaged its .git, so hitch cannot tell which "
        "commit the files belong to. Run it again and leave .git alone. To commit, use git_commit."
    )
    DELETED = (
        "Nothing was written: git read another commit, and files were deleted or emptied. "
        f"{_EMPTY_HISTORY} To delete a file, use a command that reads no history."
    )
    OWNERS_WORK = (
        "The paths withheld for `git` hold the owner's uncommitted work, which git in this command "
        "could have discarded. Take back your own edits there with undo_change or apply_patch, and "
        "make other edits in a command without git. To test without that work, run "
        "`git stash -u; pytest; git stash pop` as one command."
    )
    SPARSE = "Nothing was written: a sparse checkout does not outlast its command."
    UNTRACKED = (
        "Nothing was written: `git rm --cached` does not outlast its command, and files were "
        "deleted after it. To delete a committed file, use rm."
    )
    HISTORY = _EMPTY_HISTORY
    USE_GIT_COMMIT = "Commits, branches and tags made in a command do not last. Use git_commit."


@dataclass(frozen=True)
class GitOutcome:
    """What a command did with git."""

    # By rule 1: why nothing is written.
    lost_state: GitHint | None = None
    # By rule 2: why nothing is written if a file is deleted or emptied.
    false_absence: GitHint | None = None
    # By rule 3.
    discards: bool = False
    # The hint for a command from which nothing is withheld.
    advice: GitHint | None = None

    def refusal(self, changes: Sequence[Change]) -> GitHint | None:
        """Returns why none of `changes` may be written, by rules 1 and 2."""
        if self.false_absence and any(map(_deletes_or_empties, changes)):
            return self.false_absence
        return self.lost_state

    def find_held(
        self, request: CommandRequest, journal: Journal, changes: Sequence[Change]
    ) -> list[Change]:
        """Returns those of `changes` that wait by rule 3, with the changes to their folders."""
        if not (self.discards and changes):
            return []
        work = _UncommittedWork(request.workspace, request.project, journal)
        paths = {str(change.path) for change in changes if work.is_owners(change.path)}
        folders = set(folders_above(paths))
        return [
            change
            for change in changes
            if str(change.path) in paths
            or (str(change.path) in folders and change.kind is not FileKind.DIR)
            or not paths.isdisjoint(folders_above([str(change.path)]))
        ]


def inspect_git(
    repository: FilteredRepository, untrusted: Sequence[FileChange], use: GitUse
) -> GitOutcome:
    """Judges what a command did with git. If it did not use git, no file is read.

    `repository` is the filtered repository as the command got it.
    """
    changes = list(filter(is_in_repository, untrusted))
    if not (changes or use.ran):
        return GitOutcome()
    written = {change.path.removeprefix(".git/") for change in changes if change.content}
    if files := {p.removeprefix(".git/"): data for p, data in repository.ref_files.items()}:
        try:
            before, after = _parse_refs(files), _parse_refs(_apply_ref_changes(files, changes))
        except _UnreadableRefs:
            return GitOutcome(GitHint.UNREADABLE)
        if after.head != before.head or after.branch_tips - {before.head}:
            return GitOutcome(GitHint.COMMIT if use.tried_commit else GitHint.MOVED)
    else:
        # A project generator may run `git init` and commit. That moves nothing of the owner's.
        before = after = _SandboxRefs(None, {})
    if after.has_stash or not written.isdisjoint(_STASHES):
        return GitOutcome(GitHint.STASH)
    if "info/sparse-checkout" in written:
        return GitOutcome(GitHint.SPARSE)
    if "index" in written and not use.ran:
        # A git library, or git with a cleared environment, leaves no trace.
        return GitOutcome(false_absence=GitHint.DELETED, discards=True)
    # Work that is committed leaves the files when HEAD is moved back.
    outcome = GitOutcome(discards=use.discards or "COMMIT_EDITMSG" in written)
    if use.tried_commit or after.ids != before.ids:
        outcome = replace(outcome, advice=GitHint.USE_GIT_COMMIT)
    if use.failed_to_switch:
        outcome = replace(outcome, advice=GitHint.HISTORY)
    tagged = {before.ids.get(f"refs/tags/{word}", before.head) for word in use.operands}
    if use.reads_history or tagged - {before.head}:
        return replace(outcome, false_absence=GitHint.DELETED, advice=GitHint.HISTORY)
    if use.untracks and use.discards:
        return replace(outcome, false_absence=GitHint.UNTRACKED)
    return outcome


def _deletes_or_empties(change: Change) -> bool:
    is_empty = isinstance(change.after, FileContent) and not change.after.size
    return change.path.kind in (FileKind.FILE, FileKind.LINK) and (change.after is None or is_empty)


class _UnreadableRefs(Exception):
    pass


@dataclass(frozen=True)
class _SandboxRefs:
    # The id of the commit that is checked out. None on a branch that has no commit.
    head: str | None
    ids: Mapping[str, str]

    @property
    def branch_tips(self) -> set[str]:
        return {target for name, target in self.ids.items() if name.startswith(_BRANCHES)}

    @property
    def has_stash(self) -> bool:
        return not self.ids.keys().isdisjoint(_STASHES)


def _apply_ref_changes(
    before: Mapping[str, bytes], untrusted: Sequence[FileChange]
) -> dict[str, bytes]:
    """Returns the files that hold refs after a command's changes on `.git`."""
    files, room = dict(before), MAX_BYTES
    for change in untrusted:
        name = change.path.removeprefix(".git/")
        if change.path == ".git":
            if change.kind is not FileKind.DIR:
                files.clear()
        elif name in _TOP_FILES or name in _STASHES or name.startswith(_BRANCHES):
            files.pop(name, None)
            if isinstance(change.content, FileContent):
                files[name] = _read_ref_file(change.content, room + 1)
                room -= len(files[name])
            elif change.kind in (FileKind.LINK, FileKind.SPECIAL):
                raise _UnreadableRefs
            if room < 0 or len(files) > MAX_FILES:
                raise _UnreadableRefs
    return files


def _parse_refs(untrusted: Mapping[str, bytes]) -> _SandboxRefs:
    texts = {name: os.fsdecode(data).strip() for name, data in untrusted.items()}
    head, packed = texts.pop("HEAD", ""), texts.pop("packed-refs", "")
    rows = (line.partition(" ") for line in packed.split("\n") if line[:1] not in ("", "#", "^"))
    # A loose ref outranks a packed one.
    ids = {name: target for target, _, name in rows} | texts
    if not all(map(_ID.fullmatch, ids.values())):
        raise _UnreadableRefs
    if head.startswith(f"ref: {_BRANCHES}"):
        return _SandboxRefs(ids.get(head.removeprefix("ref: ")), ids)
    if not _ID.fullmatch(head):
        raise _UnreadableRefs
    return _SandboxRefs(head, ids)


def _read_ref_file(file: FileContent, limit: int) -> bytes:
    try:
        with file.open() as stream:
            return stream.read(limit)
    except OSError as error:
        raise _UnreadableRefs from error


class _UncommittedWork:
    """Tells the owner's uncommitted work from what hitch wrote, by HEAD and the journal.

    Whatever cannot be shown to be committed, or to be hitch's, counts as the owner's.
    """

    def __init__(self, workspace: Workspace, project: WorkspacePath, journal: Journal) -> None:
        self._journal = journal
        self._head = _HeadTree(workspace, project)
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
    """The files of the owner's HEAD, by path from the workspace's root."""

    def __init__(self, workspace: Workspace, project: WorkspacePath) -> None:
        self._entries: dict[str, TreeEntry] = {}
        self._tracks_modes = True
        # If the repository cannot be read, nothing is known to be committed.
        with suppress(HitchError, OSError):
            if repository := find_repository(workspace, project):
                with open_git(repository) as git:
                    entries = list_tree(git, git.head())
                self._entries = {project.prefix + entry.path: entry for entry in entries}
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
        try:
            with opener() as stream:
                data = stream.read(MAX_COMPARED_BYTES + 1)
        except OSError:
            return False
        return len(data) <= MAX_COMPARED_BYTES and matches_blob(data, entry.id)
