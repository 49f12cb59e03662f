"""The client of the bridge's admin API, and the types of its replies."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from pydantic import ConfigDict

from hitch.bridge.connection_status import LastSeen
from hitch.common.errors import Code, HitchError
from hitch.common.local_http import request_local
from hitch.common.values import Value
from hitch.launcher.protocol import IMAGE_NOT_BUILT
from hitch.policy.settings import Tunnel


class AdminReply(Value):
    # The bridge may add fields, and `--json` passes them on.
    model_config = ConfigDict(extra="allow")


class ServedWorkspace(AdminReply):
    workspace_id: str
    workspace_name: str
    root_path: str
    chatgpt_mode: str | None = None
    fingerprint: str | None = None
    problem: str | None = None


class IsolationCheckReply(AdminReply):
    name: str
    ok: bool
    detail: str = ""


class IsolationReply(AdminReply):
    ok: bool
    kind: str
    view: str | None = None
    checks: tuple[IsolationCheckReply, ...] = ()
    not_enforced: tuple[str, ...] = ()

    @property
    def lacks_image(self) -> bool:
        return IMAGE_NOT_BUILT in self.failures

    @property
    def failures(self) -> str:
        failed = (f"{check.name}: {check.detail}" for check in self.checks if not check.ok)
        return "; ".join(each.removeprefix("sandbox: ") for each in failed)


class AuthCounts(AdminReply):
    clients: int
    grants: int
    pairing_active: bool


class BridgeStatus(AdminReply):
    version: str
    workspaces: tuple[ServedWorkspace, ...]
    isolation: IsolationReply
    auth: AuthCounts
    toolsets: tuple[str, ...] = ()
    drafts: str = "optional"
    paused_since: int | None = None
    waiting_approvals: int = 0


class PairingReply(AdminReply):
    pairing_code: str
    # Milliseconds since the epoch.
    expires_at: int


class ConnectionReply(AdminReply):
    tunnel: Tunnel | None
    tunnel_ready: bool
    public_url: str | None
    last_call: LastSeen | None


@dataclass(frozen=True)
class AdminClient:
    """Calls the admin API on loopback with the owner's token."""

    port: int
    token: str = field(repr=False)

    def status(self) -> BridgeStatus:
        return BridgeStatus.model_validate(self.get("status"))

    def connection_state(self, ask_tunnel: bool) -> ConnectionReply:
        return ConnectionReply.model_validate(self.get("connection", ask_tunnel=ask_tunnel))

    def pairing(self) -> PairingReply:
        return PairingReply.model_validate(self.post("pairing"))

    def revoke(self) -> None:
        self.post("revoke")

    def tool(self, name: str, arguments: Mapping[str, object]) -> Any:
        # No timeout: a command has its own time limit, and may first wait in the queue.
        return self.call("POST", f"tools/{name}", json.dumps(arguments), timeout=None)

    def environment(self, action: str, body: Value | None = None) -> Any:
        # No timeout: copying a large project can take very long.
        text = body.model_dump_json() if body else None
        return self.call("POST", f"environment/{action}", text, timeout=None)

    def get(self, path: str, /, **query: object) -> Any:
        return self.call("GET", f"{path}?{urlencode(query, errors='replace')}" if query else path)

    def post(self, path: str, /, **fields: object) -> Any:
        return self.call("POST", path, json.dumps(fields) if fields else None)

    def call(
        self, method: str, path: str, body: str | None = None, timeout: int | None = 60
    ) -> Any:
        """Returns the JSON reply, or raises the error that the bridge reports."""
        try:
            status, content = request_local(
                self.port, method, f"/owner/{path}", body, seconds=timeout, token=self.token
            )
        except OSError as error:
            raise HitchError(
                Code.NOT_RUNNING,
                "The bridge does not answer.",
                "See `hitch logs`, then run `hitch restart`.",
            ) from error
        if status >= 300:
            raise _error_from_reply(status, content)
        return json.loads(content or b"{}")


def _error_from_reply(status: int, content: bytes) -> HitchError:
    if status == 401:
        message = "The bridge does not accept this instance's owner token."
        return HitchError(Code.STATE_UNREADABLE, message, "Run `hitch restart`.")
    try:
        error = json.loads(content)
        code = Code.__members__.get(error["error"], Code.INTERNAL_ERROR)
        return HitchError(code, error["message"], error["hint"])
    except (ValueError, KeyError, TypeError):
        return HitchError(
            Code.INTERNAL_ERROR, f"The bridge answered {status}.", "See `hitch logs`."
        )
