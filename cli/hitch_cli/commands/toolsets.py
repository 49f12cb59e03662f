"""The owner's commands for two optional toolsets: memory and machine."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from hitch_cli.commands import Json, Workspace
from hitch_cli.common.terminal import answer

if TYPE_CHECKING:
    from hitch_cli.admin.memories import MemoryClient


memory_app = Typer(help="Read, edit and delete what the model remembers.")

Id = Annotated[str, Argument(metavar="ID", help="The memory's id, from `hitch memory list`.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="A folder on this machine.")]
Force = Annotated[
    bool, Option("--force", help="Overwrite what has the same name but a different text.")
]
Limit = Annotated[int, Option("--limit", "-n", min=1, max=20_000, help="How many to list.")]
_MORE = "There are more: raise --limit."

machine_app = Typer(help="List, add and remove the other hitch machines that the model may call.")

Name = Annotated[str, Argument(metavar="NAME", help="Your name for the machine.")]
_CODE = "The code from `hitch pair` on that machine. Default: a prompt, or stdin."
_TOKEN = "A variable that holds a token from `hitch token` there, to use instead of pairing."
_SCOPE = "A scope to ask for. Repeat it, or use commas. Default: all but dispatch.execute."
_WORKSPACE = "Share it with the clients that have this workspace. Repeat it to require several."
_CA = "A PEM file of the only certificate authorities to trust for this machine."


@memory_app.command("list")
def list_memories(
    query: Annotated[
        str, Argument(metavar="[WORDS]", show_default=False, help="Words to search for.")
    ] = "",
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
    found = _memory_client(workspace).get("memories", query=query, limit=limit)
    lines = [f"{each['date']}  {each['id']}  {each['title']}" for each in found["memories"]]
    lines += [f"damaged     {each['id']}  {each['problem']}" for each in found["damaged"]]
    answer(as_json, found, *(lines or ["No memories."]), *[_MORE] * found["hasMore"])


@memory_app.command()
def show(memory_id: Id, workspace: Workspace = None, as_json: Json = False) -> None:
    """Print a memory's file.

    \b
    Example:
      hitch memory show howto/release
    """
    text = _memory_client(workspace).read(memory_id).decode("utf-8-sig", errors="replace")
    answer(as_json, {"id": memory_id, "text": text}, *text.splitlines())


@memory_app.command()
def edit(memory_id: Id, workspace: Workspace = None, as_json: Json = False) -> None:
    """Open a memory in $VISUAL or $EDITOR. If it cannot be saved, your text is kept.

    \b
    Example:
      hitch memory edit howto/release
    """
    from hitch_cli.admin import memories

    changed = memories.edit_memory(_memory_client(workspace), memory_id, as_json)
    answer(as_json, {"id": memory_id, "changed": changed}, "Saved." if changed else "No change.")


@memory_app.command()
def delete(memory_id: Id, workspace: Workspace = None, as_json: Json = False) -> None:
    """Delete a memory for good.

    \b
    Example:
      hitch memory delete howto/release
    """
    answer(as_json, _memory_client(workspace).post("delete", id=memory_id), f"Deleted {memory_id}.")


@memory_app.command()
def export(
    folder: Folder, force: Force = False, workspace: Workspace = None, as_json: Json = False
) -> None:
    """Copy every memory to a folder, as Markdown files.

    A memory whose file name is protected or denied is left out. `hitch undo` takes an export back.

    \b
    Example:
      hitch memory export ~/notes/app
    """
    from hitch_cli.admin import memories

    done = memories.export_memories(_memory_client(workspace), folder, force)
    answer(as_json, done, _count_outcomes(done))


@memory_app.command("import")
def import_(
    folder: Folder, force: Force = False, workspace: Workspace = None, as_json: Json = False
) -> None:
    """Add a folder's .md files as memories.

    Each subfolder becomes a drawer, the first part of a memory's id.

    \b
    Example:
      hitch memory import ~/notes/app
    """
    from hitch_cli.admin import memories

    done = memories.import_memories(_memory_client(workspace), folder, force)
    answer(as_json, done, _count_outcomes(done))


@memory_app.command()
def lessons(limit: Limit = 50, workspace: Workspace = None, as_json: Json = False) -> None:
    """List the newest observations, with their evidence, lessons and proposals.

    \b
    Example:
      hitch memory lessons
    """
    found = _memory_client(workspace).get("lessons", limit=limit)
    lines = [line for each in found["observations"] for line in _observation_lines(each)]
    answer(as_json, found, *(lines or ["No observations."]), *[_MORE] * found["hasMore"])


@memory_app.command()
def prune(
    everything: Annotated[
        bool, Option("--all", help="Delete every observation, also those with a lesson.")
    ] = False,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Delete the observations that have no proposed or promoted lesson. Memories stay.

    \b
    Example:
      hitch memory prune
    """
    done = _memory_client(workspace).post("prune", everything=everything)
    answer(as_json, done, f"Observations deleted: {done['pruned']}.")


def _memory_client(workspace: str | None) -> "MemoryClient":
    from hitch_cli.admin.memories import MemoryClient

    return MemoryClient.of(workspace)


def _count_outcomes(done: dict[str, list[Any]]) -> str:
    return ", ".join(f"{len(each)} {outcome}" for outcome, each in done.items()) + "."


def _observation_lines(observation: dict[str, Any]) -> Iterator[str]:
    yield f"{observation['id']}  {observation['outcome']}  {observation['task']}"
    for each in observation["evidence"]:
        mark = "ran in hitch" if each["verified"] else "unverified"
        yield f"  {mark}: " + each.get("claim", f"({each.get('status')}) {each.get('command')}")
    for each in observation["lessons"]:
        yield f"  {each['id']}  {each['status']} for {each['target']}: {each['lesson']}"


@machine_app.command("list")
def list_machines(as_json: Json = False) -> None:
    """List the machines. None is contacted.

    \b
    Example:
      hitch machine list
    """
    from hitch_cli.admin.machines import MachinesClient

    listed = MachinesClient.current().fetch_all()
    lines = [line for each in listed for line in (each["name"], *_machine_rows(each))]
    none = "No machines. Add one with `hitch machine add NAME URL`."
    answer(as_json, {"machines": listed}, *(lines or [none]))


@machine_app.command()
def add(
    name: Name,
    url: Annotated[
        str, Argument(metavar="URL", help="The address that `hitch pair` prints there.")
    ],
    code: Annotated[str | None, Option("--code", metavar="CODE", help=_CODE)] = None,
    variable: Annotated[str | None, Option("--token-env", metavar="NAME", help=_TOKEN)] = None,
    scope: Annotated[list[str] | None, Option("--scope", metavar="SCOPE", help=_SCOPE)] = None,
    workspaces: Annotated[
        list[str] | None, Option("--workspace", "-w", metavar="NAME", help=_WORKSPACE)
    ] = None,
    ca: Annotated[
        Path | None, Option("--ca", metavar="FILE", exists=True, dir_okay=False, help=_CA)
    ] = None,
    as_json: Json = False,
) -> None:
    """Pair with another hitch, or pair again with one that was added.

    A client that has all of the current workspaces, or those of -w, can then use that machine,
    within its own scopes and this hitch's policy.

    \b
    Examples:
      hitch machine add box https://box.example.com/mcp
      hitch machine add other http://127.0.0.1:48766/mcp --scope workspace.read
      hitch machine add ci https://ci.example.com/mcp --token-env CI_HITCH_TOKEN
    """
    from hitch_cli.admin.machines import MachinesClient, read_ca_file, read_secret

    machines = MachinesClient.current()
    link, trusted = machines.link_to(url), read_ca_file(ca) if ca else None
    given = read_secret(code, variable)
    limits = {"scope": scope or [], "workspaces": workspaces or []}
    added = machines.add(link, name=name, url=url, secret=given, authority=trusted, **limits)
    answer(as_json, added, f"Added {name}.", *_machine_rows(added["machine"]))


@machine_app.command()
def remove(name: Name, as_json: Json = False) -> None:
    """Forget a machine, and give up this hitch's access to it.

    \b
    Example:
      hitch machine remove box
    """
    from hitch_cli.admin.machines import MachinesClient

    removed = MachinesClient.current().remove(name)
    outcome = "Its grant is revoked."
    if not removed["revoked"]:
        outcome = "It could not be told: run `hitch clients revoke ID` there."
    answer(as_json, removed, f"Removed {name}. {outcome}")


def _machine_rows(machine: dict[str, Any]) -> list[str]:
    from hitch_cli.admin.report import rows

    client, needed = machine["clientId"], ", ".join(machine["workspaces"]) or "every workspace"
    values = {
        "Address": machine["url"] + ("  (on this engine)" if machine["via"] else ""),
        "Access": f"paired as {client}" if client else "a token, which cannot be renewed",
        "Scopes": " ".join(machine["scopes"] or ()),
        "Shared with": f"clients that have {needed}",
    }
    return rows(values)
