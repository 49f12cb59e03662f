"""How a running instance is described."""

import time
from collections.abc import Iterator

from hitch_cli.owner import Hidden, Pairing, Status
from hitch_cli.stack import Stack

_HIDDEN_SHOWN = 5


def address(stack: Stack) -> str:
    return f"http://127.0.0.1:{stack.public_port()}/mcp"


def fields(stack: Stack, status: Status) -> dict[str, object]:
    url = address(stack)
    owner = f"http://127.0.0.1:{stack.owner().port}"
    return {"mcpUrl": url, "localUrl": url, "ownerUrl": owner, **status.model_dump(mode="json")}


def lines(stack: Stack, status: Status) -> Iterator[str]:
    yield row("Address", address(stack))
    for workspace in status.workspaces:
        state = workspace.problem or workspace.chatgpt_mode
        yield row("Workspace", f"{workspace.workspace_name}  {workspace.root_path}  ({state})")
    isolation = status.isolation
    passed = f"{sum(check.ok for check in isolation.checks)} of {len(isolation.checks)}"
    yield row("Isolation", f"{isolation.kind}, {isolation.view} view, {passed} checks passed")
    yield row("Grants", str(status.auth.grants))


def pairing_line(pairing: Pairing) -> str:
    until = time.strftime("%H:%M", time.localtime(pairing.expires_at / 1000))
    return row("Pairing code", f"{pairing.pairing_code}  (works once, until {until})")


def hidden_lines(status: Status, hidden: list[Hidden]) -> Iterator[str]:
    names = {workspace.workspace_id: workspace.workspace_name for workspace in status.workspaces}
    affected = [entry for entry in hidden if entry.count]
    for entry in affected:
        shown = entry.tracked[:_HIDDEN_SHOWN]
        more = f" and {entry.count - len(shown)} more" if entry.count > len(shown) else ""
        yield f"Tracked in {names[entry.workspace_id]}, but hidden: {', '.join(shown)}{more}"
    if affected:
        yield "If tests need them, list them under `paths.allow` in a file for `hitch up --policy`."
        yield ""


def row(label: str, value: str) -> str:
    return f"  {label:<13} {value}"
