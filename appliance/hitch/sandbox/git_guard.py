"""Keeps git in a command from losing the owner's work. It guards against accidents, not attacks.

A command's repository is thrown away, but its files are written back. So changes are withheld, for
the reason `git`, by two rules:

1. If the command ends with another commit checked out, or with a new commit or stash, nothing is
   written. Its files would make sense only with that repository.
2. If git could have discarded the owner's uncommitted work, a change to it waits for the owner.

The refs are read as data. Git is never run on what a command wrote.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from hitch.gate.journal import Journal
from hitch.git.filtered.cache import FilteredRepository, SentRefs
from hitch.sandbox.git_trace import GitUse
from hitch.sandbox.request import CommandRequest
from hitch.sandbox.uncommitted_work import UncommittedWork
from hitch.snapshots.file_changes import UntrustedChange, folders_above
from hitch.workspace.changeset import Change, FileContent
from hitch.workspace.root import FileKind

# The limits of what is read after a command: loose refs, and the size of one file.
MAX_FILES = 1000
MAX_BYTES = 32 * 2**20

# The last three hold what `--autostash` has put aside.
_STASHES = ("refs/stash", "MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash")

_BRANCHES = "refs/heads/"
_MAX_LOOSE_BYTES = 4096
_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_PACKED_REF = re.compile(rb"^(\w+) (refs/heads/.+|refs/stash)$", re.M)
# Every line is a comment, a peeled tag or a ref.
_DAMAGED_PACKED_LINE = re.compile(rb"^(?![#^]|\w+ refs/).", re.M)


class GitHint(StrEnum):
    COMMIT = (
        "Nothing was written: a commit made in a command does not last. "
        "Make the edits without `git commit`, then use git_commit. In a draft, all of git lasts."
    )
    MOVED = (
        "Nothing was written: the command ended with HEAD or a branch at another commit, which "
        "does not last. Come back within the command: `git checkout X; pytest; git checkout -`, or "
        "`git bisect reset`. To take files from a commit, use `git restore --source=X PATH` or "
        "`git revert -n X`. To switch branches, reset or rebase for good, open a draft."
    )
    STASH = (
        "Nothing was written: a stash does not outlast its command, so the files are as they were. "
        "Do it all in one command: `git stash; pytest; git stash pop`. Or open a draft."
    )
    UNREADABLE = (
        "Nothing was written: the command removed or damaged its .git, so hitch cannot tell which "
        "commit the files belong to. Run it again and leave .git alone. To commit, use git_commit."
    )
    OWNERS_WORK = (
        "The paths withheld for `git` hold the owner's uncommitted work, which git in this command "
        "could have discarded. Take back your own edits there with undo_change or apply_patch, and "
        "make other edits in a command without git. To test without that work, run "
        "`git stash -u; pytest; git stash pop` as one command."
    )
    SPARSE = "Nothing was written: a sparse checkout does not outlast its command."
    USE_GIT_COMMIT = (
        "Commits, branches and tags made in a command last only in a draft. Use git_commit."
    )


@dataclass(frozen=True)
class GitOutcome:
    """What a command did with git."""

    # By rule 1: why nothing is written.
    lost_state: GitHint | None = None
    # The hint for a command from which nothing is withheld.
    advice: GitHint | None = None
    # For rule 2.
    use: GitUse = field(default_factory=GitUse)
    submodules: Sequence[str] = ()
    # The .git whose state is lost, from the project. It may be a submodule's.
    lost_root: str = ".git"

    def find_owners_work(
        self, request: CommandRequest, journal: Journal, changes: Sequence[Change]
    ) -> list[Change]:
        """Returns those of `changes` that wait by rule 2, with the changes to their folders."""
        use = self.use
        at_risk = [change for change in changes if use.may_have_discarded(str(change.path))]
        if not (at_risk or (use.switched and changes)):
            return []
        work = UncommittedWork(request.workspace, request.project, self.submodules, journal)
        if use.switched:
            # A checkout refuses to overwrite an edit. But going to a commit and back does undo a
            # deletion, and an edit that this commit has too.
            at_risk += filter(work.returns_to_head, changes)
        paths = {str(change.path) for change in at_risk if work.is_owners(change.path)}
        folders = set(folders_above(paths))
        return [
            change
            for change in changes
            if str(change.path) in paths
            or (str(change.path) in folders and change.kind is not FileKind.DIR)
            or not paths.isdisjoint(folders_above([str(change.path)]))
        ]


def inspect_git(
    repository: FilteredRepository, untrusted: Sequence[UntrustedChange], use: GitUse
) -> GitOutcome:
    """Judges what a command did with git. `repository` is what the command got."""
    written: set[str] = set()
    for root in sorted({".git", *repository.roots}):
        changes = dict(_select_changes(untrusted, root))
        names = {name for name, change in changes.items() if change.content}
        if lost_state := _find_lost_state(repository.refs.get(root), changes, names, use):
            return GitOutcome(lost_state, lost_root=root)
        written |= names
    if not (written or use.ran):
        return GitOutcome()
    # A git library, or git with a cleared environment, leaves no trace. And work that is committed
    # leaves the files when HEAD is moved back.
    if ("index" in written and not use.ran) or "COMMIT_EDITMSG" in written:
        use = GitUse(ran=True, tried_commit=use.tried_commit, discards_all=True)
    branches = {name for sent in repository.refs.values() for name in sent.branches}
    made_ref = any(name.startswith((_BRANCHES, "refs/tags/")) for name in written - branches)
    advice = GitHint.USE_GIT_COMMIT if use.tried_commit or made_ref else None
    submodules = [root.removesuffix(".git") for root in repository.roots - {".git"}]
    return GitOutcome(None, advice, use, submodules)


def _select_changes(
    untrusted: Sequence[UntrustedChange], root: str
) -> Iterator[tuple[str, UntrustedChange]]:
    """Yields the changes in one .git by their path in it, but not the folders."""
    for change in untrusted:
        if f"{change.path}/".startswith(f"{root}/") and change.kind is not FileKind.DIR:
            yield change.path[len(root) + 1 :], change


def _find_lost_state(
    sent: SentRefs | None, changes: Mapping[str, UntrustedChange], written: set[str], use: GitUse
) -> GitHint | None:
    """Applies rule 1 to one repository."""
    # Without one, a project generator may run `git init` and commit. That moves nothing.
    if sent and changes:
        try:
            head, refs = _read_refs(sent, changes)
        except _UnreadableRefs:
            return GitHint.UNREADABLE
        has_committed = use.tried_commit or "COMMIT_EDITMSG" in written
        if "refs/stash" in refs:
            return GitHint.STASH
        start = _resolve(sent.head, sent.branches)
        if _resolve(head, refs) != start or any(
            # A new branch loses nothing, unless it holds a new commit.
            tip != sent.branches[name] if name in sent.branches else has_committed and tip != start
            for name, tip in refs.items()
        ):
            return GitHint.COMMIT if has_committed else GitHint.MOVED
    if not written.isdisjoint(_STASHES):
        return GitHint.STASH
    return GitHint.SPARSE if "info/sparse-checkout" in written else None


class _UnreadableRefs(Exception):
    pass


def _resolve(head: str, refs: Mapping[str, str]) -> str | None:
    """Returns the commit that is checked out. None on a branch that has no commit."""
    return refs.get(head.removeprefix("ref: ")) if head.startswith("ref: ") else head


def _read_refs(
    sent: SentRefs, untrusted: Mapping[str, UntrustedChange]
) -> tuple[str, dict[str, str]]:
    """Returns HEAD, the branches and any stash after a command. Those that it got were packed."""
    loose = [name for name in untrusted if name.startswith(_BRANCHES)]
    if "" in untrusted or len(loose) > MAX_FILES:
        raise _UnreadableRefs
    head, refs = sent.head, dict(sent.branches)
    if change := untrusted.get("HEAD"):
        head = os.fsdecode(_read_file(change, _MAX_LOOSE_BYTES)).strip()
    if change := untrusted.get("packed-refs"):
        data = _read_file(change, MAX_BYTES)
        if _DAMAGED_PACKED_LINE.search(data):
            raise _UnreadableRefs
        refs = {os.fsdecode(name): tip.decode() for tip, name in _PACKED_REF.findall(data)}
    for name in loose:
        if data := _read_file(untrusted[name], _MAX_LOOSE_BYTES):
            refs[name] = os.fsdecode(data).strip()
    is_valid = head.startswith(f"ref: {_BRANCHES}") or _ID.fullmatch(head)
    if not (is_valid and all(map(_ID.fullmatch, refs.values()))):
        raise _UnreadableRefs
    return head, refs


def _read_file(untrusted: UntrustedChange, limit: int) -> bytes:
    """Returns a file's new content, which is empty if it was removed."""
    if untrusted.kind is FileKind.MISSING:
        return b""
    if not isinstance(untrusted.content, FileContent) or untrusted.content.size > limit:
        raise _UnreadableRefs
    try:
        with untrusted.content.open() as stream:
            return stream.read(limit)
    except OSError as error:
        raise _UnreadableRefs from error
