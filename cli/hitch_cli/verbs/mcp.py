import json
import sys
import threading
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from hitch.scopes import Scope

if TYPE_CHECKING:
    from hitch_cli.relay import Pass


def mcp(
    scope: Annotated[
        list[str] | None,
        Option("--scope", metavar="SCOPE", help="Repeat it, or use commas. Default: every one."),
    ] = None,
) -> None:
    """Serve the same tools on stdio, for a local MCP client.

    Calls go to the running hitch, under the same policy and through the same gate.

    \b
    Examples:
      hitch mcp
      hitch mcp --scope workspace.read,workspace.search
    """
    from hitch_cli.relay import Relay

    names = [name for each in scope or () for name in each.replace(",", " ").split()]
    if scope and not (names and set(names) <= set(Scope)):
        raise BadParameter(f"--scope takes {', '.join(Scope)}.")
    Relay(_Passes(names or list(Scope)), sys.stdout.buffer).run(sys.stdin.buffer)


class _Passes:
    def __init__(self, scopes: list[str]) -> None:
        self._order: dict[str, object] = {"scope": scopes}
        self._lock = threading.Lock()
        self._token = ""

    def __call__(self, was_refused: bool) -> "Pass":
        from hitch_cli.relay import Pass
        from hitch_cli.stack import Stack

        with self._lock:
            # Anew each time: after a stop, a stranger could have taken a remembered port.
            stack = Stack.current()
            port = stack.public_port()
            if was_refused or not self._token or port is None:
                minted = stack.owner().call("POST", "token", json.dumps(self._order))
                self._token = minted["accessToken"]
                # The next token continues this grant, so the client keeps its jobs.
                if grant_id := minted.get("grantId"):
                    self._order["grantId"] = grant_id
            return Pass(port or stack.public_port() or 0, self._token)
