"""`docker compose exec bridge hitch VERB`: the owner's verbs that need no engine."""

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
from hitch_cli.admin import audit_log, workspaces
from hitch_cli.admin.approvals import ApprovalClient
from hitch_cli.deploy.admin_api import AdminClient
from hitch_cli.devbox.settings import DevboxVariables
from hitch_cli.devbox.start import BRIDGE_INSTANCE

_START_SECONDS = 120


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="hitch", description="Each verb prints JSON.")
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("pair", help="make a pairing code, and cancel the last one")
    verbs.add_parser("status", help="show the address, the isolation and the grants")
    token = verbs.add_parser("token", help="make a short-lived access token")
    token.add_argument("--scope", action="append", default=[])
    token.add_argument("--ttl", default=DEFAULT_TTL)
    token.add_argument("--public", action="store_true", help="for the public address")
    clients = verbs.add_parser("clients", help="list the grants, or change what one covers")
    actions = clients.add_subparsers(dest="action")
    for action, does in {"grant": "share a workspace", "deny": "stop sharing one"}.items():
        change = actions.add_parser(action, help=does)
        change.add_argument("client", help="a grant's id, or a client's id or name")
        change.add_argument("workspace", help="a name, id or folder")
    verbs.add_parser("revoke", help="end one grant or client, or all").add_argument("id", nargs="?")
    verbs.add_parser("pause", help="refuse every client's calls, and keep the grants")
    verbs.add_parser("resume", help="take calls again")
    verbs.add_parser("changes", help="list changes, or show one").add_argument("id", nargs="?")
    verbs.add_parser("undo", help="take back a change, or the last").add_argument("id", nargs="?")
    audit = verbs.add_parser("audit", help="list the audit trail's last records, or verify it")
    audit.add_argument("action", nargs="?", choices=["verify"])
    audit.add_argument("--head", metavar="SEQ:HASH", help="for verify: one that you saved")
    audit.add_argument("-n", type=int, default=50, help="how many to list")
    verbs.add_parser("approvals", help="list what waits, or show one").add_argument("id", nargs="?")
    approve = verbs.add_parser("approve", help="approve a change or a call")
    approve.add_argument("id")
    approve.add_argument("digest", help="as `hitch approvals ID` shows it")
    reject = verbs.add_parser("reject", help="refuse a request")
    reject.add_argument("id")
    reject.add_argument("--reason")
    memory = verbs.add_parser("memory", help="list or search memories, or show or delete one")
    memory.add_argument("action", choices=["list", "show", "delete"])
    memory.add_argument("subject", nargs="?", default="", metavar="WORDS|ID")
    return parser.parse_args()


def _wait_for_bridge() -> AdminClient:
    """`docker compose up -d` returns while the bridge is still proving the isolation."""
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        try:
            (owner := AdminClient(ADMIN_PORT, BRIDGE_INSTANCE.token())).status()
            return owner
        except HitchError:
            time.sleep(0.1)
    hint = "See `docker compose logs bridge`."
    raise HitchError(Code.NOT_RUNNING, "The bridge does not answer.", hint)


def _require_isolation(owner: AdminClient) -> None:
    if not (isolation := owner.status().isolation).ok:
        failed = "; ".join(f"{c.name}: {c.detail}" for c in isolation.checks if not c.ok)
        raise HitchError(
            Code.ISOLATION_FAILED,
            f"Commands cannot be isolated on this engine. {failed}",
            "See `docker compose logs launcher`, and check HITCH_ENGINE_GID in .env.",
        )


def _audit(owner: AdminClient, asked: argparse.Namespace) -> Any:
    pages = partial(audit_log.fetch_page, owner)
    if not asked.action:
        return {"records": audit_log.read_latest(pages, AuditQuery(), max(asked.n, 1))[0]}
    saved = None if asked.head is None else parse_head(asked.head)
    found = verify_chain(audit_log.read_forward(pages, AuditQuery()), saved)
    return {"count": found.count, "first": found.first, "head": str(found.head)}


def _approvals(owner: AdminClient, asked: argparse.Namespace) -> Any:
    request = ApprovalClient(owner, asked.id)
    match asked.verb:
        case "approve":
            return request.approve(asked.digest)
        case "reject":
            return request.reject(asked.reason)
    return request.shown() if asked.id else owner.call("GET", "approvals")


def _clients(owner: AdminClient, asked: argparse.Namespace) -> Any:
    if asked.action:
        return workspaces.change_sharing(owner, asked.action, asked.client, asked.workspace)
    return owner.call("GET", "clients")


def _memory(owner: AdminClient, asked: argparse.Namespace) -> Any:
    if Toolset.MEMORY not in owner.status().toolsets:
        hint = "Add `toolsets: [memory]` to the policy file."
        raise HitchError(Code.NOT_AVAILABLE, "The memory toolset is off.", hint)
    if asked.action == "list":
        return owner.call("GET", f"memory/memories?{urlencode({'query': asked.subject})}")
    method, route = ("GET", "memory") if asked.action == "show" else ("POST", "delete")
    return owner.call(method, f"memory/{route}?{urlencode({'id': asked.subject})}")


def _run(asked: argparse.Namespace) -> Any:
    owner, variables = _wait_for_bridge(), DevboxVariables.from_environment()
    local = variables.local
    addresses = {"mcpUrl": (variables.public or local).resource, "localUrl": local.resource}
    match asked.verb:
        case "pair":
            _require_isolation(owner)
            return addresses | owner.pairing().model_dump()
        case "status":
            way_in = owner.connection_state(ask_tunnel=variables.has_tunnel).model_dump()
            return addresses | owner.status().model_dump() | way_in
        case "token":
            order = {"scope": asked.scope, "ttl": asked.ttl, "public": asked.public}
            return owner.call("POST", "token", json.dumps(order))
        case "clients":
            return _clients(owner, asked)
        case "revoke" if asked.id is not None:
            return owner.call("POST", "clients/revoke", json.dumps({"clientId": asked.id}))
        case "pause" | "resume":
            return owner.call("POST", asked.verb)
        case "changes":
            one = f"change?{urlencode({'change_id': asked.id})}"
            return owner.call("GET", one if asked.id else "changes")
        case "audit":
            return _audit(owner, asked)
        case "approvals" | "approve" | "reject":
            return _approvals(owner, asked)
        case "memory":
            return _memory(owner, asked)
        case "undo":
            return owner.call("POST", "undo", json.dumps({"changeId": asked.id}))
    owner.revoke()
    return {}


def main() -> int:
    try:
        answer = {"ok": True, **_run(_parse_arguments())}
    except HitchError as error:
        failure = {"code": error.code, "message": error.message, "hint": error.hint}
        answer = {"ok": False, "error": failure}
    # ASCII only, so that no file's name or text can drive the terminal.
    print(json.dumps(answer, indent=2))
    return 0 if answer["ok"] else 1


sys.exit(main())
