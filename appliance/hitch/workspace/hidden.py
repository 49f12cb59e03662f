"""A summary of what policy hides in a workspace. It is for the owner: no model gets these names."""

from collections.abc import Collection
from contextlib import suppress

from hitch.errors import HitchError
from hitch.filenames import escape_bytes
from hitch.policy.patterns import fold, path_below
from hitch.values import Value
from hitch.workspace.git.repository import repository_of
from hitch.workspace.git.screen import Screen
from hitch.workspace.git.tracked import tracked
from hitch.workspace.registry import Workspace
from hitch.workspace.survey import Surveyor

MAX_NAMED = 20


class HiddenFiles(Value):
    """Three groups, each with its first names and its size."""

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
        if repository := repository_of(workspace, top):
            screen = Screen(top)
            in_git = {path for path in tracked(repository).files if not screen.permits(path)}
    # A whole home directory would take too long to walk.
    if path_below(workspace.host.home or "", workspace.root.path) is None:
        with suppress(HitchError):
            survey = Surveyor().survey(workspace.top())
            ignored = survey.hidden_for_content - in_git
            secrets = survey.denied - ignored - in_git
            secrets = {path for path in secrets if fold(path.rpartition("/")[2]) != ".git"}
    return HiddenFiles(
        workspace_id=workspace.id,
        tracked=_first(in_git),
        count=len(in_git),
        secrets=_first(secrets),
        secrets_count=len(secrets),
        ignored=_first(ignored),
        ignored_count=len(ignored),
    )


def _first(paths: Collection[str]) -> list[str]:
    nearest = sorted(paths, key=lambda path: (path.count("/"), path))[:MAX_NAMED]
    return [escape_bytes(path) for path in nearest]
