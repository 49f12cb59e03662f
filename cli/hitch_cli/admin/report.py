"""How a running instance is described."""

import time
from collections.abc import Iterator

from hitch.policy import ceiling
from hitch_cli.deploy.admin_api import BridgeStatus, IsolationReply, PairingReply
from hitch_cli.deploy.stack import Stack
from hitch_cli.deploy.tunnels.health import Reachability


def local_address(stack: Stack) -> str:
    """On loopback, where it works whatever becomes of the tunnel."""
    return f"http://127.0.0.1:{stack.public_port()}/mcp"


def status_fields(stack: Stack, status: BridgeStatus, standing: Reachability) -> dict[str, object]:
    url = local_address(stack)
    owner = f"http://127.0.0.1:{stack.admin_client().port}"
    urls = {"mcpUrl": standing.public_url or url, "localUrl": url, "ownerUrl": owner}
    return urls | standing.model_dump() | status.model_dump(mode="json")


def status_lines(stack: Stack, status: BridgeStatus, standing: Reachability) -> Iterator[str]:
    if status.paused_since:
        since = time.strftime("%b %d %H:%M", time.localtime(status.paused_since / 1000))
        yield row("Paused", f"since {since}. Every call is refused until `hitch resume`.")
    yield row("Address", standing.public_url or local_address(stack))
    if standing.public_url:
        yield row("Local", local_address(stack))
    yield from connection_lines(standing)
    for workspace in status.workspaces:
        state = workspace.problem or workspace.chatgpt_mode
        yield row("Workspace", f"{workspace.workspace_name}  {workspace.root_path}  ({state})")
    if policy := stack.instance.config().policy:
        yield row("Policy", policy)
    for file in ceiling.ceiling_files(stack.instance.config().team_policy):
        yield row("Team policy", str(file))
    if status.toolsets:
        yield row("Toolsets", ", ".join(status.toolsets))
    yield row("Isolation", _describe_isolation(status.isolation))
    if gaps := status.isolation.not_enforced:
        yield row("Not enforced", ", ".join(gaps))
    yield row("Grants", str(status.auth.grants))
    if status.waiting_approvals:
        yield row("Approvals", f"{status.waiting_approvals} waiting: see `hitch approvals`")


def previews_line(stack: Stack, count: int | None) -> str:
    why = "until `hitch up` can build their image" if stack.has_engine else "with no engine"
    return row("Previews", f"off {why}" if count is None else f"{count} open")


def _describe_isolation(isolation: IsolationReply) -> str:
    if isolation.kind == "none":
        return "none, so commands are off"
    passed = f"{sum(check.ok for check in isolation.checks)} of {len(isolation.checks)}"
    return f"{isolation.kind}, {isolation.view} view, {passed} checks passed"


def connection_lines(standing: Reachability) -> Iterator[str]:
    if standing.tunnel.kind != "none":
        yield row("Tunnel", f"{standing.tunnel.kind}, {standing.tunnel.message}")
    yield row("Connection", standing.connection.message)


def advice_lines(standing: Reachability) -> Iterator[str]:
    for paragraph in (standing.tunnel.advice, standing.connection.advice):
        if paragraph:
            yield from ("", *paragraph)


def pairing_line(pairing: PairingReply) -> str:
    until = time.strftime("%H:%M", time.localtime(pairing.expires_at / 1000))
    return row("Pairing code", f"{pairing.pairing_code}  (works once, until {until})")


def row(label: str, value: str) -> str:
    return f"  {label:<13} {value}"
