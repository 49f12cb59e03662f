"""Who may call what: pause, scope, switch, policy, arguments, tier and the owner's approval."""

import asyncio
import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hitch.approvals.approval import Asker
from hitch.approvals.calls import let_through
from hitch.approvals.deciding import require_permitted
from hitch.errors import Code, HitchError
from hitch.policy.schema import Decision, Tier
from hitch.tools.capabilities import capabilities, groups_on
from hitch.tools.catalogue import TOOLS
from hitch.tools.door import DOORS, Door
from hitch.tools.outcome import Reply, validated
from hitch.tools.tool import Arguments, Call, Caller, Services, Tool
from hitch.tools.usable import usable
from hitch.workspace.registry import Workspace


def offered(services: Services, caller: Caller) -> list[Tool | Door]:
    """The catalogue. A door is in it when something behind it can be used."""
    services = services.limited_to(caller)
    behind = usable(services, caller, capabilities(groups_on(services.settings)))
    doors = (door for door in DOORS if any(tool.door == door.name for tool in behind))
    return [*usable(services, caller, TOOLS), *doors]


async def admitted(
    services: Services, caller: Caller, tool: Tool, untrusted: Mapping[str, Any]
) -> Reply:
    if caller.is_remote:
        services.pause.check()
    if tool.scope not in caller.scopes:
        message = f"This connection was not granted {tool.scope}."
        raise HitchError(Code.INSUFFICIENT_SCOPE, message, "The owner has to connect it again.")
    if tool.switch and not tool.is_on(services.settings):
        hint = f"Only the owner can turn it on: `{tool.switch.command}`."
        raise HitchError(Code.NOT_AVAILABLE, f"{tool.name} is turned off.", hint)
    policy = services.settings.policy
    require_permitted(policy, tool.name)
    arguments = validated(tool.name, tool.arguments, untrusted)
    decisions = {policy.decision(tool.name)}
    for other in filter(None, (tool.door, "run_command" if arguments.runs_command else None)):
        require_permitted(policy, other)
        decisions.add(policy.decision(other))
    call = Call(services, caller, arguments.workspace)

    def run() -> Any:
        if tool.tier is not Tier.READONLY:
            (_widest(call) if tool.on_host else call.workspace).top().require(tool.tier)
        if tool.tier is Tier.WRITE_EXEC:
            services.commands.require_present()
        # Last, so that the owner is not asked about a call that would be refused anyway.
        if Decision.ASK in decisions and not caller.identity.is_owner:
            require_approval(call, tool, arguments)
        return tool.function(call, arguments)

    # For a coroutine function, the worker thread only makes the coroutine.
    result = await asyncio.to_thread(run)
    if inspect.isawaitable(result):
        result = await result
    return result if isinstance(result, Reply) else Reply(result)


def require_approval(call: Call, tool: Tool, arguments: Arguments) -> None:
    asker = Asker(call.caller.identity, tool.name, "")
    with suppress(HitchError):  # A tool that needs a workspace says so itself.
        asker = call.asker(tool.name)
    let_through(call.services.approvals, asker, arguments.model_dump(mode="json"))


def _widest(call: Call) -> Workspace:
    """If even this one is readonly, the host need not be asked."""
    writable = (each for each in call.services.workspaces if each.tier is not Tier.READONLY)
    return next(writable, None) or call.workspace
