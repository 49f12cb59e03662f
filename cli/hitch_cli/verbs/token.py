import json
from typing import Annotated

from typer import Option

from hitch.scopes import Scope
from hitch_cli.terminal import answer
from hitch_cli.verbs import Json

_SCOPE = f"Repeat it, or use commas. Without it, the token only reads. From: {', '.join(Scope)}."


def token(
    scope: Annotated[list[str] | None, Option("--scope", metavar="SCOPE", help=_SCOPE)] = None,
    ttl: Annotated[
        str, Option("--ttl", metavar="TIME", help="Such as 90s, 15m or 2h; 24h at most.")
    ] = "1h",
    public: Annotated[
        bool, Option("--public", help="For the public address, instead of the loopback one.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Print a short-lived access token, with no browser.

    It works at one address, cannot be refreshed, and ends with `hitch off`.

    \b
    Examples:
      TOKEN=$(hitch token)
      hitch token --scope workspace.read,exec.run --ttl 15m --json
    """
    from hitch_cli.stack import Stack

    order = json.dumps({"scope": scope or [], "ttl": ttl, "public": public})
    minted = Stack.current().owner().call("POST", "token", order)
    answer(as_json, minted, minted["accessToken"])
