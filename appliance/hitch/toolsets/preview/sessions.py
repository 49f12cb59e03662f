"""Keeps the open browser sessions. Each belongs to one grant, one workspace and one job.

A session talks to its browser's container through two FIFOs. A page may have taken that container
over, so its answers are untrusted.
"""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from pydantic import TypeAdapter

from hitch.browser.preview.messages import (
    MAX_PNG_BYTES,
    DriverRequest,
    PreviewFailure,
    PreviewResult,
    PreviewTask,
)
from hitch.common.errors import Code, HitchError
from hitch.common.replies import REPLY_CHARS
from hitch.launcher.protocol import LaunchDenial, PreviewRequest
from hitch.sandbox.fifo_channel import FifoChannel, lease_container
from hitch.sandbox.jobs.job import JobRecord

# Room for a screenshot in base64, and for a reply's text.
MAX_ANSWER_BYTES = MAX_PNG_BYTES * 4 // 3 + 4 * REPLY_CHARS

_ANSWER: TypeAdapter[PreviewResult | PreviewFailure] = TypeAdapter(PreviewResult | PreviewFailure)

MAX_SESSIONS = 8
IDLE_SECONDS = 15 * 60
# The browser is told to give up this much sooner than the bridge would give up on it.
GRACE_SECONDS = 3
POLL_SECONDS = 1

_START_HINT = 'browser_session(action="start") opens one.'
_DENIED_HINT = "See with read_job that the job runs. If it does, the owner should run `hitch up`."


class PreviewSession:
    def __init__(self, grant_id: str, job: JobRecord) -> None:
        self.id = f"browser_{secrets.token_hex(4)}"
        self.grant_id = grant_id
        self.job = job
        # Closing this ends the container.
        self.resources = ExitStack()
        self._lock = asyncio.Lock()
        self._channel: FifoChannel | None = None
        self._is_closed = False
        self._used_at = time.monotonic()

    async def start(self, sandbox: str, deadline: float, is_granted: Callable[[], bool]) -> None:
        """Starts the browser. The session ends once `is_granted`, which may block, is false."""
        async with self._lock, asyncio.timeout_at(deadline):
            lease = await lease_container(PreviewRequest(loopback_of=sandbox), self.resources)
            if isinstance(lease, LaunchDenial):
                raise HitchError(
                    Code.BROWSER_LAUNCH_FAILED, f"No browser: {lease.problem}.", _DENIED_HINT
                )
            folder, launcher = lease
            self.resources.callback(asyncio.create_task(self._watch(launcher, is_granted)).cancel)
            self._channel = await FifoChannel.open(folder, MAX_ANSWER_BYTES, self.resources)
        if self._is_closed:
            raise browser_lost_error()

    async def ask(self, task: PreviewTask, deadline: float) -> PreviewResult:
        async with self._lock:
            seconds = deadline - time.monotonic() - GRACE_SECONDS
            if seconds < 1:
                message = "The browser was busy with another call, and this one was not begun."
                raise HitchError(Code.BUSY, message, "Try again.")
            self._used_at = time.monotonic()
            answer = await self._exchange(DriverRequest(task=task, seconds=seconds), deadline)
        if isinstance(answer, PreviewFailure):
            raise HitchError(answer.code, answer.message, answer.hint)
        return answer

    def close(self) -> None:
        self._channel, self._is_closed = None, True
        self.resources.close()

    async def _exchange(
        self, request: DriverRequest, deadline: float
    ) -> PreviewResult | PreviewFailure:
        answer = None
        try:
            with suppress(ValueError, TimeoutError):
                async with asyncio.timeout_at(deadline):
                    if self._channel:
                        answer = _ANSWER.validate_json(await self._channel.ask(request))
        finally:
            # Close on cancellation too: a late answer would be taken for the next request's.
            if answer is None:
                self.close()
        if answer is None:
            raise browser_lost_error()
        return answer

    async def _watch(self, launcher: asyncio.StreamReader, is_granted: Callable[[], bool]) -> None:
        """Closes the session when it is idle or revoked, or the launcher hangs up at job's end."""
        while (left := self._used_at + IDLE_SECONDS - time.monotonic()) > 0:
            if not await asyncio.to_thread(is_granted):
                break
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, POLL_SECONDS)):
                    with suppress(ConnectionError):
                        await launcher.read(1)
                    break
        self.close()


class PreviewSessions:
    """The open sessions, kept only in memory. Use it only on the bridge's event loop."""

    def __init__(self) -> None:
        self._open: dict[str, PreviewSession] = {}

    def add(self, grant_id: str, job: JobRecord) -> PreviewSession:
        if len(self._open) >= MAX_SESSIONS:
            hint = 'End one with browser_session(action="close"), or stop its job.'
            raise HitchError(Code.BUSY, f"{MAX_SESSIONS} browser sessions are open.", hint)
        session = PreviewSession(grant_id, job)
        self._open[session.id] = session
        session.resources.callback(self._open.pop, session.id)
        return session

    def find(self, grant_id: str, workspace: str, untrusted_id: str | None) -> PreviewSession:
        own = [
            each
            for each in self._open.values()
            if (each.grant_id, each.job.workspace) == (grant_id, workspace)
        ]
        found = [each for each in own if untrusted_id in (None, each.id)]
        if len(found) == 1:
            return found[0]
        listed = f"Yours: {', '.join(f'{each.id} (of {each.job.id})' for each in own)}."
        if found:
            raise HitchError(Code.INVALID_ARGUMENTS, "Give session_id: several are open.", listed)
        message = (
            f"You have no {'such ' if untrusted_id else ''}browser session here. "
            f"One ends with its job, or after {IDLE_SECONDS // 60} minutes unused."
        )
        raise HitchError(Code.NOT_FOUND, message, listed if own else _START_HINT)


def browser_lost_error() -> HitchError:
    message = "The browser is gone: its job ended, or it ran out of memory or stopped answering."
    return HitchError(Code.JOB_LOST, message, f"See read_job. {_START_HINT}")
