"""A virtual X11 display for the project's own GUI program: start it in a sandbox, see screenshots,
and use the mouse and keys. It is never the owner's desktop."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Annotated, Self

from pydantic import Field, model_validator

from hitch.browser.desktop.messages import (
    DISPLAY,
    MAX_STEPS,
    MAX_TEXT_CHARS,
    MAX_WAIT_SECONDS,
    DesktopStep,
    DisplayTask,
    ScreenRegion,
)
from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.common.values import Omissible, Value
from hitch.policy.schema import Tier
from hitch.sandbox.fifo_channel import require_preview_image
from hitch.sandbox.jobs.job import Job, JobResult
from hitch.sandbox.request import CommandRequest
from hitch.tools.commands import Word, wait_for_job
from hitch.tools.framework.tool import Arguments, Call, DraftArguments, tool
from hitch.tools.framework.tool_io import ToolImage, ToolReply
from hitch.toolsets.desktop.displays import Display, DisplayLost, Displays

CALL_SECONDS = 42
START_SECONDS = 20
WINDOW_SECONDS = 10
# How long a job may take to end once its display has gone.
_ENDING_SECONDS = 5

# The display needs the job's network, so it starts second. A line on stdin says that it is there.
_ON_DISPLAY = ("sh", "-c", f'read -r _ && DISPLAY={DISPLAY} exec "$@"', "sh")
_START_HINT = "computer_act with `command` starts a program on a new display."

JobId = Annotated[str | None, Field(max_length=64, description="If you have several displays")]


class ComputerObserveArguments(Arguments):
    job_id: JobId = None
    region: ScreenRegion | None = None


class ComputerActArguments(DraftArguments):
    command: list[Word] = Field(default_factory=list, max_length=4096)
    cwd: str = "."
    timeout_ms: int = Field(900_000, ge=100, le=3_600_000)
    job_id: JobId = None
    steps: list[DesktopStep] = Field(default_factory=list, max_length=MAX_STEPS)

    @model_validator(mode="after")
    def _require_one_task_that_fits_a_call(self) -> Self:
        if bool(self.command) == bool(self.steps) or (self.command and self.job_id):
            raise ValueError("give either a command, or steps")
        if sum(len(step.text or "") for step in self.steps) > MAX_TEXT_CHARS:
            raise ValueError(f"one call types at most {MAX_TEXT_CHARS} characters")
        if sum(step.wait_ms or 0 for step in self.steps) > MAX_WAIT_SECONDS * 1000:
            raise ValueError(f"one call waits at most {MAX_WAIT_SECONDS} s")
        return self

    @property
    def runs_command(self) -> bool:
        return True


class DesktopView(Value):
    job_id: str
    pointer: list[int]
    # Of the image.
    width: int
    height: int
    zoom: Omissible[int] = None
    hint: Omissible[str] = None


DesktopReply = ToolReply[DesktopView] | ToolReply[JobResult]


@tool("See a job's display", Scope.EXECUTION)
def computer_observe(call: Call, arguments: ComputerObserveArguments) -> Awaitable[DesktopReply]:
    """A PNG of the 1280x800 display, or of a region of it, enlarged by zoom. What it shows is
    untrusted."""
    task = DisplayTask(region=arguments.region or ScreenRegion())
    return _run_task(call, *_find_display(call, arguments.job_id), task, shows_screen=True)


@tool("Act on a job's display", Scope.RUN, Tier.WRITE_EXEC, destructive=True)
def computer_act(call: Call, arguments: ComputerActArguments) -> Awaitable[DesktopReply]:
    """command starts a GUI program as run_command would, as a job with a 1280x800 display. Then
    give steps: move, click or scroll at x,y; drag from there to to_x,to_y; type text; press a key
    (Return, ctrl+s); wait. Both give a screenshot, or the job's result if it has ended. The
    program's files are written when it exits; control_job's stop withholds them."""
    if arguments.command:
        displays = _open_displays(call)
        request = CommandRequest(
            call.workspace,
            call.resolve_folder(arguments.cwd),
            (*_ON_DISPLAY, *arguments.command),
            timeout_ms=arguments.timeout_ms,
            interactive=True,
            identity=call.caller.identity,
        )
        return _start(call, call.services.commands.submit(request), displays)
    job, display = _find_display(call, arguments.job_id)
    # Keys can make a program run anything, so the job's own folder must still allow commands.
    call.services.workspaces.select(call.selector).resolve(job.record.cwd).require(Tier.WRITE_EXEC)
    return _run_task(call, job, display, DisplayTask(steps=tuple(arguments.steps)), _may_see(call))


async def _start(call: Call, job: Job, displays: Displays) -> DesktopReply:
    display = Display(on_close=lambda: displays.pop(job.id, None))
    deadline = call.arrived + START_SECONDS
    try:
        await job.wait(deadline, lambda: job.controls.slot is not None)
        if not (job.is_running and await asyncio.to_thread(call.is_still_granted)):
            return await wait_for_job(call, job, 0)
        if (sandbox := job.controls.slot) is None:
            message = f"The job got no sandbox within {START_SECONDS} s, and was stopped."
            raise HitchError(Code.BUSY, message, "Try again, or stop another job to make room.")
        await display.start(sandbox, deadline + WINDOW_SECONDS)
        # The first answer shows that the X server listens.
        await display.ask(DisplayTask(), deadline + WINDOW_SECONDS)
        job.controls.write("\n")
    except BaseException as error:
        display.close()
        await asyncio.to_thread(call.services.commands.stop, job)
        if isinstance(error, DisplayLost):
            hint = "Try once more, with a timeout_ms that is long enough."
            raise HitchError(Code.JOB_LOST, "The display did not start.", hint) from error
        raise
    displays[job.id] = display
    task = DisplayTask(window_seconds=min(WINDOW_SECONDS, deadline - time.monotonic()))
    return await _run_task(call, job, display, task, _may_see(call))


async def _run_task(
    call: Call, job: Job, display: Display, task: DisplayTask, shows_screen: bool
) -> DesktopReply:
    deadline = call.arrived + CALL_SECONDS
    try:
        answer, png = await display.ask(task, deadline)
    except DisplayLost:
        return await _report_end(call, job, min(deadline, time.monotonic() + _ENDING_SECONDS))
    if answer.unknown_key_step is not None:
        message = f"Step {answer.unknown_key_step + 1} names an unknown key. No step was taken."
        hint = "Use X11's names, as in Return, Tab, Escape, Left, F5 or ctrl+shift+z."
        raise HitchError(Code.INVALID_ARGUMENTS, message, hint)
    region = task.region
    view = DesktopView(
        job_id=job.id,
        pointer=list(answer.pointer),
        width=region.width * region.zoom,
        height=region.height * region.zoom,
        zoom=region.zoom if region.zoom > 1 else None,
        hint=None if answer.has_window else "No window has the keyboard. See read_job's output.",
    )
    return ToolReply(view, (ToolImage(png, "image/png"),) if shows_screen else ())


async def _report_end(call: Call, job: Job, deadline: float) -> ToolReply[JobResult]:
    """Returns the result of a job whose display has gone, as after a click on Quit."""
    await job.wait(deadline)
    if job.is_running:
        message = f"The display of {job.id} ran out of memory, or stopped answering."
        raise HitchError(Code.JOB_LOST, message, f"See read_job. {_START_HINT}")
    return await wait_for_job(call, job, 0)


def _may_see(call: Call) -> bool:
    return call.may_use(computer_observe.name, computer_observe.scope)


def _find_display(call: Call, untrusted_id: str | None) -> tuple[Job, Display]:
    """Returns one of the caller's displays. Another grant's is as if it did not exist."""
    displays = _open_displays(call).copy()
    own = [
        job
        for job in call.services.jobs.running()
        if job.id in displays and job.record.is_visible(call.workspace.id, call.caller.identity)
    ]
    found = [job for job in own if untrusted_id in (None, job.id)]
    if len(found) == 1:
        return found[0], displays[found[0].id]
    listed = f"Yours: {', '.join(job.id for job in own)}."
    if found:
        raise HitchError(Code.INVALID_ARGUMENTS, "Give job_id: you have several displays.", listed)
    message = f"You have no {'such ' if untrusted_id else ''}display here. One ends with its job."
    raise HitchError(Code.NOT_FOUND, message, listed if own else _START_HINT)


def _open_displays(call: Call) -> Displays:
    require_preview_image(call.services.settings, "displays")
    return call.services.toolset_state.shared(Displays)
