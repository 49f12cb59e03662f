"""From the paths that a model names to the changed files that go into its commit."""

from collections.abc import Sequence
from dataclasses import dataclass

from hitch.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.workspace.git.ignored import ignored
from hitch.workspace.git.private import Git
from hitch.workspace.git.repository import Repository, repository_of
from hitch.workspace.git.screen import Screen
from hitch.workspace.git.status import Area, read_status
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import project_of
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind

MAX_FILES = 10_000

_LEAVING = ("deleted", "renamed")


@dataclass(frozen=True)
class Choice:
    """Paths are relative to the project. Those that are not to be read or removed are as staged."""

    paths: frozenset[str]
    to_read: frozenset[str]
    to_remove: frozenset[str]
    # How many changed files in the named folders were left out.
    withheld: int


def repository_for(workspace: Workspace, named: Sequence[WorkspacePath]) -> Repository:
    if len(set(map(project_of, named))) > 1:
        message = "These paths are in more than one repository."
        raise HitchError(Code.COMMIT_REFUSED, message, "Make one commit for each.")
    repository = repository_of(workspace, named[0])
    if repository is None:
        message = f"{named[0]} is not in a git repository."
        raise HitchError(Code.COMMIT_REFUSED, message, "Only the owner can make one.")
    return repository


def choose(
    workspace: Workspace, repository: Repository, git: Git, named: Sequence[WorkspacePath]
) -> Choice:
    """What git_status shows under the named paths. What it withholds is never chosen."""
    entries, screen = read_status(git).entries, Screen(repository.project)
    if any(entry.area is Area.CONFLICTED for entry in entries):
        message = "The repository has unresolved conflicts."
        raise HitchError(Code.COMMIT_REFUSED, message, "The owner has to resolve them first.")
    scopes = {repository.relative(path): path for path in named}
    # A trailing slash marks a nested repository, which has commits of its own.
    changed = {path for entry in entries for path in entry.paths if not path.endswith("/")}
    inside = {path for path in changed if not scopes.keys().isdisjoint(_lineage(path))}
    barred = {path for entry in entries if not screen.permits(*entry.paths) for path in entry.paths}
    if denied := sorted(barred & scopes.keys()):
        message = f"{scopes[denied[0]]} is staged as a rename to or from a denied file."
        raise HitchError(Code.ACCESS_DENIED_SENSITIVE_FILE, message, "Commit without it.")
    paths = frozenset(inside - barred)
    if len(paths) > MAX_FILES:
        message = f"{len(paths):,} files have changed there, and a commit takes {MAX_FILES:,}."
        raise HitchError(Code.TOO_LARGE, message, "Name less, or have git ignore build output.")
    used = {scope for path in paths for scope in _lineage(path)}
    idle = {scope: path for scope, path in scopes.items() if scope not in used}
    _refuse_mistakes(workspace, repository, idle, is_partial=bool(paths))
    on_disk = [entry for entry in entries if entry.area is not Area.STAGED]
    gone = {entry.old_path or entry.path for entry in on_disk if entry.change in _LEAVING}
    present = {entry.path for entry in on_disk if entry.change != "deleted"}
    return Choice(paths, paths & present, paths & gone, len(inside & barred))


def require_writable(workspace: Workspace, repository: Repository, paths: frozenset[str]) -> None:
    """By the rules as they are now."""
    project = workspace.again(repository.project)
    for path in paths:
        project.descend(path).require(Tier.WRITE)


def _refuse_mistakes(
    workspace: Workspace, repository: Repository, idle: dict[str, WorkspacePath], is_partial: bool
) -> None:
    """A commit must not quietly lack something that was named. An unchanged file is no loss."""
    present = {
        scope + "/" * (path.kind is Kind.DIR): path
        for scope, path in idle.items()
        if path.kind is not Kind.MISSING
    }
    if found := sorted(ignored(workspace, repository.project, present)):
        message = f"Git ignores {present[found[0]]}."
        raise HitchError(Code.COMMIT_REFUSED, message, "Commit without it, or edit .gitignore.")
    # With nothing at all to commit, this may be the repetition of a call that committed a deletion.
    for path in idle.values() if is_partial else ():
        if path.kind is Kind.MISSING:
            path.expect(Kind.FILE)


def _lineage(path: str) -> list[str]:
    names = path.split("/")
    return [".", *("/".join(names[: n + 1]) for n in range(len(names)))]
