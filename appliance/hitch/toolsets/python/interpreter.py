"""The bridge's side of one kernel. All of it runs in the session's thread."""

import asyncio
import json
import time
from concurrent.futures import wait
from contextlib import ExitStack
from importlib.resources import files

from hitch.containers.sandbox import IO, VIEW
from hitch.errors import Code, HitchError
from hitch.sandbox.commands import Commands
from hitch.sandbox.process import TICK_SECONDS, Ending, Limit
from hitch.sandbox.requests import Request
from hitch.toolsets.python.cell import Cell
from hitch.toolsets.python.messages import Inbox, Message
from hitch.toolsets.python.report import Ran, ran

START_SECONDS = 30
# From a call's arrival. It leaves time to land the changes and to reply.
LAST_SECOND = 42

_PYTHON = 'exec "$(command -v python3 || echo python)" -u -c "$@"'


class Interpreter:
    def __init__(self, commands: Commands, request: Request, stack: ExitStack) -> None:
        self._inbox = Inbox()
        self._cells = 0
        self._cwd = request.cwd_in_project
        self._resident = commands.reside(request, stack)
        self._process = self._resident.process
        kernel = (files(__package__) / "kernel.py").read_text()
        self._resident.start(
            ("/bin/sh", "-c", _PYTHON, "sh", kernel, f"{IO}/status"), self._inbox.add
        )
        if isinstance(self._next(time.monotonic() + START_SECONDS), Ending):
            said = self._resident.take_output().stderr.excerpt(400).text.strip()
            raise HitchError(
                Code.PROGRAM_MISSING,
                f"Python 3.8 or newer did not start in the sandbox: {said or 'it said nothing'}",
                "The owner has to choose a sandbox.image that has it. run_command needs none.",
            )

    def refresh(self) -> None:
        self._resident.refresh()

    def run(self, cell: Cell) -> Ran:
        self._cells += 1
        # A cell's own chdir holds until a call names another folder.
        before, self._cwd = self._cwd, cell.request.cwd_in_project
        cwd = None if before == self._cwd else f"{VIEW}/{self._cwd}"
        self._inbox.clear()
        started = time.monotonic()
        self._send({"cell": self._cells, "code": cell.code, "cwd": cwd})
        deadline = min(started + cell.request.timeout_ms / 1000, cell.call.arrived + LAST_SECOND)
        end = self._served(cell, deadline)
        duration_ms, output = (
            round((time.monotonic() - started) * 1000),
            self._resident.take_output(),
        )
        # However Python ended, the cell did not, so its changes are withheld.
        ending = (
            Ending(None, end.limit) if isinstance(end, Ending) else Ending(int(bool(end.error)))
        )
        finished = self._resident.settle(ending, duration_ms)
        return ran(cell.request, cell.calls, self._cells, end, output, finished)

    def rest(self) -> Ending | None:
        """Between cells. Output is kept for the next one, and no message is heard."""
        ending = self._process.advance(0)
        self._inbox.clear()
        return ending

    def _served(self, cell: Cell, deadline: float) -> Message | Ending:
        while isinstance(heard := self._next(deadline), Message):
            if heard.cell != self._cells:
                continue
            if heard.kind == "done":
                break
            if ending := self._answer(cell, heard, deadline):
                return ending
        return heard

    def _answer(self, cell: Cell, untrusted: Message, deadline: float) -> Ending | None:
        answer = asyncio.run_coroutine_threadsafe(cell.calls.answer(untrusted), cell.loop)
        try:
            while not wait([answer], TICK_SECONDS).done:
                if ending := self._overdue(deadline) or self._process.advance(0):
                    return ending
        finally:
            answer.cancel()
        self._send(answer.result())
        return None

    def _next(self, deadline: float) -> Message | Ending:
        # The limits are looked at before each message, since there may be no end of those.
        seconds = 0.0
        while not (ending := self._overdue(deadline) or self._process.advance(seconds)):
            if message := self._inbox.take():
                return message
            seconds = TICK_SECONDS
        return ending

    def _overdue(self, deadline: float) -> Ending | None:
        return self._process.kill(Limit.TIME) if time.monotonic() >= deadline else None

    def _send(self, message: dict[str, object]) -> None:
        self._resident.send(json.dumps(message) + "\n")
