"""Replays a draft's commits on the owner's real history, to become a branch there.

No object of the draft's is copied, since any could lie about its id. Each commit is made anew: its
real parent's tree, hidden files included, with the changed files checked and written by content.
That happens in a temporary object store. The owner is shown the result, and its id is the digest.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hitch.audit.log import AuditLog
from hitch.common.errors import Code, HitchError
from hitch.drafts.commits import (
    MAX_BLOB_BYTES,
    MAX_COMMITS,
    DraftCommit,
    TreeChange,
    is_ancestor,
    list_own_commits,
    list_tree_changes,
    open_draft_git,
    read_versions,
)
from hitch.drafts.draft import Draft
from hitch.drafts.records import DraftStatus
from hitch.drafts.review import (
    changed_since_shown_error,
    digest_for_branch,
    list_files,
    refuse_unseen,
    summarize_commit,
)
from hitch.gate.commit.branches import BranchUpdate, CommitReviewer, publish_branch
from hitch.gate.commit.prepare import add_model_trailer, find_operation, require_only, stage_files
from hitch.gate.history import FilePair, describe_pairs
from hitch.gate.merging import FileVersion
from hitch.git.filtered.rewrite import render_alias
from hitch.git.ignore import find_ignored
from hitch.git.index import TreeEntry
from hitch.git.owner_config import read_identity_variables, wants_signatures
from hitch.git.private import PrivateGit, open_git
from hitch.git.repository import GitRepository, find_repository
from hitch.git.revisions import is_in_history
from hitch.workspace.root import FileKind

LISTED_PATHS = 50

_DATE = re.compile(r"\d{9,10} [+-]\d{4}")
_UNSIGNED = "Your commits are signed, and these are not. `git rebase --force-rebase` signs them."


@dataclass(frozen=True)
class _Replayed:
    # In the real history.
    id: str
    # The owner's commit whose hidden files it has: its real id, and its id in the draft.
    anchor: tuple[str, str] | None


@dataclass
class BranchPlan:
    repository: GitRepository
    # It has the real objects, and the new ones in a temporary store.
    git: PrivateGit
    reviewer: CommitReviewer
    tip: str = ""
    # The owner's commit whose hidden files the tip has.
    base: str | None = None
    # The commit of the branch that is extended. None for a new branch.
    extends: str | None = None
    # The owner's commits that the new ones have as parents.
    bases: set[str] = field(default_factory=set)
    # The newest first, each with its paths.
    commits: list[dict[str, Any]] = field(default_factory=list)
    shown: dict[str, Any] = field(default_factory=dict)

    def describe(self) -> dict[str, Any]:
        notes = [self._warn_of_dropped(), _UNSIGNED if wants_signatures(self.repository) else ""]
        facts = {"digest": self.tip, "commits": self.commits, "warning": " ".join(notes).strip()}
        more = {"protected": sorted(self.reviewer.protected), "extends": self.extends}
        return self.shown | facts | more

    def _warn_of_dropped(self) -> str:
        """Names the owner's own commits that they have removed, and the branch would bring back."""
        kept = ("--not", "HEAD", "--branches", "--tags", "--remotes", "--")
        options = ("--ignore-missing", "--max-count=20", "--format=%h %s")
        listed = self.git("log", *options, *self.bases, *kept) if self.bases else b""
        named = "; ".join(os.fsdecode(listed).splitlines())
        return named and f"It also brings back commits that you have amended or removed: {named}."


@contextmanager
def plan_branch(draft: Draft, name: str | None = None) -> Iterator[BranchPlan]:
    """Yields the branch as it would be made. It writes nothing to the owner's repository.

    If `name` is the branch that the draft was last taken as, and has not moved, it is extended.
    """
    with draft.gate.exclusive(), open_draft_git(draft) as own, tempfile.TemporaryDirectory() as new:
        repository = find_repository(draft.origin, draft.origin_project)
        if not repository:
            message = "The project is no longer a git repository."
            raise HitchError(Code.GIT_FAILED, message, "Apply the draft instead.")
        with open_git(repository) as real:
            identity = read_identity_variables(repository)
            git = _with_new_store(real, Path(new, "real"), identity)
            plan = BranchPlan(repository, git, CommitReviewer(draft.origin, repository, git))
            record = draft.record
            is_same = name and name == record.branch
            if is_same and git.commit_id(f"refs/heads/{name}") == record.branch_tip:
                plan.extends = record.branch_tip
            _Replayer(draft, _with_new_store(own, Path(new, "draft"), identity), plan).run()
            yield plan


def take_as_branch(draft: Draft, name: str, digest: str, audit_log: AuditLog) -> BranchPlan:
    with plan_branch(draft, name) as plan:
        if plan.tip != digest:
            raise changed_since_shown_error(draft.record)
        plan.reviewer.remember_ignore_files()
        update = BranchUpdate(name, plan.tip, plan.bases, plan.extends)
        publish_branch(draft.origin, plan.repository, plan.git, update, audit_log)
        draft.save(
            status=DraftStatus.OPEN,
            branch=name,
            branched_work=digest_for_branch(draft),
            branch_tip=plan.tip,
            branch_base=plan.base,
        )
        return plan


def _with_new_store(git: PrivateGit, folder: Path, identity: dict[str, str]) -> PrivateGit:
    (folder / "objects").mkdir(parents=True)
    return git.with_env(
        GIT_OBJECT_DIRECTORY=folder / "objects",
        GIT_ALTERNATE_OBJECT_DIRECTORIES=git.folder / "objects",
        GIT_INDEX_FILE=folder / "index",
        **identity,
    )


class _Replayer:
    def __init__(self, draft: Draft, untrusted: PrivateGit, plan: BranchPlan) -> None:
        self._draft, self._untrusted, self._plan = draft, untrusted, plan
        self._real, self._reviewer = plan.git, plan.reviewer
        self._replayed: dict[str, _Replayed] = {}
        self._bytes = 0
        # Each change that a commit makes to a protected file.
        self._protected: list[tuple[str, TreeChange]] = []

    def run(self) -> None:
        draft, plan = self._draft, self._plan
        own = find_repository(draft, draft.project)
        if own and (operation := find_operation(own)):
            message = f"{operation} is under way in this draft."
            raise HitchError(Code.COMMIT_REFUSED, message, "Send it back, to be finished.")
        tip = self._commit_the_rest(head := self._untrusted.head())
        commits = list_own_commits(draft, self._untrusted, tip) if tip else []
        if not commits:
            message = "The draft has no commit and no change of its own."
            raise HitchError(Code.NOTHING_TO_COMMIT, message, "See `hitch drafts`.")
        if len(commits) > MAX_COMMITS:
            message = f"A branch takes {MAX_COMMITS} commits."
            raise HitchError(Code.TOO_LARGE, message, "Have the model squash them.")
        for commit in commits:
            last = self._replayed[commit.id] = self._replay(commit)
        plan.tip, plan.base = last.id, last.anchor and last.anchor[0]
        if plan.extends:
            self._extend(plan.extends, commits[-1], head)
        plan.shown = describe_pairs(self._list_pairs(last))
        refuse_unseen(plan.shown, self._reviewer.protected, refused := dict[str, str]())
        if refused:
            raise HitchError(Code.POLICY_DENIED, " ".join(refused.values()), "Send the draft back.")

    def _extend(self, old: str, last: DraftCommit, head: str | None) -> None:
        """Makes the plan's tip a descendant of `old`, and lists only the commits that `old` lacks.

        The draft's history may lack `old`: it never had the commit of its uncommitted work, and the
        model may have amended others. One more commit then joins the two, with the draft's files.
        """
        plan, git, old_base = self._plan, self._real, self._draft.record.branch_base
        if old_base and not (plan.base and is_ancestor(git, old_base, plan.base)):
            # That commit would take the owner's work back unseen, in hidden files too.
            message = "The draft no longer builds on the commit of yours that the branch has."
            raise HitchError(Code.COMMIT_REFUSED, message, "Take it under a new name.")
        if not is_ancestor(git, old, plan.tip):
            own = self._replayed[head].id if head else None
            parents = [old, *([own] if own and not is_ancestor(git, own, old) else [])]
            changes = list_tree_changes(replace(git, prefix=""), old, plan.tip)
            if last.id == head:
                last = replace(last, message=f"Take the draft {self._draft.record.name} again")
            if changes or parents != [old]:
                paths = [self._name(change) for change in changes]
                plan.tip = self._commit(last, f"{plan.tip}^{{tree}}", parents, paths)
            else:
                plan.tip = old
        if plan.tip == old:
            message = "That branch has all of the draft's work."
            raise HitchError(Code.NOTHING_TO_COMMIT, message, "See `hitch drafts`.")
        plan.bases.add(old)
        new = git("rev-list", plan.tip, "--not", *plan.bases, "--").decode().split()
        plan.commits = [commit for commit in plan.commits if commit["id"] in new]

    def _commit_the_rest(self, head: str | None) -> str | None:
        """Returns the tip, with one more commit if the draft has work that it did not commit.

        The owner's uncommitted work stays out, in the files that the draft has not changed.
        """
        draft, git = self._draft, self._untrusted
        project = draft.project
        touched = {*(pair.path for pair in list_files(draft)), *draft.list_applied()}
        work = {path.removeprefix(project.prefix): draft.read_version(path) for path in touched}
        work |= self._read_committed_paths(head)
        paths = work.keys() - find_ignored(draft, project, work)
        present = {path for path in paths if work[path].state.sha256}
        git("read-tree", head or "--empty")
        before = git("write-tree")
        stage_files(git, dict.fromkeys(paths - present))
        git.records("update-index", "--add", "--replace", "-z", "--stdin", send=sorted(present))
        if (tree := git("write-tree")) == before:
            return head
        record, date = draft.record, f"{draft.record.updated_at // 1000} +0000"
        message = record.summary or f"Add the uncommitted work of the draft {record.name}"
        git = git.with_env(GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
        parents = ("-p", head) if head else ()
        text = message.encode(errors="replace")
        return git("commit-tree", *parents, tree.decode().strip(), stdin=text).decode().strip()

    def _read_committed_paths(self, head: str | None) -> dict[str, FileVersion]:
        """Returns the files that its commits changed, as they are now. One may be changed back."""
        draft, git = self._draft, self._untrusted
        commits = list_own_commits(draft, git, head) if head else []
        own = (commit for commit in commits if len(commit.parents) == 1)
        found = {}
        for path in {c.path for e in own for c in list_tree_changes(git, e.parents[0], e.id)}:
            with suppress(HitchError):  # Replaying the commit refuses such a path.
                if (checked := draft.project.descend(path)).kind is not FileKind.DIR:
                    found[path] = draft.read_version(str(checked))
        return found

    def _replay(self, commit: DraftCommit) -> _Replayed:
        parents = [self._find_parent(each) for each in commit.parents]
        if len(parents) > 2 or (not parents and self._draft.record.heads):
            message = f"The commit {commit.id[:12]} has no parent, or more than two."
            raise HitchError(Code.COMMIT_REFUSED, message, "Have the model rebase its work.")
        place = self._choose_base(parents)
        base = parents[place] if parents else None
        parent = commit.parents[place] if parents else None
        changes = list_tree_changes(self._untrusted, parent, commit.id)
        tree, written = self._write_tree(base, changes)
        paths = [self._plan.repository.project.prefix + change.path for change in changes]
        new = self._commit(commit, tree, [each.id for each in parents], paths)
        protected = self._reviewer.protected
        self._protected += [(new, each) for each in written if self._name(each) in protected]
        return _Replayed(new, base.anchor if base else None)

    def _commit(self, commit: DraftCommit, tree: str, parents: list[str], paths: list[str]) -> str:
        """Makes a real commit with this one's author and message, and lists it in the plan."""
        variables = {
            "GIT_AUTHOR_NAME": commit.author_name,
            "GIT_AUTHOR_EMAIL": commit.author_email,
            "GIT_AUTHOR_DATE": _check_date(commit.author_date),
            "GIT_COMMITTER_DATE": _check_date(commit.committer_date),
        }
        git = self._real.with_env(**{name: text for name, text in variables.items() if text})
        message = add_model_trailer(commit.message, self._draft.record.client_name)
        links = (word for parent in parents for word in ("-p", parent))
        new = git("commit-tree", *links, tree, stdin=os.fsencode(f"{message}\n")).decode().strip()
        facts = {"id": new, "paths": paths[:LISTED_PATHS], "totalPaths": len(paths)}
        self._plan.commits.insert(0, summarize_commit(commit) | facts | {"message": message})
        return new

    def _find_parent(self, untrusted_id: str) -> _Replayed:
        """Returns a commit that was replayed, or one that the owner gave the draft."""
        if untrusted_id not in self._replayed:
            git, heads = self._real, self._draft.record.heads
            real = self._find_real_id(untrusted_id)
            # The owner may have amended or rebased it away since. A stash never passes.
            is_given = git.commit_id(real) == real and (
                is_in_history(git, real)
                or any(is_ancestor(self._real, real, h.real) for h in heads)
            )
            if not is_given:
                message = f"The draft builds on {untrusted_id[:12]}, which your repository lacks."
                raise HitchError(Code.COMMIT_REFUSED, message, "Apply the draft instead.")
            self._plan.bases.add(real)
            self._replayed[untrusted_id] = _Replayed(real, (real, untrusted_id))
        return self._replayed[untrusted_id]

    def _find_real_id(self, filtered: str) -> str:
        """Finds the real id by the tag that made it resolve, whose own id depends on both."""
        for alias, name in self._draft.repository.list_given_refs():
            if name.startswith(b"refs/replace/"):
                tag = render_alias(real := name.rpartition(b"/")[2].decode(), filtered)
                data = b"tag %d\0%s" % (len(tag), tag)
                if hashlib.new(self._real.object_format, data).hexdigest() == alias:
                    return real
        return filtered

    def _choose_base(self, parents: Sequence[_Replayed]) -> int:
        """Returns the place of the parent that has the owner's latest hidden files."""
        first, second = [*(each.anchor for each in parents), None, None][:2]
        if not second or (first and is_ancestor(self._real, second[0], first[0])):
            return 0
        if not first or is_ancestor(self._real, first[0], second[0]):
            return 1
        heads = [head.real for head in self._draft.record.heads]
        if first[0] in heads and second[0] in heads:
            return int(heads.index(second[0]) > heads.index(first[0]))
        real = list_tree_changes(replace(self._real, prefix=""), first[0], second[0])
        if len(real) != len(list_tree_changes(self._untrusted, first[1], second[1])):
            message = "The draft merges two of your branches that differ in files it cannot see."
            raise HitchError(
                Code.COMMIT_REFUSED, message, "Apply the draft, or merge them yourself."
            )
        return 0

    def _write_tree(
        self, base: _Replayed | None, changes: Sequence[TreeChange]
    ) -> tuple[str, list[TreeChange]]:
        """Returns the new tree, and how it differs from the real parent's."""
        git = self._real
        versions = read_versions(self._untrusted, (change.after for change in changes))
        self._reviewer.check_files({change.path: versions[change.after] for change in changes})
        kept = [change.after for change in changes if change.after]
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, str(number)) for number in range(len(kept))]
            for file, entry in zip(files, kept, strict=True):
                self._bytes += file.write_bytes(versions[entry].read(MAX_BLOB_BYTES) or b"")
            if self._bytes > MAX_BLOB_BYTES:
                message = f"A branch takes {MAX_BLOB_BYTES // 2**20} MiB of changed files."
                raise HitchError(Code.TOO_LARGE, message, "Apply the draft instead.")
            listed = b"".join(b"%s\n" % bytes(file) for file in files)
            blobs = git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=listed).split()
        staged: dict[str, TreeEntry | None] = dict.fromkeys(change.path for change in changes)
        staged |= {e.path: replace(e, id=b.decode()) for e, b in zip(kept, blobs, strict=True)}
        git("read-tree", base.id if base else "--empty")
        stage_files(git, staged)
        tree = git("write-tree").decode().strip()
        written = list_tree_changes(replace(git, prefix=""), base.id if base else None, tree)
        require_only({git.prefix + path for path in staged}, (each.path for each in written))
        self._reviewer.check_tree(tree, (entry.path for entry in kept))
        return tree, written

    def _list_pairs(self, tip: _Replayed) -> list[FilePair]:
        """Compares the new tip with the owner's commit. Both are read from the real side.

        A rebase or a bisection checks out every commit, so each version of a protected file that
        the tip no longer has is shown too.
        """
        git = replace(self._real, prefix="")
        changes = list_tree_changes(git, tip.anchor and tip.anchor[0], tip.id)
        named = {self._name(change): change for change in changes}
        at_ends = {entry for change in changes for entry in (change.before, change.after)}
        for commit, change in self._protected:
            if change.after and change.after not in at_ends:
                named[name := f"{self._name(change)} (in commit {commit[:12]})"] = change
                self._reviewer.protected.add(name)
        before = read_versions(git, (change.before for change in named.values()))
        after = read_versions(git, (change.after for change in named.values()))
        return [FilePair(name, before[c.before], after[c.after]) for name, c in named.items()]

    def _name(self, real: TreeChange) -> str:
        """Returns the path from the workspace's root, of one from the real repository's top."""
        return self._plan.repository.project.prefix + real.path.removeprefix(self._real.prefix)


def _check_date(untrusted: str) -> str:
    """The id must not depend on the clock, so a date that git would refuse gets a fixed one."""
    return untrusted if _DATE.fullmatch(untrusted) else "1000000000 +0000"
