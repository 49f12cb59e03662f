"""Defines what a tool is (`@tool`), and what it is given (`Call`, `Caller`, `Services`).

A tool is a typed function, together with the facts that the catalogue and the checks need.
"""

import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from hitch.audit.log import AuditLog
from hitch.common.callers import Identity, Scope
from hitch.common.errors import Code, HitchError
from hitch.common.owner_proxy import OwnerProxyStore
from hitch.drafts.draft import Draft
from hitch.drafts.records import DraftOpener, DraftRecord
from hitch.drafts.store import DraftStore
from hitch.gate.apply import Gate
from hitch.gate.approvals.proposals import Requester
from hitch.gate.approvals.store import ApprovalStore
from hitch.gate.journal import Journal
from hitch.gate.recovery import CommitLocks
from hitch.git.hidden_files import open_workspaces
from hitch.launcher.protocol import list_copies
from hitch.policy.schema import Decision, SandboxPolicy, Tier, Toolset
from hitch.policy.settings import Settings
from hitch.reading.parse_ahead import ParseAhead
from hitch.sandbox.backend import SandboxBackend
from hitch.sandbox.commands import CommandService
from hitch.sandbox.jobs.job import Job, JobRecord
from hitch.sandbox.jobs.store import JobRegistry, JobStore
from hitch.sandbox.kubernetes.backend import KubernetesBackend
from hitch.sandbox.local import LocalBackend
from hitch.snapshots.copy_pool import CopyPool
from hitch.tools.framework.pause import PauseSwitch
from hitch.tools.framework.tool_io import ToolFunction
from hitch.workspace.paths import WorkspacePath, resolve_path
from hitch.workspace.registry import Workspace, Workspaces
from hitch.workspace.write_history import WriteHistory

_State = TypeVar("_State")

_BACKENDS: dict[str, Callable[[CopyPool, SandboxPolicy], SandboxBackend]] = {
    "local": LocalBackend,
    "kubernetes": KubernetesBackend,
}


class Arguments(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    workspace: str | None = Field(None, max_length=4096)

    @property
    def runs_command(self) -> bool:
        """Whether the call runs a command, so that the policy for run_command applies too."""
        return False

    @property
    def reads_history(self) -> bool:
        """Whether the call reads old commits, so that git_log's scope and policy apply too."""
        return False


class DraftArguments(Arguments):
    """The arguments of a tool that can work in a draft."""

    # "" is the owner's folder, for a chat that has a draft as its default.
    draft: str | None = Field(None, max_length=64)


@dataclass(frozen=True)
class ToolSwitch:
    """Keeps a tool out of the catalogue until the owner turns it on."""

    is_on: Callable[[Settings], bool]
    # What the owner runs to turn it on.
    command: str

    @classmethod
    def of(cls, toolset: Toolset) -> Self:
        command = f"hitch up --toolset {toolset}"
        return cls(lambda settings: toolset in settings.policy.toolsets, command)


@dataclass(frozen=True)
class Tool(ToolFunction[Arguments]):
    # (call, arguments) -> Value | ToolReply, or an awaitable of one. The model reads its docstring.
    function: Callable[..., Any]
    title: str
    scope: Scope
    tier: Tier
    destructive: bool
    switch: ToolSwitch | None = None
    # It acts on the host or on another machine, so a call need not choose a workspace.
    acts_outside: bool = False
    # What its definition has as `_meta`, for the client.
    meta: Mapping[str, Any] = field(default_factory=dict, compare=False)
    # For a capability, its toolset. It is set when the toolset is loaded.
    group: Toolset | None = None

    @property
    def gateway(self) -> str | None:
        """The name of the gateway tool through which a capability is called, else None."""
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
    switch: ToolSwitch | None = None,
    acts_outside: bool = False,
    meta: Mapping[str, Any] | None = None,
) -> Callable[[Callable[..., Any]], Tool]:
    """Makes a function a tool. A plain function runs in a worker thread; a coroutine must not
    block.
    """
    return lambda function: Tool(
        function, title, scope, tier, destructive, switch, acts_outside, meta or {}
    )


async def _never_leaves() -> bool:
    return False


@dataclass(frozen=True)
class Caller:
    """Who makes a call, and what they were granted."""

    # The grant's id, or the owner's. For a relayed call, see `callers.make_caller_id`.
    id: str
    scopes: frozenset[Scope]
    # A remote client gives up on a call after about a minute, and may then repeat it.
    is_remote: bool = False
    # Whether the client has closed its connection.
    has_left: Callable[[], Awaitable[bool]] = field(default=_never_leaves, compare=False)
    name: str = ""
    # A flow or a Python session makes this call. Its reply is never lost, so it is not a retry.
    is_nested: bool = False
    # Another hitch relays this call for one of its clients. It may not be relayed again.
    is_relayed: bool = False
    # The OAuth client that holds the grant. It is for the owner to read, and authorises nothing.
    client_id: str = ""
    # The grant is older than per-grant ownership. See `Identity`.
    sees_unowned_records: bool = False
    # The ids of the workspaces that the grant covered when the request came. None covers all.
    workspaces: frozenset[str] | None = None
    # For work that outlives its request: whether the grant covers this workspace id now.
    still_covers: Callable[[str], bool] = field(default=lambda _: True, compare=False)
    # A short digest of the chat, if the client names one. It authorises nothing.
    conversation: str | None = None

    @property
    def opener(self) -> DraftOpener:
        return DraftOpener(self.id, self.conversation or "")

    @property
    def identity(self) -> Identity:
        return Identity(self.id, self.client_id or self.id, self.sees_unowned_records)


class ToolsetState:
    """What toolsets keep between calls. It lives in hitch's state, never in a project."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "toolsets"
        self._lock = threading.RLock()
        self._open: dict[tuple[object, Path], Any] = {}
        self._in_memory: dict[object, Any] = {}

    def shared(self, kind: Callable[[], _State]) -> _State:
        """Returns the bridge's one `kind()`, which has no folder. It never blocks."""
        state: _State = self._in_memory.get(kind) or self._in_memory.setdefault(kind, kind())
        return state

    def damaged(self) -> dict[str, str]:
        """Returns SQLite's complaint about each damaged database, by file. It writes nothing."""
        found = {}
        for file in sorted(self._folder.glob("*/*/*.db")):
            try:
                with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
                    (found[str(file)],) = database.execute("PRAGMA quick_check(1)").fetchone()
            except sqlite3.DatabaseError as error:
                found[str(file)] = str(error)
        return {file: verdict for file, verdict in found.items() if verdict != "ok"}

    def of(
        self, toolset: Toolset, workspace: Workspace | None, kind: Callable[[Path], _State]
    ) -> _State:
        """Returns the workspace's one `kind(folder)`, or with None, the whole instance's.

        It is opened at its first use, which blocks. If that fails, the next use tries again.
        """
        folder = self._folder / toolset / (workspace.id if workspace else "instance")
        with self._lock:
            if (kind, folder) not in self._open:
                folder.mkdir(0o700, parents=True, exist_ok=True)
                self._open[kind, folder] = kind(folder)
            state: _State = self._open[kind, folder]
            return state


class _GrantedWorkspaces(Workspaces):
    """The workspaces that one grant covers. No other is listed or found, so no reply names one."""

    def __init__(self, workspaces: Workspaces, ids: Collection[str]) -> None:
        self.history = workspaces.history
        self._all = [each for each in workspaces if each.id in ids]

    def select(self, selector: str | None) -> Workspace:
        if not self._all:
            raise HitchError(
                Code.UNKNOWN_WORKSPACE,
                "No workspace is shared with this connection.",
                "The owner can share one: `hitch clients grant CLIENT WORKSPACE`.",
            )
        return super().select(selector)


@dataclass(frozen=True)
class Services:
    """The bridge's long-lived objects, which every tool and admin route works through."""

    settings: Settings
    workspaces: Workspaces
    gate: Gate
    jobs: JobRegistry
    copies: CopyPool
    drafts: DraftStore
    commands: CommandService
    audit: AuditLog
    pause: PauseSwitch
    approvals: ApprovalStore
    commit_locks: CommitLocks
    toolset_state: ToolsetState
    owner_proxy: OwnerProxyStore
    parse_ahead: ParseAhead = field(default_factory=ParseAhead)
    # Called on the event loop when the bridge is told to stop, so that long polls can end.
    on_shutdown: list[Callable[[], None]] = field(default_factory=list)

    @classmethod
    def open(cls, settings: Settings, state: Path) -> Self:
        """Opens the state, and recovers from the writes and commits that a crash interrupted."""
        audit = AuditLog(state)
        workspaces = open_workspaces(settings, WriteHistory.open(state))
        gate = Gate(Journal(state), audit)
        for workspace in workspaces:
            # If this fails, the next write tries again and reports it.
            with suppress(HitchError):
                gate.recover(workspace)
        commit_locks = CommitLocks(state)
        commit_locks.recover()
        jobs, approvals = JobRegistry(JobStore(state)), ApprovalStore(state, audit)
        limits = settings.policy.sandbox
        copies = CopyPool(list_copies(limits))
        backend = _BACKENDS[limits.backend](copies, limits)
        commands = CommandService(gate, approvals, jobs, audit, limits, backend)
        return cls(
            settings=settings,
            workspaces=workspaces,
            gate=gate,
            jobs=jobs,
            copies=copies,
            drafts=DraftStore(state, gate, copies, audit),
            commands=commands,
            audit=audit,
            pause=PauseSwitch(state),
            approvals=approvals,
            commit_locks=commit_locks,
            toolset_state=ToolsetState(state),
            owner_proxy=OwnerProxyStore(state),
        )

    def discard_draft(self, workspace: Workspace, record: DraftRecord) -> None:
        self.commands.stop_jobs_in(record.id)
        self.drafts.discard(workspace, record)

    def limited_to(self, caller: Caller) -> Self:
        """Returns these services with only the caller's workspaces. No tool is given any other."""
        if caller.workspaces is None:
            return self
        return replace(self, workspaces=_GrantedWorkspaces(self.workspaces, caller.workspaces))


@dataclass(frozen=True)
class Call:
    """One call of a tool. It is the first argument of the tool's function."""

    services: Services
    caller: Caller
    # The `workspace` argument: a name or an id.
    selector: str | None
    arrived: float = field(default_factory=time.monotonic)
    draft: Draft | None = None

    @cached_property
    def workspace(self) -> Workspace:
        """The call's draft if it has one, and otherwise the owner's folder."""
        return self.draft or self.services.workspaces.select(self.selector)

    @property
    def gate(self) -> Gate:
        return self.draft.gate if self.draft else self.services.gate

    def may_use(self, tool: str, scope: Scope) -> bool:
        """Returns whether a reply may include what another tool would give unasked."""
        is_allowed = self.services.settings.policy.decision(tool) is Decision.ALLOW
        return is_allowed and scope in self.caller.scopes

    @cached_property
    def top(self) -> WorkspacePath:
        """The workspace's root, with the rules as they were when this call first asked."""
        return self.workspace.top()

    def resolve_folder(self, untrusted: str, follow: bool = True) -> WorkspacePath:
        """Resolves a path. In a draft, the folders above its project stand for the project."""
        path = resolve_path(self.top, untrusted, follow)
        if self.draft and path.parts == self.draft.record.project[: len(path.parts)]:
            return self.draft.project if path.parts != self.draft.record.project else path
        return path

    def is_still_granted(self) -> bool:
        """Returns whether the grant is live and covers this call's workspace: one indexed read."""
        return self.caller.still_covers(self.workspace.id)

    def find_job(self, untrusted_id: str) -> Job:
        """Returns one of the caller's jobs in this call's workspace. It blocks."""
        return self.services.jobs.find(self.workspace, untrusted_id, self.caller.identity)

    def latest_jobs(self, limit: int, only_tests: bool = False) -> list[JobRecord]:
        """Returns the caller's jobs in this call's workspace, the newest first. It blocks."""
        identity, draft_id = self.caller.identity, self.draft.record.id if self.draft else None
        return self.services.jobs.latest(self.workspace, limit, identity, only_tests, draft_id)

    def make_requester(self, tool: str) -> Requester:
        """Returns who asks for an approval: this caller, for `tool`, in this workspace."""
        return Requester(self.caller.identity, tool, self.workspace.id)
