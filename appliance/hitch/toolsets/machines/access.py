"""Decides what this hitch's grants and policy allow a client to do on another machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.gate.approvals.decisions import require_permitted
from hitch.policy.schema import Decision, Policy, Tier, Toolset
from hitch.tools.capabilities import GATEWAY_TOOLSETS, load_capabilities
from hitch.tools.catalogue import GatewayTool
from hitch.tools.framework.tool import Arguments, Call, Tool
from hitch.tools.framework.tool_io import validate_arguments
from hitch.tools.pipeline import TOOLS_BY_NAME
from hitch.toolsets.machines.store import Machine

# These call further tools on the other machine, where this hitch's policy does not see them.
_NESTING_TOOLS = ("flow_run", "flow_resume", "toolpy")
_NOT_NESTABLE = (Toolset.FLOW, Toolset.PYTHON, Toolset.MACHINES)


def is_shared(call: Call, machine: Machine) -> bool:
    """Returns whether the caller's grant covers every workspace that the machine goes with."""
    caller = call.caller
    if caller.workspaces is None or (machine.workspaces is None and caller.sees_unowned_records):
        return True
    return bool(caller.workspaces) and _workspace_ids(call, machine) <= caller.workspaces


def chained_call_error() -> HitchError:
    message = "A call to one machine cannot use that machine's machines."
    return HitchError(Code.POLICY_DENIED, message, "Ask the owner to add the other one directly.")


@dataclass(frozen=True)
class RemoteCall:
    """The tool that a relayed call will run, as far as this version of hitch knows it."""

    # The tool's name and, for a gateway tool, also the capability's.
    names: tuple[str, ...]
    tool: Tool | None
    untrusted_arguments: Mapping[str, Any]

    @classmethod
    def parse(cls, name: str, untrusted: Mapping[str, Any]) -> Self:
        known = TOOLS_BY_NAME.get(name)
        if not isinstance(known, GatewayTool):
            return cls((name,), known, untrusted)
        inner_name, inner = str(untrusted.get("name")), untrusted.get("arguments")
        tool = next(
            (each for each in load_capabilities(GATEWAY_TOOLSETS) if each.name == inner_name), None
        )
        return cls((name, inner_name), tool, inner if isinstance(inner, Mapping) else {})

    def runs_command(self) -> bool:
        if self.tool is None:
            return False
        model = self.tool.arguments
        try:
            return validate_arguments(self.tool.name, model, self.untrusted_arguments).runs_command
        except HitchError:
            # A newer hitch may accept these arguments, so assume a command if the tool can run one.
            return model.runs_command is not Arguments.runs_command

    def reads_history(self) -> bool:
        return self.names[-1] in ("read_file", "git_diff") and bool(
            self.untrusted_arguments.get("ref")
        )


@dataclass(frozen=True)
class MachineAccess:
    """One caller's limits on one machine. The machine's own policy applies as well."""

    policy: Policy
    tier: Tier
    granted: frozenset[Scope]

    @classmethod
    def compute(cls, call: Call, machine: Machine) -> Self:
        """Uses the highest tier among the machine's workspaces on this hitch. Blocks."""
        ids = _workspace_ids(call, machine)
        tiers = [each.tier for each in call.services.workspaces if each.id in ids]
        tier = max(tiers, key=list(Tier).index, default=Tier.READONLY)
        return cls(call.services.settings.policy, tier, call.caller.scopes)

    @property
    def scopes(self) -> frozenset[Scope]:
        """Returns the scopes to relay, which also limit flows and tools unknown to this hitch."""
        may_write = self.tier.allows(Tier.WRITE)
        allowed = {
            Scope.WRITE: may_write,
            Scope.DISPATCH: may_write and self.policy.dispatch.allowed,
            Scope.RUN: self.tier.allows(Tier.WRITE_EXEC) and not self.denies("run_command"),
        }
        return frozenset(scope for scope in self.granted if allowed.get(scope, True))

    def denies(self, name: str) -> bool:
        return self.policy.decision(name) is Decision.DENY

    def check(self, remote: RemoteCall) -> Decision:
        """Refuses what would be refused here, and returns whether the owner must be asked."""
        tool, runs_command = remote.tool, remote.runs_command()
        if any(each.name in remote.names for each in load_capabilities([Toolset.MACHINES])):
            raise chained_call_error()
        if tool and tool.scope not in self.granted:
            message = f"{tool.name} needs {tool.scope}, which this connection was not granted."
            raise HitchError(Code.INSUFFICIENT_SCOPE, message, "The owner has to connect it again.")
        names = [*remote.names, *(["run_command"] if runs_command else [])]
        names += ["git_log"] if remote.reads_history() else []
        for name in names:
            require_permitted(self.policy, name)
        is_command = runs_command or (tool and tool.tier is Tier.WRITE_EXEC)
        needed = Tier.WRITE_EXEC if is_command else Tier.WRITE
        if not self.tier.allows(needed):
            message = f"This hitch is in {self.tier} mode, and that call needs {needed}."
            raise HitchError(Code.MODE_DISABLED, message, "Only the owner can change the mode.")
        if tool and tool.name in _NESTING_TOOLS:
            self._check_nested_calls(tool.name, remote.untrusted_arguments.get("allow_tools"))
        needs_approval = any(self.policy.decision(name) is Decision.ASK for name in names)
        return Decision.ASK if needs_approval else Decision.ALLOW

    def _check_nested_calls(self, name: str, untrusted_allowed: object) -> None:
        """Refuses a flow or Python cell that could call a tool that is denied or needs approval."""
        restricted = {
            each for each, rule in self.policy.tools.items() if rule is not Decision.ALLOW
        }
        restricted -= {each.name for each in load_capabilities(_NOT_NESTABLE)}
        if name == "toolpy" and isinstance(untrusted_allowed, list):
            named = set(map(str, untrusted_allowed))
            gateways = {
                each.gateway for each in load_capabilities(GATEWAY_TOOLSETS) if each.name in named
            }
            restricted &= named | gateways
        if restricted:
            first = min(restricted)
            raise HitchError(
                Code.POLICY_DENIED,
                f"Policy restricts {first}, and {name} could call it on that machine unseen.",
                "Make each call through machine_call, also as the steps of a flow here. "
                "For toolpy, name only unrestricted tools in allow_tools.",
            )


def _workspace_ids(call: Call, machine: Machine) -> set[str]:
    """Returns all workspaces if none of the machine's is served, so a removal shares nothing."""
    served = {each.id for each in call.services.settings.workspaces}
    return served.intersection(machine.workspaces or ()) or served
