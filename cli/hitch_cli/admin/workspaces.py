"""Finds the workspace that the owner means, and shares workspaces with paired clients."""

import os
import shlex
import sys
from collections.abc import Sequence
from itertools import product
from typing import Any

from typer import confirm

from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.policy.settings import Registration
from hitch_cli.common.terminal import format_time, note, one_line, say
from hitch_cli.deploy import roots
from hitch_cli.deploy.admin_api import AdminClient, ServedWorkspace
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.stack import Stack


def list_workspaces(instance: Instance) -> list[ServedWorkspace]:
    """Lists the registered workspaces, with the bridge's names and modes if it is running."""
    try:
        served = Stack.of(instance).admin_client().status().workspaces
    except HitchError:
        served = ()
    by_root = {workspace.root_path: workspace for workspace in served}
    return [by_root.get(root) or _unserved_workspace(root) for root in instance.config().roots]


def find_registered(instance: Instance, name: str) -> ServedWorkspace:
    return find_workspace(name, list_workspaces(instance))


def find_workspace(name: str, workspaces: Sequence[ServedWorkspace]) -> ServedWorkspace:
    """Finds a workspace by id, else by path, else by name."""
    path = os.path.expanduser(name)
    candidates = (
        [w for w in workspaces if w.workspace_id == name],
        [w for w in workspaces if name and w.root_path == os.path.abspath(path)],
        [w for w in workspaces if name and w.root_path == os.path.realpath(path)],
        [w for w in workspaces if w.workspace_name.casefold() == name.casefold()],
    )
    found = next((matches for matches in candidates if matches), [])
    if len(found) == 1:
        return found[0]
    hint = "Give a name, id or path from `hitch workspace list`."
    if found:
        raise HitchError(Code.AMBIGUOUS_WORKSPACE, f"Several workspaces are called {name}.", hint)
    raise HitchError(Code.UNKNOWN_WORKSPACE, f"{name} is not a registered workspace.", hint)


def select_root(instance: Instance, name: str | None) -> str | None:
    """Returns the root of the named workspace, or else of the one that holds the current folder."""
    if name is not None:
        return find_registered(instance, name).root_path
    return roots.innermost(os.getcwd(), instance.config().roots)


def command_target(instance: Instance, name: str | None) -> dict[str, str]:
    """Returns the workspace and the folder in it that `hitch run` and `hitch env` act on."""
    here, root = os.getcwd(), select_root(instance, name)
    if root is None:
        # Even a single workspace is no default: `hitch run -- rm *` was meant for this folder.
        raise HitchError(
            Code.UNKNOWN_WORKSPACE,
            f"{here} is not in a workspace.",
            "Name one with -w, or add this folder with `hitch workspace add .`",
        )
    cwd = os.path.relpath(here, root) if roots.innermost(here, [root]) else os.curdir
    return {"workspace": Registration(root=root).id, "cwd": cwd}


def offer_new_workspaces(instance: Instance, admin: AdminClient, as_json: bool) -> None:
    """Asks whether to share each new workspace with each paired client, or prints how to."""
    if not (new_roots := _take_new_roots(instance)):
        return
    served = {each.root_path: each.workspace_id for each in admin.status().workspaces}
    grants = admin.get("clients")["grants"]
    may_ask, tell = not as_json and sys.stdin.isatty(), note if as_json else say
    for root, grant in product([root for root in new_roots if root in served], grants):
        if any(each["workspaceId"] == served[root] for each in grant["workspaces"]):
            continue
        if may_ask and confirm(one_line(f"Share {root} with {_describe_grant(grant)}?"), err=True):
            admin.post("clients/grant", client=grant["grantId"], workspace=served[root])
        else:
            command = f"hitch clients grant {grant['grantId']} {shlex.quote(root)}"
            tell(f"Not shared with {_describe_grant(grant)}. To share it:", f"  {command}")


def note_missing_scope(admin: AdminClient, scope: Scope) -> None:
    """Names the clients that cannot use what was just turned on, as they were not granted it."""
    for grant in admin.get("clients")["grants"]:
        if not grant["coversAll"] and scope not in grant["scopes"]:
            note(
                f"{_describe_grant(grant)} was not granted {scope}. Connect it again to allow that."
            )


def _unserved_workspace(root: str) -> ServedWorkspace:
    registration = Registration(root=root)
    return ServedWorkspace(
        workspace_id=registration.id,
        workspace_name=registration.folder_name,
        root_path=root,
        problem=None if roots.is_present(root) else "the folder is gone",
    )


def _take_new_roots(instance: Instance) -> tuple[str, ...]:
    with instance.lock(quiet=True):
        config = instance.config()
        if config.new_roots:
            instance.save(config.model_copy(update={"new_roots": ()}))
    return config.new_roots


def _describe_grant(grant: dict[str, Any]) -> str:
    """Names a grant. The client chooses its own name, so the id, host and date are shown too."""
    hosts, paired = ", ".join(grant["hosts"]), format_time(grant["createdAt"])
    return f"{grant['clientName']} ({grant['grantId']}, {hosts}, paired {paired})"
