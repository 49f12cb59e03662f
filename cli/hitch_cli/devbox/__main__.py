"""`docker compose exec bridge hitch COMMAND`: the owner's commands that need no engine."""

import argparse
import json
import sys
import time
from functools import partial
from typing import Any
from urllib.parse import urlencode

from hitch.audit.chain import parse_head, verify_chain
from hitch.audit.store import AuditQuery
from hitch.bridge.oauth.owner_tokens import DEFAULT_TTL
from hitch.common.errors import Code, HitchError
from hitch.policy.schema import Toolset
from hitch.policy.settings import ADMIN_PORT
from hitch_cli.admin import audit_log
from hitch_cli.admin.approvals import ApprovalClient
from hitch_cli.common.terminal import failure_fields
from hitch_cli.deploy.admin_api import AdminClient
from hitch_cli.devbox.settings import DevboxVariables
from hitch_cli.devbox.start import BRIDGE_INSTANCE

_START_SECONDS = 120


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="hitch", description="Each command prints JSON.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("pair", help="make a pairing code, and cancel the last one")
    commands.add_parser("status", help="show the address, the isolation and the grants")
    token = commands.add_parser("token", help="make a short-lived access token")
    token.add_argument("--scope", action="append", default=[])
    token.add_argument("--ttl", default=DEFAULT_TTL)
    token.add_argument("--public", action="store_true", help="for the public address")
    clients = commands.add_parser("clients", help="list the grants, or change what one covers")
    actions = clients.add_subparsers(dest="action")
    for action, summary in {"grant": "share a workspace", "deny": "stop sharing one"}.items():
        change = actions.add_parser(action, help=summary)
        change.add_argument("client", help="a grant's id, or a client's id or name")
        change.add_argument("workspace", help="a name, id or folder")
    commands.add_parser("revoke", help="end one grant or client, or all").add_argument(
        "id", nargs="?"
    )
    commands.add_parser("pause", help="refuse every client's calls, and keep the grants")
    commands.add_parser("resume", help="take calls again")
    commands.add_parser("changes", help="list changes, or show one").add_argument("id", nargs="?")
    commands.add_parser("undo", help="take back a change, or the last").add_argument(
        "id", nargs="?"
    )
    audit = commands.add_parser("audit", help="list the audit log's last records, or verify it")
    audit.add_argument("action", nargs="?", choices=["verify"])
    audit.add_argument("--head", metavar="SEQ:HASH", help="for verify: one that you saved")
    audit.add_argument("-n", type=int, default=50, help="how many to list")
    commands.add_parser("approvals", help="list what waits, or show one").add_argument(
        "id", nargs="?"
    )
    approve = commands.add_parser("approve", help="approve a change or a call")
    approve.add_argument("id")
    approve.add_argument("digest", help="as `hitch approvals ID` shows it")
    reject = commands.add_parser("reject", help="refuse a request")
    reject.add_argument("id")
    reject.add_argument("--reason")
    memory = commands.add_parser("memory", help="list or search memories, or show or delete one")
    memory.add_argument("action", choices=["list", "show", "delete"])
    memory.add_argument("subject", nargs="?", default="", metavar="WORDS|ID")
    return parser.parse_args()


def _wait_for_bridge() -> AdminClient:
    """Waits for the bridge: `docker compose up -d` returns while it still checks the isolation."""
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        try:
            (admin := AdminClient(ADMIN_PORT, BRIDGE_INSTANCE.token())).status()
            return admin
        except HitchError:
            time.sleep(0.1)
    hint = "See `docker compose logs bridge`."
    raise HitchError(Code.NOT_RUNNING, "The bridge does not answer.", hint)


def _require_isolation(admin: AdminClient) -> None:
    if not (isolation := admin.status().isolation).ok:
        raise HitchError(
            Code.ISOLATION_FAILED,
            f"Commands cannot be isolated on this engine. {isolation.failures}",
            "See `docker compose logs launcher`, and check HITCH_ENGINE_GID in .env.",
        )


def _audit(admin: AdminClient, arguments: argparse.Namespace) -> Any:
    pages = partial(audit_log.fetch_page, admin)
    if not arguments.action:
        return {"records": audit_log.read_latest(pages, AuditQuery(), max(arguments.n, 1))[0]}
    saved = None if arguments.head is None else parse_head(arguments.head)
    found = verify_chain(audit_log.read_forward(pages, AuditQuery()), saved)
    return {"count": found.count, "first": found.first, "head": str(found.head)}


def _approvals(admin: AdminClient, arguments: argparse.Namespace) -> Any:
    request = ApprovalClient(admin, arguments.id)
    match arguments.command:
        case "approve":
            return request.approve(arguments.digest)
        case "reject":
            return request.reject(arguments.reason)
    return request.fetch() if arguments.id else admin.get("approvals")


def _memory(admin: AdminClient, arguments: argparse.Namespace) -> Any:
    if Toolset.MEMORY not in admin.status().toolsets:
        hint = "Add `toolsets: [memory]` to the policy file."
        raise HitchError(Code.NOT_AVAILABLE, "The memory toolset is off.", hint)
    if arguments.action == "list":
        return admin.get("memory/memories", query=arguments.subject)
    method, route = ("GET", "memory") if arguments.action == "show" else ("POST", "delete")
    return admin.call(method, f"memory/{route}?{urlencode({'id': arguments.subject})}")


def _run(arguments: argparse.Namespace) -> Any:
    admin, variables = _wait_for_bridge(), DevboxVariables.from_environment()
    local = variables.local
    addresses = {"mcpUrl": (variables.public or local).resource, "localUrl": local.resource}
    match arguments.command:
        case "pair":
            _require_isolation(admin)
            return addresses | admin.pairing().model_dump()
        case "status":
            connection = admin.connection_state(ask_tunnel=variables.has_tunnel).model_dump()
            return addresses | admin.status().model_dump() | connection
        case "token":
            return admin.post(
                "token", scope=arguments.scope, ttl=arguments.ttl, public=arguments.public
            )
        case "clients" if arguments.action:
            return admin.post(
                f"clients/{arguments.action}",
                client=arguments.client,
                workspace=arguments.workspace,
            )
        case "revoke" if arguments.id is not None:
            return admin.post("clients/revoke", clientId=arguments.id)
        case "revoke" | "pause" | "resume":
            return admin.post(arguments.command)
        case "changes" if arguments.id:
            return admin.get("change", change_id=arguments.id)
        case "undo":
            return admin.post("undo", changeId=arguments.id)
        case "approvals" | "approve" | "reject":
            return _approvals(admin, arguments)
        case "audit":
            return _audit(admin, arguments)
        case "memory":
            return _memory(admin, arguments)
    # What is left lists the clients or the changes.
    return admin.get(arguments.command)


def main() -> int:
    try:
        answer = {"ok": True, **_run(_parse_arguments())}
    except HitchError as error:
        answer = failure_fields(error)
    # ASCII only, so that no file's name or text can drive the terminal.
    print(json.dumps(answer, indent=2))
    return 0 if answer["ok"] else 1


sys.exit(main())
