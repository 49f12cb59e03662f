"""Talks to one kernel from the bridge's side. All of it runs in the session's thread."""

import asyncio
import json
import time
from concurrent.futures import wait
from contextlib import ExitStack
from importlib.resources import files

from hitch.common.errors import Code, HitchError
from hitch.launcher.containers.sandbox import WORK_DIR
from hitch.sandbox.backend import MESSAGE_FILE, TICK_SECONDS, ExitStatus, SandboxLimit
from hitch.sandbox.commands import CommandService
from hitch.sandbox.request import CommandRequest
from hitch.toolsets.python.cells import Cell, CellReport, KernelInbox, KernelMessage, report_cell

START_SECONDS = 30
# Counted from a call's arrival. It leaves time to apply the changes and to reply.
CELL_DEADLINE_SECONDS = 42

_PYTHON = 'exec "$(command -v python3 || echo python)" -u -c "$@"'


class Interpreter:
    def __init__(self, commands: CommandService, request: CommandRequest, stack: ExitStack) -> None:
        self._inbox = KernelInbox()
        self._cells = 0
        self._cwd = request.cwd_in_project
        self._sandbox = commands.open_session(request, stack)
        kernel = (files(__package__) / "kernel.py").read_text()
        self._sandbox.start(("/bin/sh", "-c", _PYTHON, "sh", kernel, MESSAGE_FILE), self._inbox.add)
        if isinstance(self._receive(time.monotonic() + START_SECONDS), ExitStatus):
            stderr = self._sandbox.take_output().stderr.excerpt(400).text.strip()
            raise HitchError(
                Code.PROGRAM_MISSING,
                f"Python 3.8 or newer did not start in the sandbox: {stderr or 'it said nothing'}",
                "The owner has to choose a sandbox.image that has it. run_command needs none.",
            )

    def refresh(self) -> None:
        self._sandbox.refresh()

    def run(self, cell: Cell) -> CellReport:
        self._cells += 1
        # A cell's own chdir holds until a call names another folder.
        before, self._cwd = self._cwd, cell.request.cwd_in_project
        cwd = None if before == self._cwd else f"{WORK_DIR}/{self._cwd}"
        self._inbox.clear()
        started = time.monotonic()
        self._send({"cell": self._cells, "code": cell.code, "cwd": cwd})
        deadline = min(
            started + cell.request.timeout_ms / 1000, cell.call.arrived + CELL_DEADLINE_SECONDS
        )
        end = self._serve_calls(cell, deadline)
        duration_ms = round((time.monotonic() - started) * 1000)
        output = self._sandbox.take_output()
        # If Python exited, even with 0, the cell did not finish, so its changes are withheld.
        status = (
            ExitStatus(None, end.limit)
            if isinstance(end, ExitStatus)
            else ExitStatus(int(bool(end.error)))
        )
        finished = self._sandbox.apply_changes(status, duration_ms)
        return report_cell(cell.request, cell.calls, self._cells, end, output, finished)

    def idle(self) -> ExitStatus | None:
        """Checks on the kernel between cells.

        Keeps output for the next cell, and drops messages.
        """
        status = self._sandbox.advance(0)
        self._inbox.clear()
        return status

    def _serve_calls(self, cell: Cell, deadline: float) -> KernelMessage | ExitStatus:
        """Answers the cell's tool calls until it is done, or Python has exited."""
        while isinstance(message := self._receive(deadline), KernelMessage):
            if message.cell != self._cells:
                continue
            if message.kind == "done":
                break
            if status := self._answer(cell, message, deadline):
                return status
        return message

    def _answer(self, cell: Cell, untrusted: KernelMessage, deadline: float) -> ExitStatus | None:
        answer = asyncio.run_coroutine_threadsafe(cell.calls.answer(untrusted), cell.loop)
        try:
            while not wait([answer], TICK_SECONDS).done:
                if status := self._kill_if_overdue(deadline) or self._sandbox.advance(0):
                    return status
        finally:
            answer.cancel()
        self._send(answer.result())
        return None

    def _receive(self, deadline: float) -> KernelMessage | ExitStatus:
        # Check the limits before each message, since a cell can send messages for ever.
        seconds = 0.0
        while not (status := self._kill_if_overdue(deadline) or self._sandbox.advance(seconds)):
            if message := self._inbox.take():
                return message
            seconds = TICK_SECONDS
        return status

    def _kill_if_overdue(self, deadline: float) -> ExitStatus | None:
        return self._sandbox.kill(SandboxLimit.TIME) if time.monotonic() >= deadline else None

    def _send(self, message: dict[str, object]) -> None:
        self._sandbox.send(json.dumps(message) + "\n")
