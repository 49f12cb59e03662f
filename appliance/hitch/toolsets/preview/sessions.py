"""The open browsers. Each is one grant's, in one workspace, beside one job."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from hitch.browser.preview.messages import Failed, Order, Seen, Task
from hitch.errors import Code, HitchError
from hitch.sandbox.jobs.execution import Execution
from hitch.toolsets.preview.line import Line, launched

MAX_SESSIONS = 8
IDLE_SECONDS = 15 * 60
# The browser is told to give up this much sooner than the bridge would give up on it.
GRACE_SECONDS = 3
LOOK_SECONDS = 1

_START = 'browser_session(action="start") opens one.'


class Session:
    def __init__(self, grant_id: str, job: Execution) -> None:
        self.id = f"browser_{secrets.token_hex(4)}"
        self.grant_id = grant_id
        self.job = job
        # Whatever keeps the container alive.
        self.held = ExitStack()
        self._turn = asyncio.Lock()
        self._line: Line | None = None
        self._is_closed = False
        self._used_at = time.monotonic()

    async def start(self, sandbox: str, deadline: float, is_wanted: Callable[[], bool]) -> None:
        """`is_wanted` may block. The session ends once it is false."""
        async with self._turn, asyncio.timeout_at(deadline):
            folder, launcher = await launched(sandbox, self.held)
            self.held.callback(asyncio.create_task(self._watch(launcher, is_wanted)).cancel)
            self._line = await Line.open(folder, self.held)
        if self._is_closed:
            raise lost()

    async def ask(self, task: Task, deadline: float) -> Seen:
        async with self._turn:
            seconds = deadline - time.monotonic() - GRACE_SECONDS
            if seconds < 1:
                message = "The browser was busy with another call, and this one was not begun."
                raise HitchError(Code.BUSY, message, "Try again.")
            self._used_at = time.monotonic()
            answer = await self._exchange(Order(task=task, seconds=seconds), deadline)
        if isinstance(answer, Failed):
            raise HitchError(answer.code, answer.message, answer.hint)
        return answer

    def close(self) -> None:
        self._line, self._is_closed = None, True
        self.held.close()

    async def _exchange(self, order: Order, deadline: float) -> Seen | Failed:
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
            raise lost()
        return answer

    async def _watch(self, launcher: asyncio.StreamReader, is_wanted: Callable[[], bool]) -> None:
        """The launcher hangs up when the job ends."""
        while (left := self._used_at + IDLE_SECONDS - time.monotonic()) > 0:
            if not await asyncio.to_thread(is_wanted):
                break
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, LOOK_SECONDS)):
                    with suppress(ConnectionError):
                        await launcher.read(1)
                    break
        self.close()


class Sessions:
    """Only the event loop touches them, and nothing is stored."""

    def __init__(self, _folder: Path) -> None:
        self._open: dict[str, Session] = {}

    def add(self, grant_id: str, job: Execution) -> Session:
        if len(self._open) >= MAX_SESSIONS:
            hint = 'End one with browser_session(action="close"), or stop its job.'
            raise HitchError(Code.BUSY, f"{MAX_SESSIONS} browser sessions are open.", hint)
        session = Session(grant_id, job)
        self._open[session.id] = session
        session.held.callback(self._open.pop, session.id)
        return session

    def find(self, grant_id: str, workspace: str, untrusted_id: str | None) -> Session:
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
        raise HitchError(Code.NOT_FOUND, message, listed if own else _START)


def lost() -> HitchError:
    message = "The browser is gone: its job ended, or it ran out of memory or stopped answering."
    return HitchError(Code.JOB_LOST, message, f"See read_job. {_START}")
