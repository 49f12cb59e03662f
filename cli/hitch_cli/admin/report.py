"""Formats the state of a running instance, for `hitch up`, `status` and `restart`."""

from collections.abc import Iterator, Mapping

from hitch.policy import ceiling
from hitch_cli.common.terminal import format_time
from hitch_cli.deploy.admin_api import BridgeStatus, IsolationReply, PairingReply
from hitch_cli.deploy.stack import Stack
from hitch_cli.deploy.tunnels.health import Reachability


def local_address(stack: Stack) -> str:
    """Returns the MCP address on loopback, which works with or without a tunnel."""
    return f"http://127.0.0.1:{stack.public_port()}/mcp"


def status_fields(
    stack: Stack, status: BridgeStatus, reachability: Reachability
) -> dict[str, object]:
    url = local_address(stack)
    admin_url = f"http://127.0.0.1:{stack.admin_client().port}"
    urls = {"mcpUrl": reachability.public_url or url, "localUrl": url, "ownerUrl": admin_url}
    return urls | reachability.model_dump() | status.model_dump(mode="json")


def status_lines(stack: Stack, status: BridgeStatus, reachability: Reachability) -> Iterator[str]:
    if status.paused_since:
        since = format_time(status.paused_since, "%b %d %H:%M")
        yield row("Paused", f"since {since}. Every call is refused until `hitch resume`.")
    yield row("Address", reachability.public_url or local_address(stack))
    if reachability.public_url:
        yield row("Local", local_address(stack))
    yield from connection_lines(reachability)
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
    return f"{isolation.kind}, {passed} checks passed"


def connection_lines(reachability: Reachability) -> Iterator[str]:
    if reachability.tunnel.kind != "none":
        yield row("Tunnel", f"{reachability.tunnel.kind}, {reachability.tunnel.message}")
    yield row("Connection", reachability.connection.message)


def advice_lines(reachability: Reachability) -> Iterator[str]:
    for paragraph in (reachability.tunnel.advice, reachability.connection.advice):
        if paragraph:
            yield from ("", *paragraph)


def pairing_line(pairing: PairingReply) -> str:
    until = format_time(pairing.expires_at, "%H:%M")
    return row("Pairing code", f"{pairing.pairing_code}  (works once, until {until})")


def row(label: str, value: str) -> str:
    return f"  {label:<13} {value}"


def rows(values: Mapping[str, str]) -> list[str]:
    """Formats a row for each value that is not empty."""
    return [row(label, value) for label, value in values.items() if value]
