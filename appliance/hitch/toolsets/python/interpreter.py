"""The bridge's side of one kernel. All of it runs in the session's thread."""

import asyncio
import json
import time
from concurrent.futures import wait
from contextlib import ExitStack
from importlib.resources import files

from hitch.common.errors import Code, HitchError
from hitch.launcher.containers.sandbox import IO, VIEW
from hitch.sandbox.backend import TICK_SECONDS, ExitStatus, SandboxLimit
from hitch.sandbox.commands import CommandService
from hitch.sandbox.request import CommandRequest
from hitch.toolsets.python.cells import Cell, CellReport, KernelInbox, KernelMessage, report_cell

START_SECONDS = 30
# From a call's arrival. It leaves time to land the changes and to reply.
CELL_DEADLINE_SECONDS = 42

_PYTHON = 'exec "$(command -v python3 || echo python)" -u -c "$@"'


class Interpreter:
    def __init__(self, commands: CommandService, request: CommandRequest, stack: ExitStack) -> None:
        self._inbox = KernelInbox()
        self._cells = 0
        self._cwd = request.cwd_in_project
        self._resident = commands.open_session(request, stack)
        self._process = self._resident.process
        kernel = (files(__package__) / "kernel.py").read_text()
        self._resident.start(
            ("/bin/sh", "-c", _PYTHON, "sh", kernel, f"{IO}/status"), self._inbox.add
        )
        if isinstance(self._next(time.monotonic() + START_SECONDS), ExitStatus):
            said = self._resident.take_output().stderr.excerpt(400).text.strip()
            raise HitchError(
                Code.PROGRAM_MISSING,
                f"Python 3.8 or newer did not start in the sandbox: {said or 'it said nothing'}",
                "The owner has to choose a sandbox.image that has it. run_command needs none.",
            )

    def refresh(self) -> None:
        self._resident.refresh()

    def run(self, cell: Cell) -> CellReport:
        self._cells += 1
        # A cell's own chdir holds until a call names another folder.
        before, self._cwd = self._cwd, cell.request.cwd_in_project
        cwd = None if before == self._cwd else f"{VIEW}/{self._cwd}"
        self._inbox.clear()
        started = time.monotonic()
        self._send({"cell": self._cells, "code": cell.code, "cwd": cwd})
        deadline = min(
            started + cell.request.timeout_ms / 1000, cell.call.arrived + CELL_DEADLINE_SECONDS
        )
        end = self._served(cell, deadline)
        duration_ms, output = (
            round((time.monotonic() - started) * 1000),
            self._resident.take_output(),
        )
        # However Python ended, the cell did not, so its changes are withheld.
        ending = (
            ExitStatus(None, end.limit)
            if isinstance(end, ExitStatus)
            else ExitStatus(int(bool(end.error)))
        )
        finished = self._resident.settle(ending, duration_ms)
        return report_cell(cell.request, cell.calls, self._cells, end, output, finished)

    def rest(self) -> ExitStatus | None:
        """Between cells. Output is kept for the next one, and no message is heard."""
        ending = self._process.advance(0)
        self._inbox.clear()
        return ending

    def _served(self, cell: Cell, deadline: float) -> KernelMessage | ExitStatus:
        while isinstance(heard := self._next(deadline), KernelMessage):
            if heard.cell != self._cells:
                continue
            if heard.kind == "done":
                break
            if ending := self._answer(cell, heard, deadline):
                return ending
        return heard

    def _answer(self, cell: Cell, untrusted: KernelMessage, deadline: float) -> ExitStatus | None:
        answer = asyncio.run_coroutine_threadsafe(cell.calls.answer(untrusted), cell.loop)
        try:
            while not wait([answer], TICK_SECONDS).done:
                if ending := self._overdue(deadline) or self._process.advance(0):
                    return ending
        finally:
            answer.cancel()
        self._send(answer.result())
        return None

    def _next(self, deadline: float) -> KernelMessage | ExitStatus:
        # The limits are looked at before each message, since there may be no end of those.
        seconds = 0.0
        while not (ending := self._overdue(deadline) or self._process.advance(seconds)):
            if message := self._inbox.take():
                return message
            seconds = TICK_SECONDS
        return ending

    def _overdue(self, deadline: float) -> ExitStatus | None:
        return self._process.kill(SandboxLimit.TIME) if time.monotonic() >= deadline else None

    def _send(self, message: dict[str, object]) -> None:
        self._resident.send(json.dumps(message) + "\n")
