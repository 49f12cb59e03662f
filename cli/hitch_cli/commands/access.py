"""MERGED: write one docstring for this file."""

import json
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Context, Option, Typer

from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch_cli.commands import Json
from hitch_cli.common.terminal import answer, note


def pair(as_json: Json = False) -> None:
    """Print a new pairing code.

    \b
    Examples:
      hitch pair
      hitch pair --json | jq -r .pairingCode
    """
    from hitch_cli.admin import report
    from hitch_cli.deploy.stack import Stack
    from hitch_cli.deploy.tunnels.health import check_reachability

    stack = Stack.current()
    pairing, local = stack.admin_client().pairing(), report.local_address(stack)
    address = check_reachability(stack).public_url or local
    fields = pairing.model_dump() | {"mcpUrl": address, "localUrl": local}
    answer(as_json, fields, report.row("Address", address), report.pairing_line(pairing))


clients_app = Typer()

Client = Annotated[str, Argument(metavar="CLIENT", help="A grant's id, or a client's id or name.")]
SharedWorkspace = Annotated[str, Argument(metavar="WORKSPACE", help="A name, id or folder.")]


@clients_app.callback(invoke_without_command=True)
def clients(context: Context, as_json: Json = False) -> None:
    """List the paired clients' grants, share a workspace with one, or revoke one.

    \b
    Examples:
      hitch clients
      hitch clients grant ChatGPT web
      hitch clients revoke hitch-token
    """
    from hitch_cli.deploy.stack import Stack

    context.obj = as_json
    if context.invoked_subcommand is None:
        listed = Stack.current().admin_client().call("GET", "clients")
        lines = [] if as_json else list(_grant_lines(listed))
        answer(as_json, listed, *(lines or ["No client is paired. `hitch pair` gives a code."]))


@clients_app.command()
def grant(
    context: Context, client: Client, workspace: SharedWorkspace, as_json: Json = False
) -> None:
    """Share a workspace with a paired client.

    \b
    Example:
      hitch clients grant ChatGPT web
    """
    changed = _change("grant", client, workspace)
    line = f"Shared {changed['workspaceName']} with {_names(changed)}."
    answer(as_json or context.obj, changed, line)


@clients_app.command()
def deny(
    context: Context, client: Client, workspace: SharedWorkspace, as_json: Json = False
) -> None:
    """Stop sharing a workspace with a client, and stop its work there.

    \b
    Example:
      hitch clients deny ChatGPT web
    """
    changed = _change("deny", client, workspace)
    line = f"{changed['workspaceName']} is no longer shared with {_names(changed)}."
    answer(as_json or context.obj, changed, line)


@clients_app.command()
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
    from hitch_cli.deploy.stack import Stack

    body = json.dumps({"clientId": client_id})
    revoked = Stack.current().admin_client().call("POST", "clients/revoke", body)
    answer(as_json or context.obj, revoked, f"Revoked {revoked['name']}.")


def _change(action: str, client: str, workspace: str) -> Any:
    from hitch_cli.admin import workspaces
    from hitch_cli.deploy.stack import Stack

    stack = Stack.current()
    owner = stack.admin_client()
    workspace_id = workspaces.find_workspace(
        workspace, workspaces.list_workspaces(stack.instance)
    ).workspace_id
    return workspaces.change_sharing(owner, action, client, workspace_id)


def _names(changed: dict[str, Any]) -> str:
    return ", ".join(f"{each['clientName']} ({each['grantId']})" for each in changed["grants"])


def _grant_lines(listed: dict[str, Any]) -> Iterator[str]:
    """Yields a block for each live grant, and one for each client that has none."""
    from hitch_cli.admin.report import row
    from hitch_cli.admin.workspaces import local_time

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
    from hitch_cli.deploy.stack import Stack

    order = json.dumps({"scope": scope or [], "ttl": ttl, "public": public})
    minted = Stack.current().admin_client().call("POST", "token", order)
    answer(as_json, minted, minted["accessToken"])


def pause(as_json: Json = False) -> None:
    """Refuse every client's calls until `hitch resume`, also after a restart. Grants stay.

    \b
    Example:
      hitch pause
    """
    from hitch_cli.deploy.stack import Stack

    paused = Stack.current().admin_client().call("POST", "pause")
    lines = ["Access is paused. `hitch resume` opens it again."]
    if count := paused["runningJobs"]:
        lines.append(f"Jobs still running: {count}. You can stop them in `hitch console`.")
    answer(as_json, paused, *lines)


def resume(as_json: Json = False) -> None:
    """Take clients' calls again after `hitch pause`.

    \b
    Example:
      hitch resume
    """
    from hitch_cli.deploy.stack import Stack

    answer(as_json, Stack.current().admin_client().call("POST", "resume"), "Access is open.")


def console(
    opens: Annotated[bool, Option("--open/--no-open", help="Open it in your browser.")] = True,
    as_json: Json = False,
) -> None:
    """Open the page that shows what the model does, with approvals, undo and a pause switch.

    \b
    Examples:
      hitch console
      hitch console --no-open
    """
    from hitch_cli.agents.browser.sign_in import open_on_desktop
    from hitch_cli.deploy.stack import Stack

    owner = Stack.current().admin_client()
    issued = owner.call("POST", "console")
    # A browser sends no fragment, so the ticket is in no request line.
    url = f"http://127.0.0.1:{owner.port}/console/#ticket={issued['ticket']}"
    answer(as_json, {"url": url, "seconds": issued["seconds"]}, url)
    if not as_json:
        note(f"The link works once, within {issued['seconds'] // 60} minutes.")
        if opens:
            open_on_desktop(url)


if TYPE_CHECKING:
    from hitch_cli.admin.mcp_relay import RelayTarget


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
    from hitch_cli.admin.mcp_relay import McpRelay

    names = [name for each in scope or () for name in each.replace(",", " ").split()]
    if scope and not (names and set(names) <= set(Scope)):
        raise BadParameter(f"--scope takes {', '.join(Scope)}.")
    McpRelay(_RelayTargets(names or list(Scope)), sys.stdout.buffer).run(sys.stdin.buffer)


class _RelayTargets:
    def __init__(self, scopes: list[str]) -> None:
        self._order: dict[str, object] = {"scope": scopes}
        self._lock = threading.Lock()
        self._token = ""

    def __call__(self, was_refused: bool) -> "RelayTarget":
        from hitch_cli.admin.mcp_relay import RelayTarget
        from hitch_cli.deploy.stack import Stack

        with self._lock:
            # Anew each time: after a stop, a stranger could have taken a remembered port.
            stack = Stack.current()
            port = stack.public_port()
            if was_refused or not self._token or port is None:
                minted = stack.admin_client().call("POST", "token", json.dumps(self._order))
                self._token = minted["accessToken"]
                # The next token continues this grant, so the client keeps its jobs.
                if grant_id := minted.get("grantId"):
                    self._order["grantId"] = grant_id
            return RelayTarget(port or stack.public_port() or 0, self._token)
