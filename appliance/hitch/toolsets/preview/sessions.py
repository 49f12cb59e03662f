"""MERGED: write one docstring for this file.

The way to one preview's container. A page may have taken it over, so nothing is believed.

The open browsers. Each is one grant's, in one workspace, beside one job.
"""

import asyncio
import os
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path
from typing import Literal, Self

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
from hitch.launcher.containers.sandbox import PREVIEW_ANSWERS, PREVIEW_REQUESTS
from hitch.launcher.protocol import SOCKET, LaunchDenial, PreviewLease, PreviewRequest, Slot
from hitch.sandbox.jobs.job import JobRecord

# A screenshot in base64, and a reply's text.
MAX_ANSWER_BYTES = MAX_PNG_BYTES * 4 // 3 + 4 * REPLY_CHARS

_LEASE: TypeAdapter[PreviewLease | LaunchDenial] = TypeAdapter(PreviewLease | LaunchDenial)
_ANSWER: TypeAdapter[PreviewResult | PreviewFailure] = TypeAdapter(PreviewResult | PreviewFailure)


class _PreviewChannel:
    def __init__(self, answers: asyncio.StreamReader, orders: asyncio.WriteTransport) -> None:
        self._answers = answers
        self._orders = orders

    @classmethod
    async def open(cls, folder: Path, held: ExitStack) -> Self:
        loop, answers = asyncio.get_running_loop(), asyncio.StreamReader(MAX_ANSWER_BYTES)
        # Never read. With it the FIFO opens for writing before the container has its end.
        held.enter_context(_open_fifo(folder / PREVIEW_REQUESTS, "rb"))
        orders, _ = await loop.connect_write_pipe(
            asyncio.Protocol, _open_fifo(folder / PREVIEW_REQUESTS, "wb")
        )
        held.callback(_abort, orders)
        reading, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(answers),
            _open_fifo(folder / PREVIEW_ANSWERS, "rb"),
        )
        held.callback(reading.close)
        return cls(answers, orders)

    async def ask(self, order: DriverRequest) -> PreviewResult | PreviewFailure:
        """Raises ValueError for anything but an answer, and so when the container is gone."""
        self._orders.write(order.model_dump_json().encode() + b"\n")
        return _ANSWER.validate_json(await self._answers.readline())


async def _launch_browser(sandbox: str, held: ExitStack) -> tuple[Path, asyncio.StreamReader]:
    """The folder of the FIFOs, and a stream that ends when the container does."""
    try:
        launcher, asking = await asyncio.open_unix_connection(SOCKET)
        held.callback(asking.close)
        asking.write(PreviewRequest(beside=sandbox).model_dump_json().encode() + b"\n")
        grant = _LEASE.validate_json(await launcher.readline())
    except (OSError, ValueError):
        grant = LaunchDenial(problem="the job has ended, or the launcher does not answer")
    if isinstance(grant, LaunchDenial):
        hint = "See with read_job that the job runs. If it does, the owner should run `hitch up`."
        raise HitchError(Code.BROWSER_LAUNCH_FAILED, f"No browser: {grant.problem}.", hint)
    return Slot(grant.slot).io, launcher


def _abort(orders: asyncio.WriteTransport) -> None:
    """`close` would wait for ever for a browser that does not read."""
    if not orders.is_closing():
        orders.abort()


def _open_fifo(path: Path, mode: Literal["rb", "wb"]) -> FileIO:
    return FileIO(path, mode, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


MAX_SESSIONS = 8
IDLE_SECONDS = 15 * 60
# The browser is told to give up this much sooner than the bridge would give up on it.
GRACE_SECONDS = 3
POLL_SECONDS = 1

_START_HINT = 'browser_session(action="start") opens one.'


class PreviewSession:
    def __init__(self, grant_id: str, job: JobRecord) -> None:
        self.id = f"browser_{secrets.token_hex(4)}"
        self.grant_id = grant_id
        self.job = job
        # Whatever keeps the container alive.
        self.held = ExitStack()
        self._turn = asyncio.Lock()
        self._line: _PreviewChannel | None = None
        self._is_closed = False
        self._used_at = time.monotonic()

    async def start(self, sandbox: str, deadline: float, is_wanted: Callable[[], bool]) -> None:
        """`is_wanted` may block. The session ends once it is false."""
        async with self._turn, asyncio.timeout_at(deadline):
            folder, launcher = await _launch_browser(sandbox, self.held)
            self.held.callback(asyncio.create_task(self._watch(launcher, is_wanted)).cancel)
            self._line = await _PreviewChannel.open(folder, self.held)
        if self._is_closed:
            raise browser_lost_error()

    async def ask(self, task: PreviewTask, deadline: float) -> PreviewResult:
        async with self._turn:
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
        self._line, self._is_closed = None, True
        self.held.close()

    async def _exchange(
        self, order: DriverRequest, deadline: float
    ) -> PreviewResult | PreviewFailure:
        answer = None
        try:
            with suppress(ValueError, TimeoutError):
                async with asyncio.timeout_at(deadline):
                    answer = await self._line.ask(order) if self._line else None
        finally:
            # Also when the call is cancelled: a late answer would be taken for the next one.
            if answer is None:
                self.close()
        if answer is None:
            raise browser_lost_error()
        return answer

    async def _watch(self, launcher: asyncio.StreamReader, is_wanted: Callable[[], bool]) -> None:
        """The launcher hangs up when the job ends."""
        while (left := self._used_at + IDLE_SECONDS - time.monotonic()) > 0:
            if not await asyncio.to_thread(is_wanted):
                break
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, POLL_SECONDS)):
                    with suppress(ConnectionError):
                        await launcher.read(1)
                    break
        self.close()


class PreviewSessions:
    """Only the event loop touches them, and nothing is stored."""

    def __init__(self, _folder: Path) -> None:
        self._open: dict[str, PreviewSession] = {}

    def add(self, grant_id: str, job: JobRecord) -> PreviewSession:
        if len(self._open) >= MAX_SESSIONS:
            hint = 'End one with browser_session(action="close"), or stop its job.'
            raise HitchError(Code.BUSY, f"{MAX_SESSIONS} browser sessions are open.", hint)
        session = PreviewSession(grant_id, job)
        self._open[session.id] = session
        session.held.callback(self._open.pop, session.id)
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
