"""Summarizes what policy hides in a workspace. It is for the owner: no model gets these names."""

from collections.abc import Collection
from contextlib import suppress

from hitch.common.errors import HitchError
from hitch.common.filenames import escape_bytes
from hitch.common.values import Value
from hitch.git.index import read_tracked_files
from hitch.git.path_filter import GitPathFilter
from hitch.git.repository import find_repository
from hitch.policy.patterns import fold, path_below
from hitch.workspace.registry import Workspace
from hitch.workspace.scanning import Scanner

MAX_NAMED = 20


class HiddenFiles(Value):
    """Gives the first names and the size of each of three groups."""

    workspace_id: str
    tracked: list[str]
    count: int
    # Untracked, and denied by name.
    secrets: list[str]
    secrets_count: int
    # Settings files that git ignores.
    ignored: list[str]
    ignored_count: int


def summarize_hidden(workspace: Workspace) -> HiddenFiles:
    """Leaves out what cannot be worked out. The tools report the cause when they meet it."""
    in_git: set[str] = set()
    secrets: set[str] = set()
    ignored: set[str] = set()
    with suppress(HitchError):
        top = workspace.top()
        if repository := find_repository(workspace, top):
            screen = GitPathFilter(top)
            in_git = {
                path for path in read_tracked_files(repository).files if not screen.permits(path)
            }
    # A whole home directory would take too long to walk.
    if path_below(workspace.host.home or "", workspace.root.path) is None:
        with suppress(HitchError):
            scan = Scanner().scan(workspace.top())
            ignored = set(scan.hidden_for_content) - in_git
            secrets = set(scan.denied) - ignored - in_git
            secrets = {path for path in secrets if fold(path.rpartition("/")[2]) != ".git"}
    return HiddenFiles(
        workspace_id=workspace.id,
        tracked=_first_names(in_git),
        count=len(in_git),
        secrets=_first_names(secrets),
        secrets_count=len(secrets),
        ignored=_first_names(ignored),
        ignored_count=len(ignored),
    )


def _first_names(paths: Collection[str]) -> list[str]:
    nearest = sorted(paths, key=lambda path: (path.count("/"), path))[:MAX_NAMED]
    return [escape_bytes(path) for path in nearest]
