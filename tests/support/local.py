"""The tools, called in this process on real files. No engine is needed, and no command runs."""

import asyncio

from hitch.common.callers import Scope
from hitch.common.replies import REPLY_CHARS
from hitch.policy.load import builtin_policy
from hitch.policy.schema import Toolset
from hitch.policy.settings import Host, Registration, Settings
from hitch.tools.capabilities import GATEWAY_TOOLSETS, load_capabilities
from hitch.tools.framework.tool import Caller, Services
from hitch.tools.pipeline import TOOLS_BY_NAME, call_tool


def with_toolsets(*names, policy="write-exec", **keys):
    update = {"toolsets": tuple(map(Toolset, names)), **keys}
    return builtin_policy(policy).model_copy(update=update)


class Tools:
    def __init__(self, state, *roots, policy=None, host=None, scopes=tuple(Scope), dispatch=False):
        """Each root is a folder or a `Registration`."""
        state.mkdir(exist_ok=True)
        settings = Settings(
            instance="test",
            local_url="http://127.0.0.1:1",
            sandbox_image="none",
            workspaces=[r if isinstance(r, Registration) else {"root": str(r)} for r in roots],
            policy=policy or builtin_policy(),
            host=host or Host(),
            dispatch=dispatch,
        )
        self.services = Services.open(settings, state)
        self.gate = self.services.gate
        self.caller = Caller("test", frozenset(scopes))

    @property
    def workspace(self):
        return self.services.workspaces.select(None)

    def outcome(self, name, /, **arguments):
        """A capability is called through its gateway."""
        if name not in TOOLS_BY_NAME:
            (gateway,) = (
                each.gateway for each in load_capabilities(GATEWAY_TOOLSETS) if each.name == name
            )
            name, arguments = gateway, {"name": name, "arguments": arguments}
        outcome = asyncio.run(call_tool(self.services, self.caller, TOOLS_BY_NAME[name], arguments))
        assert len(outcome.text) <= REPLY_CHARS
        return outcome

    def __call__(self, name, /, **arguments):
        """The result of a call that must succeed."""
        outcome = self.outcome(name, **arguments)
        assert not outcome.is_error, outcome.text
        return outcome.data

    def error(self, name, /, **arguments):
        """The {error, message, hint} of a call that must fail."""
        outcome = self.outcome(name, **arguments)
        assert outcome.is_error, outcome.text
        assert outcome.data["hint"]
        return outcome.data
