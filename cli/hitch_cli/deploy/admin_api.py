"""Calls to the bridge's owner listener, and the shapes of its answers."""

import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from typing import Any

from pydantic import ConfigDict

from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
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
    paused_since: int | None = None
    waiting_approvals: int = 0


class PairingReply(AdminReply):
    pairing_code: str
    # Milliseconds since the epoch.
    expires_at: int


class LastCallReply(AdminReply):
    url: str
    client_name: str
    # Milliseconds since the epoch.
    at: int
    # Its grant has ended since.
    lapsed: bool


class ConnectionReply(AdminReply):
    tunnel: Tunnel | None
    tunnel_ready: bool
    public_url: str | None
    last_call: LastCallReply | None


@dataclass(frozen=True)
class AdminClient:
    port: int
    token: str = field(repr=False)

    def status(self) -> BridgeStatus:
        return BridgeStatus.model_validate(self.call("GET", "status"))

    def connection_state(self, ask_tunnel: bool) -> ConnectionReply:
        return ConnectionReply.model_validate(
            self.call("GET", f"connection?ask_tunnel={ask_tunnel}")
        )

    def pairing(self) -> PairingReply:
        return PairingReply.model_validate(self.call("POST", "pairing"))

    def revoke(self) -> None:
        self.call("POST", "revoke")

    def tool(self, name: str, arguments: Mapping[str, object]) -> Any:
        # A command has a time limit of its own, and may first wait for its turn.
        return self.call("POST", f"tools/{name}", json.dumps(arguments), timeout=None)

    def environment(self, action: str, body: Value | None = None) -> Any:
        # Copying a large project takes as long as it takes.
        text = body.model_dump_json() if body else None
        return self.call("POST", f"environment/{action}", text, timeout=None)

    def call(
        self, method: str, path: str, body: str | None = None, timeout: int | None = 60
    ) -> Any:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            # http.client knows no proxies and follows no redirects, so the token goes only here.
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=timeout)) as connection:
                connection.request(method, f"/owner/{path}", body, headers)
                response = connection.getresponse()
                content = response.read()
        except (OSError, HTTPException) as error:
            raise HitchError(
                Code.NOT_RUNNING,
                "The bridge does not answer.",
                "See `hitch logs`, then run `hitch restart`.",
            ) from error
        if response.status >= 300:
            raise _error_from_reply(response.status, content)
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
