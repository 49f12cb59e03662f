"""Decides which of a command's changes are withheld for the reason `git`, and says why.

A command's repository is thrown away, but its files are written back. So:

1. If its files go with a state of the repository that is lost, nothing is written.
2. If git asked for other commits, which are empty here, and a file is deleted or emptied, nothing
   is written.
3. If git could have discarded work, a change to the owner's uncommitted work waits for the owner.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from hitch.sandbox.effects import Effect
from hitch.sandbox.git.refs import STASHES, UnreadableRefs, apply_effects, parse_refs, read_stand_in
from hitch.sandbox.git.trace import GitUse
from hitch.sandbox.git.uncommitted import UncommittedWork
from hitch.sandbox.requests import Request
from hitch.sandbox.views.mask import folders_above
from hitch.workspace.changes.changeset import Change, File
from hitch.workspace.changes.journal import Journal
from hitch.workspace.root import Kind

_EMPTY_HISTORY = (
    "In a command, commits before HEAD are empty and other branches are missing. "
    "git_log with `ref` gives a commit's real diff, and apply_patch can reverse it."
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
    HISTORY = _EMPTY_HISTORY
    USE_GIT_COMMIT = "A command cannot commit. Use git_commit."


@dataclass(frozen=True)
class GitOutcome:
    """What a command did with git."""

    # Why its files go with a repository that is lost, if they do.
    lost_state: GitHint | None = None
    discards: bool = False
    reads_history: bool = False
    tried_commit: bool = False

    @property
    def advice(self) -> GitHint | None:
        """Returns the hint for a command from which nothing is withheld."""
        if self.reads_history:
            return GitHint.HISTORY
        return GitHint.USE_GIT_COMMIT if self.tried_commit else None

    def refusal(self, changes: Sequence[Change]) -> GitHint | None:
        """Returns why none of `changes` may be written, by rules 1 and 2."""
        if not self.lost_state and self.reads_history and any(map(_deletes_or_empties, changes)):
            return GitHint.DELETED
        return self.lost_state

    def needing_approval(
        self, request: Request, journal: Journal, changes: Sequence[Change]
    ) -> list[Change]:
        """Returns those of `changes` that wait by rule 3, with the changes to their folders."""
        if not (self.discards and changes):
            return []
        work = UncommittedWork(request.workspace, request.project, journal)
        paths = {str(change.path) for change in changes if work.is_owners(change.path)}
        folders = set(folders_above(paths))
        return [
            change
            for change in changes
            if str(change.path) in paths
            or (str(change.path) in folders and change.kind is not Kind.DIR)
            or not paths.isdisjoint(folders_above([str(change.path)]))
        ]


def is_in_repository(effect: Effect) -> bool:
    return effect.path == ".git" or effect.path.startswith(".git/")


def inspect_git(stand_in: Path, untrusted: Sequence[Effect], use: GitUse) -> GitOutcome:
    """`stand_in` is the repository as the command got it. Without git, no file is read."""
    effects = list(filter(is_in_repository, untrusted))
    if not (effects or use.ran):
        return GitOutcome()
    written = {effect.path.removeprefix(".git/") for effect in effects if effect.content}
    # Work that is committed leaves the files when HEAD is moved back.
    has_committed = "COMMIT_EDITMSG" in written
    outcome = GitOutcome(None, use.discards or has_committed, use.reads_history, use.tried_commit)
    if not (files := read_stand_in(stand_in)):
        # A project generator may run `git init` and commit. That moves nothing of the owner's.
        return outcome if written.isdisjoint(STASHES) else GitOutcome(GitHint.STASH)
    try:
        before, after = parse_refs(files), parse_refs(apply_effects(files, effects))
    except UnreadableRefs:
        return GitOutcome(GitHint.UNREADABLE)
    if after.head != before.head or after.branch_tips - {before.head}:
        return GitOutcome(GitHint.COMMIT if use.tried_commit else GitHint.MOVED)
    if after.has_stash:
        return GitOutcome(GitHint.STASH)
    if "info/sparse-checkout" in written:
        return GitOutcome(GitHint.SPARSE)
    if "index" in written and not use.ran:
        # A git library, or git with a cleared environment, leaves no trace.
        return GitOutcome(discards=True, reads_history=True)
    tagged = {before.ids.get(f"refs/tags/{word}", before.head) for word in use.operands}
    return replace(outcome, reads_history=True) if tagged - {before.head} else outcome


def _deletes_or_empties(change: Change) -> bool:
    is_empty = isinstance(change.after, File) and not change.after.size
    return change.path.kind in (Kind.FILE, Kind.LINK) and (change.after is None or is_empty)
