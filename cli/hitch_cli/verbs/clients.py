import json
from typing import Annotated, Any

from typer import Argument, Context, Typer

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json

app = Typer()


@app.callback(invoke_without_command=True)
def clients(context: Context, as_json: Json = False) -> None:
    """List the clients that were paired, or revoke one.

    \b
    Examples:
      hitch clients
      hitch clients revoke hitch-token
    """
    from hitch_cli.stack import Stack

    context.obj = as_json
    if context.invoked_subcommand is None:
        listed = Stack.current().owner().call("GET", "clients")
        lines = [line for client in listed["clients"] for line in _lines(client)]
        answer(as_json, listed, *(lines or ["No client is paired. `hitch pair` gives a code."]))


@app.command()
def revoke(
    context: Context, client_id: Annotated[str, Argument(metavar="ID")], as_json: Json = False
) -> None:
    """End one client's access at once. To come back, it must be added and paired anew.

    \b
    Example:
      hitch clients revoke hitch-token
    """
    from hitch_cli.stack import Stack

    body = json.dumps({"clientId": client_id})
    revoked = Stack.current().owner().call("POST", "clients/revoke", body)
    answer(as_json or context.obj, revoked, f"Revoked {revoked['name']}.")


def _lines(client: dict[str, Any]) -> list[str]:
    from hitch_cli.report import row

    rows = {
        "Name": client["name"],
        "Host": ", ".join(client["hosts"]),
        "Grants": str(client["grants"]),
        "Scopes": " ".join(client["scopes"]),
    }
    return [client["id"], *(row(label, value) for label, value in rows.items() if value)]
