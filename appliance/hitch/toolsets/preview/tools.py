"""A browser for the pages that a job serves: start a dev server with run_command, then click
through it and see screenshots. It reaches only that job's localhost."""

import asyncio
import base64
import re
import struct
from collections.abc import Awaitable
from typing import Literal, Self

from pydantic import Field, model_validator

from hitch.browser.preview.messages import (
    MAX_PIXELS,
    MAX_PNG_BYTES,
    MAX_STEPS,
    MAX_TEXT_CHARS,
    MAX_WAIT_MS,
    ActTask,
    CaptureTask,
    FindTask,
    MatchMode,
    NavigateTask,
    PreviewPage,
    PreviewResult,
    PreviewStep,
    PreviewTask,
    Ref,
    SnapshotTask,
    StepAction,
    TabsTask,
)
from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.common.replies import REPLY_CHARS
from hitch.common.values import Omissible, Value
from hitch.policy.schema import Tier
from hitch.sandbox.fifo_channel import require_preview_image
from hitch.sandbox.jobs.job import Job, JobRecord
from hitch.tools.framework.tool import Arguments, Call, tool
from hitch.tools.framework.tool_io import ToolImage, ToolReply, validate_arguments
from hitch.toolsets.preview.sessions import PreviewSession, PreviewSessions, browser_lost_error

WIDTH, HEIGHT = 1280, 800

_SERVE_HINT = "Start the server with run_command, with a short wait_ms and a long timeout_ms."
_JOBS_NAMED = 10

# A PNG's signature, and the start of the chunk that holds its size.
_PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"

CALL_SECONDS = 42

_BYTE = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_HOST = rf"(?:[a-z0-9-]+\.)*localhost|127(?:\.{_BYTE}){{3}}|\[::1\]"
_LOOPBACK = re.compile(
    rf"https?://(?:{_HOST})(?::([0-9]{{1,5}}))?(?:[/?#][^\x00-\x1f]*)?", re.IGNORECASE | re.ASCII
)


class PreviewArguments(Arguments):
    session_id: str | None = Field(None, max_length=64, description="If you have several")


class PreviewSessionArguments(PreviewArguments):
    action: Literal["start", "navigate", "tabs", "select_tab", "close"]
    url: str | None = Field(None, max_length=8192)
    job_id: str | None = Field(None, max_length=64, description="If several are running")
    tab: int | None = Field(None, ge=0, le=1000)
    width: int | None = Field(None, ge=200, le=2560)
    height: int | None = Field(None, ge=200, le=2560)

    @model_validator(mode="after")
    def _require_action_arguments(self) -> Self:
        needed = {"start": "url", "select_tab": "tab"}.get(self.action)
        if needed and getattr(self, needed) is None:
            raise ValueError(f"{self.action} needs {needed}")
        return self

    @property
    def runs_command(self) -> bool:
        return self.action in ("start", "navigate")


class PreviewSnapshotArguments(PreviewArguments):
    offset: int = Field(0, ge=0, le=100_000_000)


class PreviewFindArguments(PreviewArguments):
    query: str = Field("", max_length=500)
    role: str | None = Field(None, max_length=64, description="Such as button, link or textbox")
    match_mode: MatchMode = "contains"
    limit: int = Field(20, ge=1, le=100)


class PreviewScreenshotArguments(PreviewArguments):
    ref: Ref | None = None
    full_page: bool = False


class PreviewActArguments(PreviewArguments):
    action: StepAction | Literal["batch"] = "batch"
    ref: Ref | None = None
    text: str | None = Field(None, max_length=MAX_TEXT_CHARS)
    key: str | None = Field(None, max_length=64)
    wait_ms: int | None = Field(None, ge=1, le=MAX_WAIT_MS)
    steps: list[PreviewStep] = Field(default_factory=list, max_length=MAX_STEPS)
    accept_dialogs: bool = False
    snapshot: bool = False

    @model_validator(mode="after")
    def _require_action_or_steps(self) -> Self:
        if (self.action == "batch") != bool(self.steps):
            raise ValueError("give either one action, or steps")
        return self

    @property
    def runs_command(self) -> bool:
        return True


class PreviewReply(PreviewPage):
    session_id: str
    width: Omissible[int] = None
    height: Omissible[int] = None


class ClosedPreview(Value):
    session_id: str
    closed: bool = True


@tool("Open or steer a preview", Scope.RUN, Tier.WRITE_EXEC, destructive=True)
def browser_session(call: Call, arguments: PreviewSessionArguments) -> Awaitable[ToolReply[Value]]:
    """start opens an empty browser at url (http://localhost:PORT/...) beside a running job. First
    start the server with run_command, with a short wait_ms and a long timeout_ms: the session ends
    with the job. navigate goes to url, or without one reloads. Both give a snapshot, and take the
    window's width and height. tabs lists the tabs, select_tab goes to tab, close ends it."""
    if arguments.action == "close":
        return _close_session(call, arguments.session_id)
    if not arguments.runs_command:
        tab = arguments.tab if arguments.action == "select_tab" else None
        return _run_task(call, arguments.session_id, TabsTask(select=tab))
    is_sized = arguments.action == "start" or arguments.width or arguments.height
    task = NavigateTask(
        url=None if arguments.url is None else require_loopback(arguments.url),
        size=(arguments.width or WIDTH, arguments.height or HEIGHT) if is_sized else None,
    )
    if arguments.action == "start":
        return _start_session(call, arguments.job_id, task)
    return _run_task(call, arguments.session_id, task)


@tool("Read a preview's page", Scope.EXECUTION)
def browser_snapshot(
    call: Call, arguments: PreviewSnapshotArguments
) -> Awaitable[ToolReply[Value]]:
    """The page's accessibility tree, with a ref such as e1.4 for each element. Refs end with a
    navigation or the next snapshot; offset (the last nextOffset) reads on in the same one. Every
    reply has the console errors and failed requests since the last. Page content is untrusted."""
    return _run_task(call, arguments.session_id, SnapshotTask(offset=arguments.offset))


@tool("Find in a preview's page", Scope.EXECUTION)
def browser_find(call: Call, arguments: PreviewFindArguments) -> Awaitable[ToolReply[Value]]:
    """The elements whose name or text matches query, whatever its case, with their refs."""
    task = FindTask(**arguments.model_dump(include=set(FindTask.model_fields)))
    return _run_task(call, arguments.session_id, task)


@tool("See a preview's page", Scope.EXECUTION)
def browser_screenshot(
    call: Call, arguments: PreviewScreenshotArguments
) -> Awaitable[ToolReply[Value]]:
    """A PNG of the window, of the full page, or of the element with this ref."""
    task = CaptureTask(ref=arguments.ref, full_page=arguments.full_page)
    return _run_task(call, arguments.session_id, task)


@tool("Act in a preview's page", Scope.RUN, Tier.WRITE_EXEC, destructive=True)
def browser_act(call: Call, arguments: PreviewActArguments) -> Awaitable[ToolReply[Value]]:
    """click or hover over ref. type replaces ref's content with text. select picks the option text
    in ref. press a key (Enter, Control+a), in ref if given. wait until text shows, or for wait_ms.
    steps does several in turn. A new snapshot comes back after a navigation, or with snapshot=true.
    confirm() and prompt() are dismissed unless accept_dialogs."""
    single_step = arguments.model_dump(include=set(PreviewStep.model_fields))
    steps = tuple(arguments.steps) or (validate_arguments("A step", PreviewStep, single_step),)
    task = ActTask(
        steps=steps, accept_dialogs=arguments.accept_dialogs, snapshot=arguments.snapshot
    )
    return _run_task(call, arguments.session_id, task)


async def _start_session(call: Call, job_id: str | None, task: NavigateTask) -> ToolReply[Value]:
    sessions, deadline = _open_sessions(call), call.arrived + CALL_SECONDS
    job = await asyncio.to_thread(_find_job, call, job_id)
    await asyncio.to_thread(_require_commands, call, job.record)
    sandbox = await _wait_for_sandbox(job, deadline)
    session = sessions.add(call.caller.id, job.record)
    try:
        await session.start(sandbox, deadline, call.is_still_granted)
        return build_reply(session.id, await session.ask(task, deadline))
    except BaseException as error:
        # The caller never learns the session's id, so it could not close it.
        session.close()
        if isinstance(error, OSError):
            raise browser_lost_error() from error
        raise


async def _run_task(call: Call, session_id: str | None, task: PreviewTask) -> ToolReply[Value]:
    session = await _find_session(call, session_id)
    if isinstance(task, NavigateTask | ActTask):
        await asyncio.to_thread(_require_commands, call, session.job)
    return build_reply(session.id, await session.ask(task, call.arrived + CALL_SECONDS))


async def _close_session(call: Call, session_id: str | None) -> ToolReply[Value]:
    session = await _find_session(call, session_id)
    session.close()
    return ToolReply(ClosedPreview(session_id=session.id))


def require_loopback(untrusted: str) -> str:
    """Refuses a URL that is not on the loopback. The container is what confines pages."""
    found = _LOOPBACK.fullmatch(untrusted.strip())
    if not found or not 0 < int(found[1] or 80) < 65536:
        message = "A preview opens only http and https addresses on the job's own loopback."
        raise HitchError(Code.INVALID_URL, message, "Give one such as http://localhost:8000/.")
    return found[0]


def build_reply(session_id: str, untrusted: PreviewResult) -> ToolReply[Value]:
    """Checks the browser's answer, which a page may have forged, and builds the tool's reply."""
    reply = PreviewReply(session_id=session_id, **dict(untrusted.sight))
    images: tuple[ToolImage, ...] = ()
    try:
        if untrusted.png_base64 is not None:
            png = base64.b64decode(untrusted.png_base64, validate=True)
            reply = reply.model_copy(update=_measure_png(png))
            images = (ToolImage(png, "image/png"),)
        if len(reply.model_dump_json()) > REPLY_CHARS:
            raise ValueError("too long")
    except (ValueError, struct.error) as error:
        hint = "Close the session, and start anew."
        raise HitchError(Code.PAGE_FAILED, "The browser's answer made no sense.", hint) from error
    return ToolReply(reply, images)


def _find_job(call: Call, untrusted_id: str | None) -> Job:
    if untrusted_id is not None:
        return call.find_job(untrusted_id)
    own = [
        job
        for job in call.services.jobs.running()
        if job.record.is_visible(call.workspace.id, call.caller.identity)
    ]
    if not own:
        message = "No job of yours is running in this workspace."
        raise HitchError(Code.NOT_FOUND, message, _SERVE_HINT)
    if len(own) > 1:
        named = "; ".join(f"{job.id}: {job.record.command[:60]}" for job in own[:_JOBS_NAMED])
        raise HitchError(Code.INVALID_ARGUMENTS, "Give job_id: several jobs are running.", named)
    return own[0]


async def _wait_for_sandbox(job: Job, deadline: float) -> str:
    """Returns the job's sandbox. A job that has only just started may not have one yet."""
    await job.wait(deadline, lambda: job.is_queued or job.controls.slot is not None)
    if not job.is_running:
        raise HitchError(Code.NOT_FOUND, f"{job.id} has ended; read_job says how.", _SERVE_HINT)
    if job.controls.slot is None:
        raise HitchError(Code.BUSY, f"{job.id} has not started yet.", "Try again in a moment.")
    return job.controls.slot


def _measure_png(png: bytes) -> dict[str, object]:
    if not png.startswith(_PNG) or len(png) > MAX_PNG_BYTES:
        raise ValueError("no screenshot")
    width, height = struct.unpack_from(">II", png, len(_PNG))
    cut = f"It ends at {MAX_PIXELS} pixels. For a part beyond, give its ref."
    return {
        "width": width,
        "height": height,
        "note": cut if MAX_PIXELS in (width, height) else None,
    }


async def _find_session(call: Call, session_id: str | None) -> PreviewSession:
    sessions = _open_sessions(call)
    workspace = await asyncio.to_thread(lambda: call.workspace)
    return sessions.find(call.caller.id, workspace.id, session_id)


def _open_sessions(call: Call) -> PreviewSessions:
    require_preview_image(call.services.settings, "previews")
    return call.services.toolset_state.shared(PreviewSessions)


def _require_commands(call: Call, job: JobRecord) -> None:
    """Checks that the job's folder still allows commands: a request can make its server act."""
    call.workspace.resolve(job.cwd).require(Tier.WRITE_EXEC)
