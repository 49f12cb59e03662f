import json
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Context, Typer

from hitch.errors import Code, HitchError
from hitch_cli.terminal import answer
from hitch_cli.verbs import Json

app = Typer()

Client = Annotated[str, Argument(metavar="CLIENT", help="A grant's id, or a client's id or name.")]
Workspace = Annotated[str, Argument(metavar="WORKSPACE", help="A name, id or folder.")]


@app.callback(invoke_without_command=True)
def clients(context: Context, as_json: Json = False) -> None:
    """List the paired clients' grants, share a workspace with one, or revoke one.

    \b
    Examples:
      hitch clients
      hitch clients grant ChatGPT web
      hitch clients revoke hitch-token
    """
    from hitch_cli.stack import Stack

    context.obj = as_json
    if context.invoked_subcommand is None:
        listed = Stack.current().owner().call("GET", "clients")
        lines = [] if as_json else list(_lines(listed))
        answer(as_json, listed, *(lines or ["No client is paired. `hitch pair` gives a code."]))


@app.command()
def grant(context: Context, client: Client, workspace: Workspace, as_json: Json = False) -> None:
    """Share a workspace with a paired client.

    \b
    Example:
      hitch clients grant ChatGPT web
    """
    changed = _change("grant", client, workspace)
    line = f"Shared {changed['workspaceName']} with {_names(changed)}."
    answer(as_json or context.obj, changed, line)


@app.command()
def deny(context: Context, client: Client, workspace: Workspace, as_json: Json = False) -> None:
    """Stop sharing a workspace with a client, and stop its work there.

    \b
    Example:
      hitch clients deny ChatGPT web
    """
    changed = _change("deny", client, workspace)
    line = f"{changed['workspaceName']} is no longer shared with {_names(changed)}."
    answer(as_json or context.obj, changed, line)


@app.command()
def revoke(
    context: Context, client_id: Annotated[str, Argument(metavar="ID")], as_json: Json = False
) -> None:
    """End one grant at once, or all of a client's, and stop their jobs.

    A grant's id ends that grant alone. A client that has none left is forgotten, and must be
    added and paired anew.

    \b
    Example:
      hitch clients revoke hitch-token
    """
    from hitch_cli.stack import Stack

    body = json.dumps({"clientId": client_id})
    revoked = Stack.current().owner().call("POST", "clients/revoke", body)
    answer(as_json or context.obj, revoked, f"Revoked {revoked['name']}.")


def _change(action: str, client: str, workspace: str) -> Any:
    from hitch_cli import registry, sharing
    from hitch_cli.stack import Stack

    stack = Stack.current()
    owner = stack.owner()
    workspace_id = registry.named(workspace, registry.entries(stack.instance)).workspace_id
    return sharing.change(owner, action, client, workspace_id)


def _names(changed: dict[str, Any]) -> str:
    return ", ".join(f"{each['clientName']} ({each['grantId']})" for each in changed["grants"])


def _lines(listed: dict[str, Any]) -> Iterator[str]:
    """Yields a block for each live grant, and one for each client that has none."""
    from hitch_cli.report import row
    from hitch_cli.sharing import local_time

    if "grants" not in listed:
        raise HitchError(
            Code.NOT_AVAILABLE, "The running hitch is an older one.", "Run `hitch up`."
        )
    for each in listed["grants"]:
        names = ", ".join(workspace["workspaceName"] for workspace in each["workspaces"])
        rows = {
            "Name": each["clientName"],
            "Client": each["clientId"],
            "Host": ", ".join(each["hosts"]),
            "Paired": local_time(each["createdAt"]),
            "Last call": local_time(each["lastCallAt"]) if each["lastCallAt"] else "none yet",
            "Workspaces": "all" if each["coversAll"] else names or "none",
            "Scopes": " ".join(each["scopes"]),
        }
        yield each["grantId"]
        yield from (row(label, value) for label, value in rows.items() if value)
    for each in listed["clients"]:
        if not each["grants"]:
            yield from (each["id"], row("Name", each["name"]), row("Grants", "none is live"))
