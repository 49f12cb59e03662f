"""Tools that run a command in a sandbox, follow it as a job, and report on earlier ones.

The pipeline has checked scope, policy and arguments before a function here is called. Its `call`
gives the caller, the chosen workspace and the bridge's services.

Every command is a *job*. `run_command` submits one, which is queued, run in a sandbox, and has its
changes written through the gate, all in the background. `wait_for_job` returns the result, or the
output so far and the job's id if `wait_ms` ends first.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Literal

from pydantic import Field, field_validator
from pydantic_core import PydanticCustomError

from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.sandbox.jobs import history
from hitch.sandbox.jobs.freshness import call_digest
from hitch.sandbox.jobs.job import Job, JobResult, job_result
from hitch.sandbox.report import OUTPUT_CHARS
from hitch.sandbox.request import CommandRequest
from hitch.tools.framework.tool import Arguments, Call, DraftArguments, tool
from hitch.tools.framework.tool_io import ToolReply

DEFAULT_WAIT_MS = 20_000
# A longer wait_ms is cut to this, which leaves time for the reply.
MAX_WAIT_MS = 44_000
# A call that waits no longer than this, and gives no stdin, keeps stdin open by default.
INTERACTIVE_WAIT_MS = 2_000
# An interactive job's response to input counts as complete after this much silence.
QUIET_SECONDS = 0.3
# A delivered job is marked on disk after this delay, so that the reply goes out first.
REPLY_FIRST_SECONDS = 0.01

Word = Annotated[str, Field(max_length=100_000, pattern=r"^[^\x00]*$")]
Input = Annotated[str, Field(max_length=1_000_000)]
Wait = Annotated[int, Field(ge=0)]


class RunCommandArguments(DraftArguments):
    command: list[Word] = Field(min_length=1, max_length=4096)
    cwd: str = "."
    stdin: Input | None = None
    timeout_ms: int = Field(60_000, ge=100, le=3_600_000)
    wait_ms: Wait = DEFAULT_WAIT_MS
    keep_changes: bool = True
    interactive: bool | None = None
    connect_to: str | None = Field(None, min_length=1, max_length=64)

    @field_validator("command", mode="before")
    @classmethod
    def _reject_string(cls, given: object) -> object:
        if isinstance(given, str):
            advice = 'write a list of words: ["pytest","-q"], or ["bash","-c","..."] for a shell'
            raise PydanticCustomError("argv", advice)
        return given

    @property
    def keeps_stdin_open(self) -> bool:
        if self.interactive is None:
            return self.stdin is None and self.wait_ms <= INTERACTIVE_WAIT_MS
        return self.interactive


class JobArguments(Arguments):
    job_id: str = Field(max_length=64)


class ReadJobArguments(JobArguments):
    offset: int | None = Field(None, ge=0)
    wait_ms: Wait = DEFAULT_WAIT_MS


class ControlJobArguments(JobArguments):
    action: Literal["stop", "write", "close"]
    input: Input = ""

    @property
    def runs_command(self) -> bool:
        return bool(self.input)


class ExecutionSummaryArguments(Arguments):
    limit: int = Field(5, ge=1, le=50)


class ExecutionOutputArguments(Arguments):
    action: Literal["list", "read"] = "list"
    id: str | None = Field(None, max_length=64)
    limit: int = Field(20, ge=1, le=50)


@tool("Run a command", Scope.RUN, Tier.WRITE_EXEC, destructive=True)
def run_command(call: Call, arguments: RunCommandArguments) -> Awaitable[ToolReply[JobResult]]:
    """Run an argv, such as ["pytest","-q"] or ["bash","-c","..."], in a fresh container with no
    network and no secrets. There, /workspace is the project around cwd; other tools take paths
    from the workspace's root. Files that it changes are then written to the workspace, except
    git-ignored ones, caches, dependency folders and those in `withheld`. After wait_ms it goes on
    as a job (see read_job) until timeout_ms. interactive keeps stdin open for control_job.
    connect_to=JOB_ID shares that running job's localhost."""
    request = CommandRequest(
        call.workspace,
        call.resolve_folder(arguments.cwd),
        tuple(arguments.command),
        arguments.stdin or "",
        arguments.timeout_ms,
        arguments.keep_changes,
        interactive=arguments.keeps_stdin_open,
        identity=call.caller.identity,
        connect_to=arguments.connect_to,
    )
    commands = call.services.commands
    if call.caller.is_nested or not call.caller.is_remote:
        return wait_for_job(call, commands.submit(request), arguments.wait_ms)
    # A remote client that times out repeats its call. The repeat joins the first call's job.
    digest = call_digest(call.caller.id, request, arguments.interactive)
    job, joined = commands.submit_once(request, digest, call.services.workspaces)
    return wait_for_job(call, job, arguments.wait_ms, joined=joined)


@tool("Read a job", Scope.EXECUTION)
def read_job(call: Call, arguments: ReadJobArguments) -> Awaitable[ToolReply[JobResult]]:
    """Wait up to wait_ms for a job to end, and give run_command's result. With offset (0, or the
    last nextOffset) the output is the page from there; without, its start and end."""
    job, offset = call.find_job(arguments.job_id), arguments.offset
    return wait_for_job(call, job, arguments.wait_ms, offset)


@tool("Stop or write to a job", Scope.RUN, Tier.WRITE_EXEC, destructive=True)
def control_job(call: Call, arguments: ControlJobArguments) -> Awaitable[ToolReply[JobResult]]:
    """stop kills a job and withholds its changes. write sends input to an interactive job's stdin
    (end a line with \\n) and gives the new output. close ends its stdin."""
    job = call.find_job(arguments.job_id)
    if arguments.action == "stop":
        call.services.commands.stop(job)
        return wait_for_job(call, job, DEFAULT_WAIT_MS)
    offset = job.sent_offset
    _write_stdin(call, job, arguments)
    return wait_for_job(call, job, INTERACTIVE_WAIT_MS, offset)


@tool("Latest test run", Scope.EXECUTION)
def test_status(call: Call, arguments: DraftArguments) -> history.LatestTestRun | history.NoTestRun:
    """How the latest test command ended, and whether files changed since. Runs nothing."""
    for run in call.latest_jobs(1, only_tests=True):
        return history.describe_test_run(call.workspace, call.gate.journal, run)
    return history.NoTestRun()


@tool("Latest commands", Scope.EXECUTION)
def execution_summary(call: Call, arguments: ExecutionSummaryArguments) -> history.ExecutionSummary:
    """The latest commands, newest first, running jobs included."""
    runs = call.latest_jobs(arguments.limit + 1)
    return history.summarize(runs, arguments.limit)


@tool("Recorded output", Scope.EXECUTION)
def execution_output(
    call: Call, arguments: ExecutionOutputArguments
) -> history.OutputListing | history.OutputText:
    """List the recorded output of commands, or read the one with `id`."""
    if arguments.id:
        return history.read_output(call.find_job(arguments.id))
    if arguments.action == "read":
        raise HitchError(Code.INVALID_ARGUMENTS, "read needs an id.", 'action="list" gives them.')
    runs = call.latest_jobs(arguments.limit + 1)
    return history.list_outputs(runs, arguments.limit)


async def wait_for_job(
    call: Call, job: Job, wait_ms: int, offset: int | None = None, joined: bool = False
) -> ToolReply[JobResult]:
    """Returns the job's result once it ends, or `wait_ms` after the call arrived.

    With `offset`, it returns as soon as enough output follows that position. `joined` tells the
    model that its call was a retry, and got the job that the first call started.
    """
    deadline = call.arrived + min(wait_ms, MAX_WAIT_MS) / 1000
    if job.is_running and not call.is_still_granted():
        # The owner withdrew the workspace after the checks, but before the job started.
        await asyncio.to_thread(call.services.commands.stop, job)
    await job.wait(deadline, (lambda: False) if offset is None else _has_new_output(job, offset))
    if job.is_running or offset is not None:
        result = await asyncio.to_thread(job_result, job, offset, joined)
    else:
        result = job_result(job, joined=joined)
    if result.changes:
        call.services.parse_ahead.add_files(call.workspace, (each.path for each in result.changes))
    # A retry finds this job by its digest, until its result is delivered.
    if job.call_digest and result.status == "exited":
        return ToolReply(result, on_delivery=partial(_mark_delivered, call, job))
    return ToolReply(result)


def _mark_delivered(call: Call, job: Job) -> None:
    """Marks the job's result as delivered, so that the same call starts a new job from now on.

    The mark is made in memory at once, and on disk after the reply has been sent.
    """
    job.call_digest, loop = None, asyncio.get_running_loop()
    loop.call_later(
        REPLY_FIRST_SECONDS, loop.run_in_executor, None, call.services.jobs.release, job
    )


def _has_new_output(job: Job, offset: int) -> Callable[[], bool]:
    """Returns a test for a full page of output, or for a complete response to input."""

    def is_ready() -> bool:
        unread = job.output.transcript.size - offset
        is_quiet = time.monotonic() - job.output.written_at > QUIET_SECONDS
        is_answer = job.controls.is_open and job.output.written_at > job.controls.written_at
        return unread >= OUTPUT_CHARS or (unread > 0 and is_answer and is_quiet)

    return is_ready


def _write_stdin(call: Call, job: Job, arguments: ControlJobArguments) -> None:
    if arguments.action == "write" and not arguments.input:
        raise HitchError(Code.INVALID_ARGUMENTS, "write needs input.", "To end stdin, use close.")
    if arguments.input:
        if not job.is_running:
            job_result(job)  # Raises the reason, if the job was lost.
            raise HitchError(Code.INVALID_ARGUMENTS, "This job has ended.", "See read_job.")
        # Input can be a new command, so the job's own folder must still allow one.
        call.workspace.resolve(job.record.cwd).require(Tier.WRITE_EXEC)
        job.controls.write(arguments.input)
    if arguments.action == "close":
        job.controls.close()
