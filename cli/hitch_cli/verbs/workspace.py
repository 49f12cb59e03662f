import shlex
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Typer

from hitch_cli.terminal import answer, say
from hitch_cli.verbs import Json

if TYPE_CHECKING:
    from hitch_cli.stack import Stack

app = Typer(help="List, add and remove the folders that hitch serves.")


@app.command("list")
def list_(as_json: Json = False) -> None:
    """List the registered folders.

    \b
    Example:
      hitch workspace list
    """
    _show(as_json)


@app.command()
def add(folder: Annotated[str, Argument(metavar="DIR")], as_json: Json = False) -> None:
    """Register a folder. A running hitch serves it at once.

    A client that has paired gets it only if you say so: here, or with `hitch clients grant`.

    \b
    Example:
      hitch workspace add ~/code/web
    """
    from hitch_cli import host, roots, sharing, startup
    from hitch_cli.stack import Stack

    root, stack = roots.resolved(folder), Stack.current()
    with stack.instance.lock():
        config, is_up = stack.instance.config().with_roots(root), _is_up(stack)
        if is_up:
            startup.start(stack, config)
        else:
            roots.check(root, host.policy(config), host.describe(stack.instance, config))
            stack.instance.save(config)
    _show(as_json, f"Added {root}.")
    if is_up:
        sharing.offer_new_workspaces(stack.instance, stack.owner(), as_json)
    elif config.port and root in config.new_roots and not as_json:
        command = f"hitch clients grant CLIENT {shlex.quote(root)}"
        say(f"No paired client has it yet. `hitch up` will ask, or then run `{command}`.")


@app.command()
def remove(name: Annotated[str, Argument(metavar="NAME|ID|DIR")], as_json: Json = False) -> None:
    """Stop serving a folder, and forget it. No client keeps it.

    Its files are not touched, but a change that a crash left half written is rolled back first.

    \b
    Example:
      hitch workspace remove web
    """
    from hitch_cli import registry, startup
    from hitch_cli.interrupted import roll_back_or_warn
    from hitch_cli.stack import Stack

    stack = Stack.current()
    with stack.instance.lock():
        root = registry.named(name, registry.entries(stack.instance)).root_path
        was_up = _is_up(stack)
        stack.stop()
        roll_back_or_warn(stack)
        # Saved first: if the restart fails, hitch stops sooner than serve this folder again.
        stack.instance.save(stack.instance.config().without_root(root))
        if was_up:
            startup.resume(stack)
    _show(as_json, f"Removed {root}.")


def _is_up(stack: "Stack") -> bool:
    return any(service.state not in ("created", "exited") for service in stack.services())


def _show(as_json: bool, *heading: str) -> None:
    from hitch_cli import registry
    from hitch_cli.instance import Instance

    entries = registry.entries(Instance.current())
    width = max((len(entry.workspace_name) for entry in entries), default=0)
    rows = [
        f"{e.workspace_id}  {e.workspace_name:<{width}}  {e.root_path}"
        + (f"  ({state})" if (state := e.problem or e.chatgpt_mode) else "")
        for e in entries
    ]
    fields = {"workspaces": [entry.model_dump(exclude_none=True) for entry in entries]}
    answer(as_json, fields, *heading, *(rows or ["No folders. Add one with `hitch up -w DIR`."]))
