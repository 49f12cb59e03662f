"""Formats the state of an instance, for `hitch up`, `status` and `restart`.

The lines are made from the fields of `--json`, so `hitch status` needs no slow import.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from hitch_cli.common.terminal import format_time

if TYPE_CHECKING:
    from hitch_cli.deploy.admin_api import BridgeStatus, PairingReply
    from hitch_cli.deploy.stack import Stack
    from hitch_cli.deploy.tunnels.health import Reachability

_Fields = Mapping[str, Any]


def local_address(stack: "Stack") -> str:
    """Returns the MCP address on loopback, which works with or without a tunnel."""
    return f"http://127.0.0.1:{stack.public_port()}/mcp"


def status_fields(
    stack: "Stack", status: "BridgeStatus", reachability: "Reachability"
) -> dict[str, object]:
    from hitch.policy.ceiling import ceiling_files

    url, config = local_address(stack), stack.instance.config()
    return {
        "mcpUrl": reachability.public_url or url,
        "localUrl": url,
        "ownerUrl": f"http://127.0.0.1:{stack.admin_client().port}",
        "policy": config.policy,
        "teamPolicies": list(map(str, ceiling_files(config.team_policy))),
        **reachability.model_dump(),
        **status.model_dump(mode="json"),
    }


def full_status_lines(fields: _Fields, *more: str) -> Iterator[str]:
    """Yields all that `hitch status` prints when the bridge answers."""
    yield "hitch is running." if fields["running"] else "hitch cannot run commands. Run `hitch up`."
    yield from ("", *status_lines(fields), *service_lines(fields), *more)
    if fields["newerInstalled"]:
        yield row("Version", "another is installed. `hitch up` starts it.")
    if "previews" in fields:
        count = fields["previews"]
        reasons = {"container": "until `hitch up` can build their image", "kubernetes": "in pods"}
        why = reasons.get(fields["isolation"]["kind"], "with no engine")
        yield row("Previews", f"off {why}" if count is None else f"{count} open")
    yield from advice_lines(fields)


def status_lines(fields: _Fields) -> Iterator[str]:
    if fields["pausedSince"]:
        since = format_time(fields["pausedSince"], "%b %d %H:%M")
        yield row("Paused", f"since {since}. Every call is refused until `hitch resume`.")
    yield row("Address", fields["mcpUrl"])
    if fields["publicUrl"]:
        yield row("Local", fields["localUrl"])
    yield from connection_lines(fields)
    for each in fields["workspaces"]:
        state = each["problem"] or each["chatgptMode"]
        yield row("Workspace", f"{each['workspaceName']}  {each['rootPath']}  ({state})")
    if fields["policy"]:
        yield row("Policy", fields["policy"])
    for file in fields["teamPolicies"]:
        yield row("Team policy", file)
    if fields.get("drafts") == "required":
        yield row("Drafts", "required: no client writes to your folders. See `hitch drafts`.")
    if fields["toolsets"]:
        yield row("Toolsets", ", ".join(fields["toolsets"]))
    yield row("Isolation", _describe_isolation(fields["isolation"]))
    if gaps := fields["isolation"]["notEnforced"]:
        yield row("Not enforced", ", ".join(gaps))
    yield row("Grants", str(fields["auth"]["grants"]))
    if waiting := fields["waitingApprovals"]:
        yield row("Approvals", f"{waiting} waiting: see `hitch approvals`")


def service_lines(fields: _Fields) -> Iterator[str]:
    for each in fields["containers"]:
        # A bridge that answers has more to say about the tunnel.
        if each["role"] != "tunnel" or "tunnel" not in fields:
            yield row(each["role"].capitalize(), f"{each['state']}  {each['id'][:12]}")
    if "dispatcher" in fields:
        yield row("Dispatcher", fields["dispatcher"])


def _describe_isolation(isolation: _Fields) -> str:
    if isolation["kind"] == "none":
        return "none, so commands are off"
    checks = isolation["checks"]
    if failed := [check["detail"] for check in checks if not check["ok"]]:
        return f"commands are off. {failed[0]}"
    return f"{isolation['kind']}, {len(checks)} of {len(checks)} checks passed"


def connection_lines(fields: _Fields) -> Iterator[str]:
    if fields["tunnel"]["kind"] != "none":
        yield row("Tunnel", "{kind}, {message}".format_map(fields["tunnel"]))
    yield row("Connection", fields["connection"]["message"])


def advice_lines(fields: _Fields) -> Iterator[str]:
    for paragraph in (fields["tunnel"]["advice"], fields["connection"]["advice"]):
        if paragraph:
            yield from ("", *paragraph)


def pairing_line(pairing: "PairingReply") -> str:
    until = format_time(pairing.expires_at, "%H:%M")
    return row("Pairing code", f"{pairing.pairing_code}  (works once, until {until})")


def row(label: str, value: str) -> str:
    return f"  {label:<13} {value}"


def rows(values: Mapping[str, str]) -> list[str]:
    """Formats a row for each value that is not empty."""
    return [row(label, value) for label, value in values.items() if value]
