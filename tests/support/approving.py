"""The tools and the owner's routes for approvals, in this process."""

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from hitch.bridge.admin import approvals
from hitch.bridge.oauth.addresses import BridgeAddresses
from hitch.bridge.oauth.authority import Authority
from hitch.bridge.oauth.clients import OWNER_TOKEN_CLIENT
from hitch.bridge.oauth.owner_tokens import TokenRequest
from hitch.common.callers import Scope
from hitch.common.errors import HitchError
from hitch.policy.load import builtin_policy
from hitch.policy.schema import Decision
from hitch.tools.framework.tool import Caller
from support.local import Tools


def deciding(**tools):
    decisions = {name: Decision(word) for name, word in tools.items()}
    return builtin_policy().model_copy(update={"tools": decisions})


def create(path, text="x\n"):
    return {"path": path, "action": "create", "newText": text}


class ClientAndOwner:
    """A client that calls `tools`, and an owner who reads and decides its approval requests."""

    def __init__(self, state, root, policy=None):
        self.tools = Tools(state, root, policy=policy)
        self.authority = Authority(state)
        minted = self.authority.mint(TokenRequest(), BridgeAddresses("http://127.0.0.1:1", None))
        self.tools.caller = Caller(
            minted.grant_id, frozenset(Scope), client_id=OWNER_TOKEN_CLIENT.id
        )
        app = FastAPI()
        app.include_router(approvals.approval_routes(self.tools.services, self.authority))
        self._http = TestClient(app)

    def held(self, *edits, **arguments):
        """The id under which a patch waits."""
        error = self.tools.error("apply_patch", edits=edits, **arguments)
        assert error["error"] == "APPROVAL_REQUIRED", error
        return error["approvalId"]

    def waiting(self):
        return [
            each["approvalId"] for each in self._http.get("/owner/approvals").json()["approvals"]
        ]

    def shown(self, name):
        return self._http.get(f"/owner/approvals/{name}").json()

    def post(self, name, action, **body):
        return self._http.post(f"/owner/approvals/{name}/{action}", json=body).json()

    def approve(self, name, **body):
        return self.post(name, "approve", **{"digest": self.shown(name)["digest"]} | body)

    def refusal(self, name, **body):
        with pytest.raises(HitchError) as caught:
            self.approve(name, **body)
        return caught.value.code
