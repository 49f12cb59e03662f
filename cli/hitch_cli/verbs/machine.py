from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json

app = Typer(help="List, add and remove the other hitch machines that the model may call.")

Name = Annotated[str, Argument(metavar="NAME")]
_CODE = "From `hitch pair` on that machine. Without it, you are asked, or stdin is read."
_TOKEN = "The variable that holds a token of its `hitch token`, in place of pairing."
_SCOPE = "Repeat it, or use commas. Without it, every scope but dispatch.execute."
_WORKSPACE = "Share it with the clients that have this workspace. Repeat it to require several."
_CA = "PEM certificates: the only authorities to trust for this machine."


@app.command("list")
def list_(as_json: Json = False) -> None:
    """List the machines. None is contacted.

    \b
    Example:
      hitch machine list
    """
    from hitch_cli.machines import Machines

    listed = Machines.current().listed()
    lines = [line for each in listed for line in (each["name"], *_rows(each))]
    none = "No machines. Add one with `hitch machine add NAME URL`."
    answer(as_json, {"machines": listed}, *(lines or [none]))


@app.command()
def add(
    name: Name,
    url: Annotated[str, Argument(metavar="URL")],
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
    """Pair with another hitch, or pair anew with one that was added.

    A client that has all of the present workspaces, or those of -w, can then use that one,
    within its own scopes and this hitch's policy.

    \b
    Examples:
      hitch machine add box https://box.example.com/mcp
      hitch machine add other http://127.0.0.1:48766/mcp --scope workspace.read
      hitch machine add ci https://ci.example.com/mcp --token-env CI_HITCH_TOKEN
    """
    from hitch_cli.machines import Machines, authority, secret

    machines = Machines.current()
    link, trusted = machines.link_to(url), authority(ca) if ca else None
    given = secret(code, variable)
    limits = {"scope": scope or [], "workspaces": workspaces or []}
    added = machines.add(link, name=name, url=url, secret=given, authority=trusted, **limits)
    answer(as_json, added, f"Added {name}.", *_rows(added["machine"]))


@app.command()
def remove(name: Name, as_json: Json = False) -> None:
    """Forget a machine, and give up this hitch's access to it.

    \b
    Example:
      hitch machine remove box
    """
    from hitch_cli.machines import Machines

    removed = Machines.current().remove(name)
    outcome = "Its grant is revoked."
    if not removed["revoked"]:
        outcome = "It could not be told: run `hitch clients revoke ID` there."
    answer(as_json, removed, f"Removed {name}. {outcome}")


def _rows(machine: dict[str, Any]) -> list[str]:
    from hitch_cli.report import row

    client, needed = machine["clientId"], ", ".join(machine["workspaces"]) or "every workspace"
    rows = {
        "Address": machine["url"] + ("  (on this engine)" if machine["via"] else ""),
        "Access": f"paired as {client}" if client else "a token, which cannot be renewed",
        "Scopes": " ".join(machine["scopes"] or ()),
        "Shared with": f"clients that have {needed}",
    }
    return [row(label, value) for label, value in rows.items() if value]
