import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json

if TYPE_CHECKING:
    from hitch_cli.change_log import ChangeLog
    from hitch_cli.instance import Instance

ChangeId = Annotated[str | None, Argument(metavar="[ID]", show_default=False)]
Workspace = Annotated[
    str | None,
    Option(
        "--workspace",
        "-w",
        metavar="W",
        help="A name, id or folder. Default: the one here, else all.",
    ),
]


def changes(
    change_id: ChangeId = None,
    workspace: Workspace = None,
    limit: Annotated[int, Option("--limit", "-n", min=1, max=500, help="How many.")] = 20,
    as_json: Json = False,
) -> None:
    """List what hitch wrote to your files, newest first, or show one change as a diff.

    \b
    Examples:
      hitch changes
      hitch changes chg_5c1e09a7b3d2
    """
    if change_id is not None:
        change = change_log(None).show(change_id)
        answer(as_json, change, _line(change), *notes(change), *change["diff"])
        return
    listed = change_log(workspace).latest(limit)
    answer(
        as_json, {"changesets": listed}, *([*map(_line, listed)] or ["Nothing has been changed."])
    )


def change_log(workspace: str | None) -> "ChangeLog":
    from hitch_cli.change_log import ChangeLog
    from hitch_cli.instance import Instance

    instance = Instance.current()
    return ChangeLog(instance, chosen(instance, workspace).get("workspace"))


def notes(result: dict[str, Any]) -> list[str]:
    return [f"note: {result['note']}"] if "note" in result else []


def written(result: dict[str, Any]) -> Iterator[str]:
    for change in result["changes"]:
        yield f"  {change['action']} {change['path']}"
    if more := result["totalChanges"] - len(result["changes"]):
        yield f"  and {more} more"
    yield from notes(result)


def chosen(instance: "Instance", name: str | None) -> dict[str, str]:
    from hitch_cli import registry, roots

    if name is not None:
        return {"workspace": registry.named(name, registry.entries(instance)).root_path}
    root = roots.around(os.getcwd(), instance.config().roots)
    return {"workspace": root} if root else {}


def _line(change: dict[str, Any]) -> str:
    when = time.strftime("%b %d %H:%M", time.localtime(change["createdAt"] / 1000))
    count = change["totalChanges"]
    state = f"{count} path{'s' * (count != 1)}" + ", bookkeeping" * change.get("bookkeeping", False)
    if change["undoneBy"] or change.get("expired"):
        state += ", undone" if change["undoneBy"] else ", can no longer be undone"
    return (
        f"{change['changeId']}  {when}  {change['workspaceName']}  ({state})  {change['summary']}"
    )
