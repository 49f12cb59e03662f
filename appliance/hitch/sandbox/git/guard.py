"""Decides which of a command's changes are withheld for the reason `git`, and says why.

A command's repository is thrown away, but its files are written back. So:

1. If its files go with a state of the repository that is lost, nothing is written.
2. If a file is deleted or emptied, and git may have taken it for absent from the repository,
   nothing is written. That is so after it has read another commit, since those are empty here.
3. If git could have discarded work, a change to the owner's uncommitted work waits for the owner.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from hitch.sandbox.effects import Effect
from hitch.sandbox.git.refs import (
    STASHES,
    Refs,
    UnreadableRefs,
    apply_effects,
    parse_refs,
    read_stand_in,
)
from hitch.sandbox.git.trace import GitUse
from hitch.sandbox.git.uncommitted import UncommittedWork
from hitch.sandbox.requests import Request
from hitch.sandbox.views.mask import folders_above
from hitch.workspace.changes.changeset import Change, File
from hitch.workspace.changes.journal import Journal
from hitch.workspace.root import Kind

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
    if files := read_stand_in(stand_in):
        try:
            before, after = parse_refs(files), parse_refs(apply_effects(files, effects))
        except UnreadableRefs:
            return GitOutcome(GitHint.UNREADABLE)
        if after.head != before.head or after.branch_tips - {before.head}:
            return GitOutcome(GitHint.COMMIT if use.tried_commit else GitHint.MOVED)
    else:
        # A project generator may run `git init` and commit. That moves nothing of the owner's.
        before = after = Refs(None, {})
    if after.has_stash or not written.isdisjoint(STASHES):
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
    is_empty = isinstance(change.after, File) and not change.after.size
    return change.path.kind in (Kind.FILE, Kind.LINK) and (change.after is None or is_empty)
