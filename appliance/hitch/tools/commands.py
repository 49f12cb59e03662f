"""Running commands, and following those that take long."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Literal

from pydantic import Field, field_validator
from pydantic_core import PydanticCustomError

from hitch.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.sandbox.jobs.job import Job
from hitch.sandbox.jobs.joining import call_digest
from hitch.sandbox.jobs.results import result
from hitch.sandbox.report import OUTPUT_CHARS
from hitch.sandbox.requests import Request
from hitch.scopes import Scope
from hitch.tools.outcome import Reply
from hitch.tools.tool import Arguments, Call, tool

DEFAULT_WAIT_MS = 20_000
# A longer wait_ms is cut to this, which leaves time for the reply.
MAX_WAIT_MS = 44_000
# Whoever waits no longer than this, and gives no stdin, may mean to write to the job.
INTERACTIVE_WAIT_MS = 2_000
# A prompt's answer is taken to be whole after this much silence.
QUIET_SECONDS = 0.3
REPLY_FIRST_SECONDS = 0.01

Word = Annotated[str, Field(max_length=100_000, pattern=r"^[^\x00]*$")]
Input = Annotated[str, Field(max_length=1_000_000)]
Wait = Annotated[int, Field(ge=0)]


class RunCommand(Arguments):
    command: list[Word] = Field(min_length=1, max_length=4096)
    cwd: str = "."
    stdin: Input | None = None
    timeout_ms: int = Field(60_000, ge=100, le=3_600_000)
    wait_ms: Wait = DEFAULT_WAIT_MS
    keep_changes: bool = True
    interactive: bool | None = None

    @field_validator("command", mode="before")
    @classmethod
    def _is_no_string(cls, given: object) -> object:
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


class ReadJob(JobArguments):
    offset: int | None = Field(None, ge=0)
    wait_ms: Wait = DEFAULT_WAIT_MS


class ControlJob(JobArguments):
    action: Literal["stop", "write", "close"]
    input: Input = ""

    @property
    def runs_command(self) -> bool:
        return bool(self.input)


@tool("Run a command", Scope.RUN, Tier.WRITE_EXEC, destructive=True)
def run_command(call: Call, arguments: RunCommand) -> Awaitable[Reply]:
    """Run an argv, such as ["pytest","-q"] or ["bash","-c","..."], in a fresh container with no
    network and no secrets. There, /workspace is the project around cwd; other tools take paths
    from the workspace's root. Files that it changes are then written to the workspace, but for
    git-ignored ones and those in `withheld`. After wait_ms it goes on as a job (see read_job) until
    timeout_ms. interactive keeps stdin open for control_job."""
    request = Request(
        call.workspace,
        call.workspace.resolve(arguments.cwd),
        tuple(arguments.command),
        arguments.stdin or "",
        arguments.timeout_ms,
        arguments.keep_changes,
        interactive=arguments.keeps_stdin_open,
        identity=call.caller.identity,
    )
    commands = call.services.commands
    if call.caller.is_nested or not call.caller.is_remote:
        return followed(call, commands.submit(request), arguments.wait_ms)
    digest = call_digest(call.caller.id, request, arguments.interactive)
    job, joined = commands.submit_once(request, digest, call.services.workspaces)
    return followed(call, job, arguments.wait_ms, joined=joined)


@tool("Read a job", Scope.EXECUTION)
def read_job(call: Call, arguments: ReadJob) -> Awaitable[Reply]:
    """Wait up to wait_ms for a job to end, and give run_command's result. With offset (0, or the
    last nextOffset) the output is the page from there; without, its start and end."""
    job, offset = call.find_job(arguments.job_id), arguments.offset
    return followed(call, job, arguments.wait_ms, offset)


@tool("Stop or write to a job", Scope.RUN, Tier.WRITE_EXEC, destructive=True)
def control_job(call: Call, arguments: ControlJob) -> Awaitable[Reply]:
    """stop kills a job and withholds its changes. write sends input to an interactive job's stdin
    (end a line with \\n) and gives the new output. close ends its stdin."""
    job = call.find_job(arguments.job_id)
    if arguments.action == "stop":
        call.services.commands.stop(job)
        return followed(call, job, DEFAULT_WAIT_MS)
    offset = job.told
    _feed(call, job, arguments)
    return followed(call, job, INTERACTIVE_WAIT_MS, offset)


async def followed(
    call: Call, job: Job, wait_ms: int, offset: int | None = None, joined: bool = False
) -> Reply:
    """The job's result, once it has ended or `wait_ms` have passed since the call came."""
    deadline = call.arrived + min(wait_ms, MAX_WAIT_MS) / 1000
    if job.is_running and not call.is_still_granted():
        # The owner withdrew the workspace while this call was on its way to starting the job.
        await asyncio.to_thread(call.services.commands.stop, job)
    await job.wait(deadline, (lambda: False) if offset is None else _has_news(job, offset))
    if job.is_running or offset is not None:
        shown = await asyncio.to_thread(result, job, offset, joined)
    else:
        shown = result(job, joined=joined)
    release = partial(_release, call, job)
    return Reply(shown, on_delivery=release if job.call and shown.status == "exited" else None)


def _release(call: Call, job: Job) -> None:
    """At once in memory, and on disk when the reply has gone."""
    job.call, loop = None, asyncio.get_running_loop()
    loop.call_later(
        REPLY_FIRST_SECONDS, loop.run_in_executor, None, call.services.jobs.release, job
    )


def _has_news(job: Job, offset: int) -> Callable[[], bool]:
    """A full page is there, or a job that takes input has spoken and fallen silent."""

    def has_news() -> bool:
        unread = job.output.transcript.size - offset
        is_quiet = time.monotonic() - job.output.written_at > QUIET_SECONDS
        is_answer = job.controls.is_open and job.output.written_at > job.controls.written_at
        return unread >= OUTPUT_CHARS or (unread > 0 and is_answer and is_quiet)

    return has_news


def _feed(call: Call, job: Job, arguments: ControlJob) -> None:
    if arguments.action == "write" and not arguments.input:
        raise HitchError(Code.INVALID_ARGUMENTS, "write needs input.", "To end stdin, use close.")
    if arguments.input:
        if not job.is_running:
            result(job)  # A job that was lost says so.
            raise HitchError(Code.INVALID_ARGUMENTS, "This job has ended.", "See read_job.")
        # Input can be a new command, so the job's own folder must still allow one.
        call.workspace.resolve(job.execution.cwd).require(Tier.WRITE_EXEC)
        job.controls.write(arguments.input)
    if arguments.action == "close":
        job.controls.close()
