"""What is to be committed. A draft adds objects to the repository, and nothing refers to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hitch.errors import Code, HitchError
from hitch.workspace.git import history
from hitch.workspace.git.commit.choice import Choice, choose, repository_for, require_writable
from hitch.workspace.git.commit.lock import clear_stale_lock
from hitch.workspace.git.commit.owner import identity
from hitch.workspace.git.commit.staging import Files, require_only, stage, staged
from hitch.workspace.git.filters import filtered
from hitch.workspace.git.private import Git, opened
from hitch.workspace.git.process import as_records, records
from hitch.workspace.git.repository import Repository
from hitch.workspace.git.summary import SHORT_ID_CHARS
from hitch.workspace.git.swaps import unmoved
from hitch.workspace.registry import Workspace

# Of the files that are read from disk for one commit.
MAX_BYTES = 256 * 2**20

# A commit now would lack a parent, or be lost or out of place when the operation goes on.
_UNDER_WAY = {
    "MERGE_HEAD": "A merge",
    "rebase-merge": "A rebase",
    "rebase-apply": "A rebase or `git am`",
    "CHERRY_PICK_HEAD": "A cherry-pick",
    "REVERT_HEAD": "A revert",
    "sequencer": "A cherry-pick or revert",
    "BISECT_LOG": "A bisection",
}


@dataclass(frozen=True)
class Draft:
    workspace: Workspace
    repository: Repository
    message: str
    # None when HEAD is detached.
    branch: str | None
    # None before the first commit.
    parent: str | None
    tree: str
    # The chosen paths: as the index had them, and as the commit has them.
    before: Files
    after: Files
    # Those of them that differ from the parent's.
    changed: tuple[str, ...]
    withheld: int


def drafted(workspace: Workspace, paths: Sequence[str], message: str) -> Draft:
    # To git, a symlink is a file of its own.
    named = [workspace.resolve(path, follow=False) for path in paths]
    repository = repository_for(workspace, named)
    clear_stale_lock(repository.layout.git_dir, repository.layout.common_dir)
    with opened(repository) as git:
        require_at_rest(repository, git)
        identity(repository)  # Its refusals come before any work.
        branch, parent = git.branch(), git.head()
        git.detach_index()
        choice = choose(workspace, repository, git, named)
        require_writable(workspace, repository, choice.paths)
        before = staged(git)
        _read_from_disk(repository, git, choice)
        index = staged(git)
        after = {path: index.get(path) for path in choice.paths}
        tree, changed = _tree(git, parent, after)
        if not changed:
            raise _nothing(git, parent, choice)
    before_only = {path: before.get(path) for path in choice.paths}
    return Draft(
        workspace,
        repository,
        message,
        branch,
        parent,
        tree,
        before_only,
        after,
        changed,
        choice.withheld,
    )


def require_at_rest(repository: Repository, git: Git) -> None:
    git_dir = repository.layout.git_dir
    found = [name for name in _UNDER_WAY if (git_dir / name).exists()]
    if (git_dir / "reftable").exists():
        real = git.with_real_refs(repository.layout)
        found += [name for name in ("CHERRY_PICK_HEAD", "REVERT_HEAD") if real.commit_id(name)]
    if found:
        message = f"{_UNDER_WAY[found[0]]} is under way in this repository."
        raise HitchError(Code.COMMIT_REFUSED, message, "The owner has to finish or abort it first.")


def _read_from_disk(repository: Repository, git: Git, choice: Choice) -> None:
    project, paths = repository.project, sorted(choice.to_read)
    if opaque := sorted(filtered(git, paths)):
        raise HitchError(
            Code.COMMIT_REFUSED,
            f"Git stores {project.prefix}{opaque[0]} through a filter, such as LFS or git-crypt, "
            "which hitch does not run.",
            "Commit the other files by name, and ask the owner to commit this one.",
        )
    statuses = (project.descend(path).stat() for path in paths)
    if sum(status.st_size for status in statuses if status) > MAX_BYTES:
        message = f"These files come to over {MAX_BYTES // 2**20} MiB, the limit of one commit."
        raise HitchError(Code.TOO_LARGE, message, "Name less, or have git ignore build output.")
    stage(git, dict.fromkeys(choice.to_remove))
    with unmoved(project, paths):
        git("update-index", "--add", "--replace", "-z", "--stdin", stdin=as_records(paths))


def _tree(git: Git, parent: str | None, files: Files) -> tuple[str, tuple[str, ...]]:
    """The parent's tree with `files` in it, and what that changes. The real index has no part."""
    fresh, base = git.given(GIT_INDEX_FILE=git.folder / "fresh"), parent or git.empty_id("tree")
    fresh("read-tree", base)
    stage(fresh, files)
    tree = fresh("write-tree").decode().strip()
    changed = records(replace(git, prefix="")("diff-tree", "-r", "-z", "--name-only", base, tree))
    require_only({git.prefix + path for path in files}, changed)
    return tree, tuple(path.removeprefix(git.prefix) for path in changed)


def _nothing(git: Git, parent: str | None, choice: Choice) -> HitchError:
    message = "Nothing under these paths differs from HEAD"
    if parent:
        message += f", which is {parent[:SHORT_ID_CHARS]}"
        # A commit's message may be about the folders beside the workspace.
        message += "" if git.prefix else f" ({history.named(git, parent).subject})"
    if choice.withheld:
        message += ", but for files that policy denies"
    hint = "If this repeats a call, that call made the commit. Otherwise check with git_status."
    return HitchError(Code.NOTHING_TO_COMMIT, f"{message}.", hint)
