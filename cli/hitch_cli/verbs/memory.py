from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json

if TYPE_CHECKING:
    from hitch_cli.memory.remote import Remote

app = Typer(help="Read, edit and delete what the model remembers.")

Id = Annotated[str, Argument(metavar="ID")]
Folder = Annotated[Path, Argument(metavar="DIR")]
Force = Annotated[bool, Option("--force", help="Replace what has the same name and another text.")]
Limit = Annotated[int, Option("--limit", "-n", min=1, max=20_000, help="How many.")]
Workspace = Annotated[
    str | None,
    Option("--workspace", "-w", metavar="W", help="A name, id or folder. Default: the one here."),
]
_MORE = "There are more: raise --limit."


@app.command("list")
def list_(
    query: Annotated[str, Argument(metavar="[WORDS]", show_default=False)] = "",
    limit: Limit = 50,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """List the newest memories or the best matches, and any damaged file.

    \b
    Examples:
      hitch memory list
      hitch memory list "flaky tests"
    """
    found = _remote(workspace).get("memories", query=query, limit=limit)
    lines = [f"{each['date']}  {each['id']}  {each['title']}" for each in found["memories"]]
    lines += [f"damaged     {each['id']}  {each['problem']}" for each in found["damaged"]]
    answer(as_json, found, *(lines or ["No memories."]), *[_MORE] * found["hasMore"])


@app.command()
def show(memory_id: Id, workspace: Workspace = None, as_json: Json = False) -> None:
    """Print a memory's file.

    \b
    Example:
      hitch memory show howto/release
    """
    text = _remote(workspace).read(memory_id).decode("utf-8-sig", errors="replace")
    answer(as_json, {"id": memory_id, "text": text}, *text.splitlines())


@app.command()
def edit(memory_id: Id, workspace: Workspace = None, as_json: Json = False) -> None:
    """Open a memory in $VISUAL or $EDITOR. If it cannot be saved, your text is kept.

    \b
    Example:
      hitch memory edit howto/release
    """
    from hitch_cli.memory import editing

    changed = editing.edit(_remote(workspace), memory_id, as_json)
    answer(as_json, {"id": memory_id, "changed": changed}, "Saved." if changed else "No change.")


@app.command()
def delete(memory_id: Id, workspace: Workspace = None, as_json: Json = False) -> None:
    """Delete a memory for good.

    \b
    Example:
      hitch memory delete howto/release
    """
    answer(as_json, _remote(workspace).post("delete", id=memory_id), f"Deleted {memory_id}.")


@app.command()
def export(
    folder: Folder, force: Force = False, workspace: Workspace = None, as_json: Json = False
) -> None:
    """Copy every memory to a folder, as Markdown files.

    One whose name is protected or denied is left out. `hitch undo` takes an export back.

    \b
    Example:
      hitch memory export ~/notes/app
    """
    from hitch_cli.memory import copying

    done = copying.export(_remote(workspace), folder, force)
    answer(as_json, done, _counted(done))


@app.command("import")
def import_(
    folder: Folder, force: Force = False, workspace: Workspace = None, as_json: Json = False
) -> None:
    """Add a folder's .md files as memories. Each folder in it is a drawer.

    \b
    Example:
      hitch memory import ~/notes/app
    """
    from hitch_cli.memory import copying

    done = copying.import_(_remote(workspace), folder, force)
    answer(as_json, done, _counted(done))


@app.command()
def lessons(limit: Limit = 50, workspace: Workspace = None, as_json: Json = False) -> None:
    """List the newest observations, with their evidence, lessons and proposals.

    \b
    Example:
      hitch memory lessons
    """
    found = _remote(workspace).get("lessons", limit=limit)
    lines = [line for each in found["observations"] for line in _observation(each)]
    answer(as_json, found, *(lines or ["No observations."]), *[_MORE] * found["hasMore"])


@app.command()
def prune(
    everything: Annotated[bool, Option("--all", help="Delete the other observations too.")] = False,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Delete the observations that have no proposed or promoted lesson. Memories stay.

    \b
    Example:
      hitch memory prune
    """
    done = _remote(workspace).post("prune", everything=everything)
    answer(as_json, done, f"Observations deleted: {done['pruned']}.")


def _remote(workspace: str | None) -> "Remote":
    from hitch_cli.memory.remote import Remote

    return Remote.of(workspace)


def _counted(done: dict[str, list[Any]]) -> str:
    return ", ".join(f"{len(each)} {outcome}" for outcome, each in done.items()) + "."


def _observation(observation: dict[str, Any]) -> Iterator[str]:
    yield f"{observation['id']}  {observation['outcome']}  {observation['task']}"
    for each in observation["evidence"]:
        mark = "ran in hitch" if each["verified"] else "unverified"
        yield f"  {mark}: " + each.get("claim", f"({each.get('status')}) {each.get('command')}")
    for each in observation["lessons"]:
        yield f"  {each['id']}  {each['status']} for {each['target']}: {each['lesson']}"
