"""Sharing workspaces with paired clients, and the question that follows adding a workspace."""

import json
import shlex
import sys
from datetime import datetime
from itertools import product
from typing import Any

from typer import confirm

from hitch.scopes import Scope
from hitch_cli.instance import Instance
from hitch_cli.owner import Owner
from hitch_cli.terminal import note, one_line, say


def change(owner: Owner, action: str, client: str, workspace: str) -> Any:
    """Shares the workspace if `action` is `grant`, and withdraws it if `action` is `deny`."""
    body = json.dumps({"client": client, "workspace": workspace})
    return owner.call("POST", f"clients/{action}", body)


def offer_new_workspaces(instance: Instance, owner: Owner, as_json: bool) -> None:
    """Asks whether to share each new workspace with each paired client, or prints how to."""
    if not (roots := _take_new_roots(instance)):
        return
    served = {each.root_path: each.workspace_id for each in owner.status().workspaces}
    grants = owner.call("GET", "clients")["grants"]
    may_ask, tell = not as_json and sys.stdin.isatty(), note if as_json else say
    for root, grant in product([root for root in roots if root in served], grants):
        if any(each["workspaceId"] == served[root] for each in grant["workspaces"]):
            continue
        if may_ask and confirm(one_line(f"Share {root} with {_described(grant)}?"), err=True):
            change(owner, "grant", grant["grantId"], served[root])
        else:
            command = f"hitch clients grant {grant['grantId']} {shlex.quote(root)}"
            tell(f"Not shared with {_described(grant)}. To share it:", f"  {command}")


def note_missing_scope(owner: Owner, scope: Scope) -> None:
    """Names the clients that cannot use what was just turned on, as they were not granted it."""
    for grant in owner.call("GET", "clients")["grants"]:
        if not grant["coversAll"] and scope not in grant["scopes"]:
            note(f"{_described(grant)} was not granted {scope}. Connect it again to allow that.")


def _take_new_roots(instance: Instance) -> tuple[str, ...]:
    with instance.lock(quiet=True):
        config = instance.config()
        if config.new_roots:
            instance.save(config.model_copy(update={"new_roots": ()}))
    return config.new_roots


def _described(grant: dict[str, Any]) -> str:
    """A name is only the client's claim, so the grant's id, host and date go with it."""
    hosts, paired = ", ".join(grant["hosts"]), local_time(grant["createdAt"])
    return f"{grant['clientName']} ({grant['grantId']}, {hosts}, paired {paired})"


def local_time(epoch_ms: int) -> str:
    return f"{datetime.fromtimestamp(epoch_ms / 1000).astimezone():%Y-%m-%d %H:%M}"
