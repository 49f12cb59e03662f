"""Takes a preview call to its browser session, and turns the browser's answer into a reply."""

import asyncio
import base64
import re
import struct

from hitch.browser.preview.messages import (
    MAX_PIXELS,
    MAX_PNG_BYTES,
    ActTask,
    NavigateTask,
    PreviewPage,
    PreviewResult,
    PreviewTask,
)
from hitch.common.errors import Code, HitchError
from hitch.common.locations import HAS_ENGINE
from hitch.common.replies import REPLY_CHARS
from hitch.common.values import Omissible, Value
from hitch.policy.schema import Tier
from hitch.policy.settings import Settings
from hitch.sandbox.jobs.job import Job, JobRecord
from hitch.tools.framework.tool import Call
from hitch.tools.framework.tool_io import ToolImage, ToolReply
from hitch.toolsets.preview.sessions import PreviewSession, PreviewSessions, browser_lost_error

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


class PreviewReply(PreviewPage):
    session_id: str
    width: Omissible[int] = None
    height: Omissible[int] = None


class ClosedPreview(Value):
    session_id: str
    closed: bool = True


async def start_session(call: Call, job_id: str | None, task: NavigateTask) -> ToolReply:
    sessions, deadline = _open_sessions(call), call.arrived + CALL_SECONDS
    job = await asyncio.to_thread(_find_job, call, job_id)
    await asyncio.to_thread(_require_commands, call, job.execution)
    sandbox = await _wait_for_sandbox(job, deadline)
    session = sessions.add(call.caller.id, job.execution)
    try:
        await session.start(sandbox, deadline, call.is_still_granted)
        return build_reply(session.id, await session.ask(task, deadline))
    except BaseException as error:
        # The caller never learns the session's id, so it could not close it.
        session.close()
        if isinstance(error, OSError):
            raise browser_lost_error() from error
        raise


async def run_task(call: Call, session_id: str | None, task: PreviewTask) -> ToolReply:
    session = await _find_session(call, session_id)
    if isinstance(task, NavigateTask | ActTask):
        await asyncio.to_thread(_require_commands, call, session.job)
    return build_reply(session.id, await session.ask(task, call.arrived + CALL_SECONDS))


async def close_session(call: Call, session_id: str | None) -> ToolReply:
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


def build_reply(session_id: str, untrusted: PreviewResult) -> ToolReply:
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


def _require_browser(settings: Settings) -> None:
    if not HAS_ENGINE:
        message = "Previews need a container engine, and hitch runs without one here."
        raise HitchError(Code.NOT_AVAILABLE, message, "The owner can run `hitch up --docker`.")
    if not settings.preview_image:
        hint = "The owner can run `hitch up`, which builds it. Under Compose there are no previews."
        raise HitchError(Code.NOT_AVAILABLE, "The browser's image has not been built.", hint)


def _find_job(call: Call, untrusted_id: str | None) -> Job:
    if untrusted_id is not None:
        return call.find_job(untrusted_id)
    own = [
        job
        for job in call.services.jobs.running()
        if job.execution.is_visible(call.workspace.id, call.caller.identity)
    ]
    if not own:
        message = "No job of yours is running in this workspace."
        raise HitchError(Code.NOT_FOUND, message, _SERVE_HINT)
    if len(own) > 1:
        named = "; ".join(f"{job.id}: {job.execution.command[:60]}" for job in own[:_JOBS_NAMED])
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
    _require_browser(call.services.settings)
    return call.services.toolset_state.shared(PreviewSessions)


def _require_commands(call: Call, job: JobRecord) -> None:
    """Checks that the job's folder still allows commands: a request can make its server act."""
    call.workspace.resolve(job.cwd).require(Tier.WRITE_EXEC)
