"""`hitch workspace`: lists, adds and removes the folders that hitch serves."""

import shlex
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Typer

from hitch_cli.commands import Json
from hitch_cli.common.terminal import answer, say

if TYPE_CHECKING:
    from hitch_cli.deploy.stack import Stack

workspace_app = Typer(help="List, add and remove the folders that hitch serves.")


@workspace_app.command("list")
def list_(as_json: Json = False) -> None:
    """List the registered folders.

    \b
    Example:
      hitch workspace list
    """
    _print_workspaces(as_json)


@workspace_app.command()
def add(
    folder: Annotated[str, Argument(metavar="DIR", help="The folder to serve.")],
    as_json: Json = False,
) -> None:
    """Register a folder as a workspace. A running hitch serves it at once.

    A client that has already paired gets it only if you say so: when asked here, or with `hitch
    clients grant`.

    \b
    Example:
      hitch workspace add ~/code/web
    """
    from hitch_cli.admin import workspaces
    from hitch_cli.deploy import host, roots, startup
    from hitch_cli.deploy.stack import Stack

    root, stack = roots.resolve(folder), Stack.current()
    with stack.instance.lock():
        config, is_up = stack.instance.config().with_roots(root), _is_up(stack)
        if is_up:
            startup.start(stack, config)
        else:
            roots.check(root, host.load_policy(config), host.describe(stack.instance, config))
            stack.instance.save(config)
    _print_workspaces(as_json, f"Added {root}.")
    if is_up:
        workspaces.offer_new_workspaces(stack.instance, stack.admin_client(), as_json)
    elif config.port and root in config.new_roots and not as_json:
        command = f"hitch clients grant CLIENT {shlex.quote(root)}"
        say(f"No paired client has it yet. `hitch up` will ask, or then run `{command}`.")


@workspace_app.command()
def remove(
    name: Annotated[
        str, Argument(metavar="NAME|ID|DIR", help="The workspace's name, id or folder.")
    ],
    as_json: Json = False,
) -> None:
    """Stop serving a workspace, and forget it. Every client loses access to it.

    Its files are not touched, but a change that a crash left half written is rolled back first.

    \b
    Example:
      hitch workspace remove web
    """
    from hitch_cli.admin import workspaces
    from hitch_cli.deploy import startup
    from hitch_cli.deploy.recovery import roll_back_or_warn
    from hitch_cli.deploy.stack import Stack

    stack = Stack.current()
    with stack.instance.lock():
        root = workspaces.find_registered(stack.instance, name).root_path
        was_up = _is_up(stack)
        stack.stop()
        roll_back_or_warn(stack)
        # Saved first: if the restart fails, hitch stops rather than serve this folder again.
        stack.instance.save(stack.instance.config().without_root(root))
        if was_up:
            startup.resume(stack)
    _print_workspaces(as_json, f"Removed {root}.")


def _is_up(stack: "Stack") -> bool:
    return any(service.state not in ("created", "exited") for service in stack.services())


def _print_workspaces(as_json: bool, *heading: str) -> None:
    from hitch_cli.admin import workspaces
    from hitch_cli.deploy.instance import Instance

    entries = workspaces.list_workspaces(Instance.current())
    width = max((len(entry.workspace_name) for entry in entries), default=0)
    rows = [
        f"{e.workspace_id}  {e.workspace_name:<{width}}  {e.root_path}"
        + (f"  ({state})" if (state := e.problem or e.chatgpt_mode) else "")
        for e in entries
    ]
    fields = {"workspaces": [entry.model_dump(exclude_none=True) for entry in entries]}
    answer(as_json, fields, *heading, *(rows or ["No folders. Add one with `hitch up -w DIR`."]))
