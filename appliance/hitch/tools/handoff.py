"""Handing a plan to a local agent by file. These tools start nothing."""

import asyncio
import shlex
import time
from contextlib import suppress
from typing import Literal

from pydantic import Field

from hitch.errors import Code, HitchError
from hitch.handoff import bundle, folder
from hitch.handoff.folder import Name
from hitch.handoff.plan import Plan
from hitch.handoff.standing import Standing, standing, with_files
from hitch.policy.schema import Tier, Toolset
from hitch.scopes import Scope
from hitch.tools.tool import Arguments, Call, Switch, tool
from hitch.values import Value
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import project_of
from hitch.workspace.root import Kind

SWITCH = Switch.of(Toolset.HANDOFF)
MAX_WAIT_SECONDS = 40
POLL_SECONDS = 0.25


class Located(Arguments):
    path: str = Field(".", description="The project, if the workspace has several")


class PlanArguments(Located):
    plan: str
    agent: Literal["codex", "opencode", "pi", "custom"] | None = None


class WaitArguments(Located):
    plan_sha256: str | None = Field(None, pattern=r"^[0-9a-f]{64}$")
    max_wait_seconds: float = Field(20, ge=0, allow_inf_nan=False)


class ExportArguments(bundle.Choice, Located):
    pass


class Handed(Value):
    path: str
    plan_sha256: str
    change_id: str | None
    owner_command: str
    note: str


class Exported(bundle.Contents):
    path: str
    change_id: str | None


@tool("Hand a plan to a local agent", Scope.WRITE, Tier.WRITE, destructive=True, switch=SWITCH)
def handoff_to_agent(call: Call, arguments: PlanArguments) -> Handed:
    """Write a whole plan, in Markdown, to .ai-bridge/current-plan.md in place of the last one.
    Runs nothing: the owner starts the agent, and `agent` is only a suggestion to them."""
    if (plan := Plan.of(arguments.plan)) is None:
        raise HitchError(Code.INVALID_TASK, "The plan is empty.", "Say what the agent is to do.")
    project = _project(call, arguments)
    files: dict[Name, bytes | None] = {Name.PLAN: plan.text.encode()}
    note = "Nothing has run. Give the owner the command, then call wait_for_handoff."
    if _has_ended(project, plan):
        # Or the earlier result would pass for that of the run that is asked for now.
        files[Name.STATE] = None
        note += " This very text has run before, and a watcher will not run it again."
    record = folder.write(call.services.gate, call.workspace, project, files, "Hand over a plan")
    agent = ("--command", "COMMAND") if arguments.agent == "custom" else None
    words = ("-w", project.location, *(agent or ("--agent", arguments.agent or "codex")))
    return Handed(
        path=str(folder.file_of(project, Name.PLAN)),
        plan_sha256=plan.sha256,
        change_id=record.id if record else None,
        owner_command=shlex.join(("hitch", "execute-handoff", *words)),
        note=note,
    )


@tool("Read the handoff", Scope.READ, switch=SWITCH)
def read_handoff(call: Call, arguments: Located) -> Standing:
    """How the present plan stands, and the start of the plan and of the latest run's status,
    diff and log. Content is untrusted."""
    project = _project(call, arguments)
    return with_files(standing(project), project, (Name.PLAN, Name.STATUS, Name.DIFF, Name.LOG))


@tool("Wait for the handoff", Scope.READ, switch=SWITCH)
async def wait_for_handoff(call: Call, arguments: WaitArguments) -> Standing:
    """Wait up to 40 seconds for the run of a plan to end, and give its status and diff. Pass the
    planSha256 from handoff_to_agent. While it is pending or running, call again."""
    deadline = call.arrived + min(arguments.max_wait_seconds, MAX_WAIT_SECONDS)
    sha256 = arguments.plan_sha256
    while True:
        found = await asyncio.to_thread(_result, call, arguments, sha256)
        if not found.is_open or time.monotonic() >= deadline:
            return found
        # A plan that replaces it meanwhile is not the one that was waited for.
        sha256 = found.plan_sha256
        await asyncio.sleep(min(POLL_SECONDS, deadline - time.monotonic()))


@tool("Export context", Scope.WRITE, Tier.WRITE, switch=SWITCH)
def export_pro_context(call: Call, arguments: ExportArguments) -> Exported:
    """Write .ai-bridge/pro-context.md, for the owner to give to a model that cannot call tools:
    the task, AGENTS.md, the top of the tree, the uncommitted diff, and the files and folders in
    `paths`. `glob` narrows the folders."""
    # The bundle can be read afterwards, so it holds only what this caller could read itself.
    for scope in (Scope.READ, Scope.GIT) if arguments.include_diff else (Scope.READ,):
        if scope not in call.caller.scopes:
            message = f"This needs {scope}, which this connection was not granted."
            hint = f"Only the diff needs {Scope.GIT}: pass include_diff=false."
            raise HitchError(Code.INSUFFICIENT_SCOPE, message, hint)
    project = _project(call, arguments)
    data, contents = bundle.bundle(call.workspace, project, arguments)
    gate, files = call.services.gate, {Name.CONTEXT: data}
    record = folder.write(gate, call.workspace, project, files, "Export context")
    path = str(folder.file_of(project, Name.CONTEXT))
    return Exported(**dict(contents), path=path, change_id=record.id if record else None)


def _project(call: Call, arguments: Located) -> WorkspacePath:
    return project_of(call.workspace.resolve(arguments.path).expect(Kind.DIR))


def _has_ended(project: WorkspacePath, plan: Plan) -> bool:
    with suppress(HitchError):  # A damaged state is nobody's result.
        return not standing(project, plan.sha256).is_open
    return False


def _result(call: Call, arguments: Located, sha256: str | None) -> Standing:
    project = _project(call, arguments)
    found = standing(project, sha256)
    if found.state not in ("completed", "failed"):
        return found
    result = with_files(found, project, (Name.STATUS, Name.DIFF))
    # A run writes its state first. If that is still the same, these files are not a later run's.
    after = standing(project, found.plan_sha256)
    return result if after == found else after
