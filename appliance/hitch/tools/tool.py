"""What a tool is: a typed function, and the facts that the catalogue and the checks need."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from hitch.approvals.approval import Asker
from hitch.approvals.store import Approvals
from hitch.audit.trail import Trail
from hitch.errors import HitchError
from hitch.identity import Identity
from hitch.policy.schema import Tier, Toolset
from hitch.sandbox.commands import Commands
from hitch.sandbox.jobs.execution import Execution
from hitch.sandbox.jobs.job import Job
from hitch.sandbox.jobs.jobs import Jobs
from hitch.sandbox.jobs.ledger import Ledger
from hitch.scopes import Scope
from hitch.settings import Settings
from hitch.tools.errands import Errands, HasLeft
from hitch.tools.function import ToolFunction
from hitch.tools.granted import GrantedWorkspaces
from hitch.tools.parts import Parts
from hitch.tools.pause import Pause
from hitch.workspace.changes.gate import Gate
from hitch.workspace.changes.journal import Journal
from hitch.workspace.git.commit.visits import Visits
from hitch.workspace.registry import Workspace, Workspaces
from hitch.workspace.write_history import WriteHistory


class Arguments(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    workspace: str | None = Field(None, max_length=4096, description="Name or id, if several")

    @property
    def runs_command(self) -> bool:
        """Then what policy says of run_command holds for this call too."""
        return False


@dataclass(frozen=True)
class Services:
    settings: Settings
    workspaces: Workspaces
    gate: Gate
    jobs: Jobs
    commands: Commands
    trail: Trail
    pause: Pause
    approvals: Approvals
    visits: Visits
    parts: Parts
    errands: Errands = field(default_factory=Errands)

    @classmethod
    def open(cls, settings: Settings, state: Path) -> Self:
        trail = Trail(state)
        workspaces, gate = (
            Workspaces(settings, WriteHistory.open(state)),
            Gate(Journal(state), trail),
        )
        for workspace in workspaces:
            # If this fails, the next write tries again and reports it.
            with suppress(HitchError):
                gate.recover(workspace)
        visits = Visits(state)
        visits.recover()
        jobs, approvals = Jobs(Ledger(state)), Approvals(state, trail)
        commands = Commands(gate, approvals, jobs, trail, settings.policy.sandbox)
        rest = (Pause(state), approvals, visits, Parts(state))
        return cls(settings, workspaces, gate, jobs, commands, trail, *rest)

    def limited_to(self, caller: "Caller") -> Self:
        """Returns these services with only the caller's workspaces. No tool is given any other."""
        if caller.workspaces is None:
            return self
        return replace(self, workspaces=GrantedWorkspaces(self.workspaces, caller.workspaces))


async def _stays() -> bool:
    return False


@dataclass(frozen=True)
class Caller:
    # The grant's id or the owner's. For a relayed call, see `relaying.caller_id`.
    id: str
    scopes: frozenset[Scope]
    # A remote client gives up on a call after about a minute, and may then repeat it.
    is_remote: bool = False
    has_left: HasLeft = field(default=_stays, compare=False)
    name: str = ""
    # hitch makes this call for the client, and never loses its reply. So it is no repetition.
    is_nested: bool = False
    # Another hitch makes this call for a client of its own. It goes no further than here.
    is_relayed: bool = False
    # The OAuth client that holds the grant. It is for the owner to read, and authorises nothing.
    client_id: str = ""
    # See `Identity`.
    is_migrated: bool = False
    # The ids of the workspaces that the grant covered when the request came. None covers all.
    workspaces: frozenset[str] | None = None
    # For work that outlives its request: whether the grant covers this workspace id now.
    still_covers: Callable[[str], bool] = field(default=lambda _: True, compare=False)

    @property
    def identity(self) -> Identity:
        return Identity(self.id, self.client_id or self.id, self.is_migrated)


@dataclass(frozen=True)
class Call:
    services: Services
    caller: Caller
    selector: str | None
    arrived: float = field(default_factory=time.monotonic)

    @cached_property
    def workspace(self) -> Workspace:
        return self.services.workspaces.select(self.selector)

    def is_still_granted(self) -> bool:
        """Returns whether the grant is live and covers this call's workspace: one indexed read."""
        return self.caller.still_covers(self.workspace.id)

    def find_job(self, untrusted_id: str) -> Job:
        """Returns one of the caller's jobs in this call's workspace. It blocks."""
        return self.services.jobs.find(self.workspace, untrusted_id, self.caller.identity)

    def latest_jobs(self, limit: int, only_tests: bool = False) -> list[Execution]:
        """Returns the caller's jobs in this call's workspace, the newest first. It blocks."""
        return self.services.jobs.latest(self.workspace, limit, self.caller.identity, only_tests)

    def asker(self, tool: str) -> Asker:
        return Asker(self.caller.identity, tool, self.workspace.id)


@dataclass(frozen=True)
class Switch:
    """What keeps a tool out of the catalogue until the owner wants it."""

    is_on: Callable[[Settings], bool]
    # What the owner runs to turn it on.
    command: str

    @classmethod
    def of(cls, toolset: Toolset) -> Self:
        command = f"hitch up --toolset {toolset}"
        return cls(lambda settings: toolset in settings.policy.toolsets, command)


@dataclass(frozen=True)
class Tool(ToolFunction[Arguments]):
    # (call, arguments) -> Value | Reply, or an awaitable of one. The model is told its docstring.
    function: Callable[..., Any]
    title: str
    scope: Scope
    tier: Tier
    destructive: bool
    switch: Switch | None = None
    # It reaches beyond the workspaces, to the host or another machine, so it needs none chosen.
    on_host: bool = False
    # Set for a capability, as its toolset is loaded.
    group: Toolset | None = None

    @property
    def door(self) -> str | None:
        """The tool by which a client calls this one. What policy says of that holds here too."""
        if self.group is None:
            return None
        return "read_capability" if self.tier is Tier.READONLY else "call_capability"

    def is_on(self, settings: Settings) -> bool:
        return self.switch is None or self.switch.is_on(settings)


def tool(
    title: str,
    scope: Scope,
    tier: Tier = Tier.READONLY,
    destructive: bool = False,
    switch: Switch | None = None,
    on_host: bool = False,
) -> Callable[[Callable[..., Any]], Tool]:
    """A plain function runs in a worker thread; a coroutine must not block."""
    return lambda function: Tool(function, title, scope, tier, destructive, switch, on_host)
