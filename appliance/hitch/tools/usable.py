"""Which tools a caller is told of. `admission` decides each call anew."""

from collections.abc import Iterable

from hitch.policy.schema import Decision, Tier
from hitch.tools.tool import Caller, Services, Tool


def usable(services: Services, caller: Caller, tools: Iterable[Tool]) -> list[Tool]:
    """Those that this caller can use in at least one workspace."""
    tiers = {Tier.READONLY} | {workspace.tier for workspace in services.workspaces}
    if services.commands.are_absent:
        tiers = {tier.narrowed(Tier.WRITE) for tier in tiers}
    decision = services.settings.policy.decision
    return [
        tool
        for tool in tools
        if tool.scope in caller.scopes
        and tool.is_on(services.settings)
        and Decision.DENY not in (decision(tool.name), decision(tool.door or tool.name))
        and any(tier.allows(tool.tier) for tier in tiers)
    ]
