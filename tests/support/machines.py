"""Two instances of hitch in this process, one of which calls the other over loopback."""

import asyncio
import base64
from dataclasses import replace

import httpx2
import pytest
from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import JSONResponse

from hitch.bridge.connection import LastSeenStore
from hitch.bridge.oauth.addresses import BridgeAddresses
from hitch.bridge.oauth.authority import Authority
from hitch.bridge.oauth.owner_tokens import TokenRequest
from hitch.bridge.public import create_public_app
from hitch.common.errors import HitchError
from hitch.gate.approvals.decisions import execute_approval
from hitch.gate.approvals.proposals import ApprovalStatus
from hitch.policy.schema import Decision, Toolset
from hitch.tools.pipeline import TOOLS_BY_NAME, call_tool
from hitch.toolsets.machines import routes
from hitch.toolsets.machines.connections import MachineConnections
from support.local import Tools, with_toolsets

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def instance(folder, *names, policy="write", **keys):
    roots = [folder / name for name in names]
    for root in roots:
        root.mkdir()
    return Tools(
        folder / "state",
        *roots,
        policy=with_toolsets("machines", "flow", "todo", policy=policy, **keys),
    )


def decide(tools, approval_id, action="approve"):
    """Answers a request as the owner of the instance that `tools` belongs to."""
    services = tools.services
    approval = services.approvals.find(approval_id)
    if action == "reject":
        services.approvals.move(approval_id, [ApprovalStatus.WAITING], ApprovalStatus.REJECTED)
    else:
        proposal = services.approvals.proposal(approval)
        execute_approval(services.approvals, approval, proposal, services.gate, services.workspaces)


def waiting(tools):
    return [each.approval_id for each in tools.services.approvals.latest()]


def marks(**tools):
    return {name: Decision(word) for name, word in tools.items()}


class Remote:
    """A real public listener. `stand_in(request)` may answer in its place."""

    def __init__(self, folder, **policy):
        self.root, self.state = folder / "far", folder / "state"
        self.tools = instance(folder, "far", **policy)
        (self.root / "a.txt").write_text("far away\n")
        (self.root / "dot.png").write_bytes(PNG)
        self.authority = Authority(self.state, audit=self.tools.services.audit)
        self.stand_in, self.paths, self.drops_mark = None, [], False

    def application(self, url):
        self.url, self.addresses, services = f"{url}/mcp", BridgeAddresses(url), self.tools.services
        last_seen = LastSeenStore(self.state)
        real = create_public_app(services, self.authority, self.addresses, last_seen)

        async def application(scope, receive, send):
            instead = None
            if scope["type"] == "http":
                self.paths.append(scope["path"])
                if self.drops_mark:
                    scope["headers"] = [h for h in scope["headers"] if h[0] != b"hitch-relayed"]
                instead = self.stand_in and await self.stand_in(Request(scope, receive))
            await (instead or real)(scope, receive, send)

        return application

    def answers(self, response):
        async def stand_in(_):
            return response

        self.stand_in = stand_in

    def gives(self, data, **more):
        self.answers(JSONResponse({"result": {"structuredContent": data, "content": [], **more}}))

    def code(self):
        return self.authority.new_pairing().pairing_code

    def token(self):
        return self.authority.mint(TokenRequest(), self.addresses).access_token

    @property
    def grants(self):
        return self.authority.summary().grants


class Local:
    def __init__(self, folder, remote, policy="write", **keys):
        self.tools, self.remote = instance(folder, "one", "two", policy=policy, **keys), remote
        self.state = folder / "state"
        self.store = self.tools.services.toolset_state.of(
            Toolset.MACHINES, None, MachineConnections
        ).store
        self.routes = FastAPI()
        self.routes.include_router(routes.router(self.tools.services))

    def owner(self, action, **body):
        async def post():
            async with httpx2.AsyncClient(transport=httpx2.ASGITransport(self.routes)) as web:
                return await web.post(f"http://127.0.0.1/owner/machines/{action}", json=body)

        return asyncio.run(post()).json()

    def add(self, **changes):
        usual = {"name": "far", "url": self.remote.url}
        return self.owner("add", **usual | {"secret": self.remote.code()} | changes)

    def refused(self, **changes):
        before = self.store.all()
        with pytest.raises(HitchError) as caught:
            self.add(**changes)
        assert self.store.all() == before
        return caught.value

    def outcome(self, tool="list_workspaces", **arguments):
        return self.tools.outcome("machine_call", machine="far", tool=tool, arguments=arguments)

    def holds(self, *scopes):
        self.tools.caller = replace(self.tools.caller, scopes=frozenset(scopes))

    @property
    def grant(self):
        return self.store.find("far").grant

    def expire(self):
        old = self.grant.model_copy(update={"expires_at": 1.0})
        self.store.save(self.store.find("far").model_copy(update={"grant": old}))

    def read(self, **more):
        """A call for a loop of the test's own."""
        arguments = {"machine": "far", "tool": "list_workspaces", **more}
        passage = {"name": "machine_call", "arguments": arguments}
        return call_tool(
            self.tools.services, self.tools.caller, TOOLS_BY_NAME["call_capability"], passage
        )
