"""The registered workspaces, and finding the one that the owner means."""

import os
from collections.abc import Sequence

from hitch.errors import Code, HitchError
from hitch.settings import Registration
from hitch_cli import roots
from hitch_cli.instance import Instance
from hitch_cli.owner import Workspace
from hitch_cli.stack import Stack


def entries(instance: Instance) -> list[Workspace]:
    """With the names and modes that the bridge gives them, if it is running."""
    try:
        served = Stack.of(instance).owner().status().workspaces
    except HitchError:
        served = ()
    by_root = {workspace.root_path: workspace for workspace in served}
    return [by_root.get(root) or _unserved(root) for root in instance.config().roots]


def named(name: str, workspaces: Sequence[Workspace]) -> Workspace:
    """By id, else by path, else by name."""
    path = os.path.expanduser(name)
    ways = (
        [w for w in workspaces if w.workspace_id == name],
        [w for w in workspaces if name and w.root_path == os.path.abspath(path)],
        [w for w in workspaces if name and w.root_path == os.path.realpath(path)],
        [w for w in workspaces if w.workspace_name.casefold() == name.casefold()],
    )
    found = next((way for way in ways if way), [])
    if len(found) == 1:
        return found[0]
    hint = "Give a name, id or path from `hitch workspace list`."
    if found:
        raise HitchError(Code.AMBIGUOUS_WORKSPACE, f"Several workspaces are called {name}.", hint)
    raise HitchError(Code.UNKNOWN_WORKSPACE, f"{name} is not a registered workspace.", hint)


def _unserved(root: str) -> Workspace:
    registration = Registration(root=root)
    return Workspace(
        workspace_id=registration.id,
        workspace_name=registration.folder_name,
        root_path=root,
        problem=None if roots.is_present(root) else "the folder is gone",
    )
