"""MERGED: write one docstring for this file.

The registered workspaces, and finding the one that the owner means.

Sharing workspaces with paired clients, and the question that follows adding a workspace.
"""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from datetime import datetime
from itertools import product
from typing import Any

from typer import confirm

from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.policy.settings import Registration
from hitch_cli.common.terminal import note, one_line, say
from hitch_cli.deploy import roots
from hitch_cli.deploy.admin_api import AdminClient, ServedWorkspace
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.stack import Stack


def list_workspaces(instance: Instance) -> list[ServedWorkspace]:
    """With the names and modes that the bridge gives them, if it is running."""
    try:
        served = Stack.of(instance).admin_client().status().workspaces
    except HitchError:
        served = ()
    by_root = {workspace.root_path: workspace for workspace in served}
    return [by_root.get(root) or _unserved_workspace(root) for root in instance.config().roots]


def find_workspace(name: str, workspaces: Sequence[ServedWorkspace]) -> ServedWorkspace:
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


def _unserved_workspace(root: str) -> ServedWorkspace:
    registration = Registration(root=root)
    return ServedWorkspace(
        workspace_id=registration.id,
        workspace_name=registration.folder_name,
        root_path=root,
        problem=None if roots.is_present(root) else "the folder is gone",
    )


def change_sharing(owner: AdminClient, action: str, client: str, workspace: str) -> Any:
    """Shares the workspace if `action` is `grant`, and withdraws it if `action` is `deny`."""
    body = json.dumps({"client": client, "workspace": workspace})
    return owner.call("POST", f"clients/{action}", body)


def offer_new_workspaces(instance: Instance, owner: AdminClient, as_json: bool) -> None:
    """Asks whether to share each new workspace with each paired client, or prints how to."""
    if not (roots := _take_new_roots(instance)):
        return
    served = {each.root_path: each.workspace_id for each in owner.status().workspaces}
    grants = owner.call("GET", "clients")["grants"]
    may_ask, tell = not as_json and sys.stdin.isatty(), note if as_json else say
    for root, grant in product([root for root in roots if root in served], grants):
        if any(each["workspaceId"] == served[root] for each in grant["workspaces"]):
            continue
        if may_ask and confirm(one_line(f"Share {root} with {_describe_grant(grant)}?"), err=True):
            change_sharing(owner, "grant", grant["grantId"], served[root])
        else:
            command = f"hitch clients grant {grant['grantId']} {shlex.quote(root)}"
            tell(f"Not shared with {_describe_grant(grant)}. To share it:", f"  {command}")


def note_missing_scope(owner: AdminClient, scope: Scope) -> None:
    """Names the clients that cannot use what was just turned on, as they were not granted it."""
    for grant in owner.call("GET", "clients")["grants"]:
        if not grant["coversAll"] and scope not in grant["scopes"]:
            note(
                f"{_describe_grant(grant)} was not granted {scope}. Connect it again to allow that."
            )


def _take_new_roots(instance: Instance) -> tuple[str, ...]:
    with instance.lock(quiet=True):
        config = instance.config()
        if config.new_roots:
            instance.save(config.model_copy(update={"new_roots": ()}))
    return config.new_roots


def _describe_grant(grant: dict[str, Any]) -> str:
    """A name is only the client's claim, so the grant's id, host and date go with it."""
    hosts, paired = ", ".join(grant["hosts"]), local_time(grant["createdAt"])
    return f"{grant['clientName']} ({grant['grantId']}, {hosts}, paired {paired})"


def local_time(epoch_ms: int) -> str:
    return f"{datetime.fromtimestamp(epoch_ms / 1000).astimezone():%Y-%m-%d %H:%M}"
