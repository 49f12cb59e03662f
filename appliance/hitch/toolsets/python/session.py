"""A session's life: one thread, which owns the sandbox from the first cell to the end."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import InvalidStateError
from contextlib import ExitStack, suppress

from hitch.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.sandbox.lease import unavailable
from hitch.sandbox.process import TICK_SECONDS
from hitch.toolsets.python.cell import Cell
from hitch.toolsets.python.interpreter import LAST_SECOND, Interpreter
from hitch.toolsets.python.report import Ran

IDLE_SECONDS = 30 * 60
# How often an idle session's right to exist is looked at.
CHECK_SECONDS = 1
# A cell is not begun with less time than this, or than it asked for, left to its call.
_LEAST_SECONDS = 10

log = logging.getLogger("hitch.python")


def lost(why: str) -> HitchError:
    hint = "Send the cell again. It will start an empty session."
    return HitchError(Code.JOB_LOST, f"The session and its variables are gone. {why}", hint)


class Session:
    def __init__(self, first: Cell, on_end: Callable[[str | None], None]) -> None:
        """`on_end` is given the reason, unless a cell's reply tells it."""
        self.used_at = time.monotonic()
        self.is_busy = True
        self._on_end = on_end
        self._cell = first
        self._lock = threading.Lock()
        # The next cell, or the reason to end.
        self._orders: queue.SimpleQueue[Cell | str] = queue.SimpleQueue()
        self._is_over = self._has_state = False
        self._thread = threading.Thread(target=self._live, daemon=True)

    def begin(self) -> None:
        self._thread.start()

    def offer(self, order: Cell | str) -> bool:
        """A cell to run, or a reason to end. False if it has ended, and `on_end` has returned."""
        with self._lock:
            if self._is_over:
                return False
            if self.is_busy:
                hint = "Wait for it, or use another session_id."
                raise HitchError(Code.BUSY, "The session is still busy with a cell.", hint)
            self.is_busy = True
            if isinstance(order, Cell):
                self._cell = order
            self._orders.put(order)
            return True

    def join(self) -> None:
        self._thread.join()

    def _live(self) -> None:
        end: Ran | HitchError
        try:
            with ExitStack() as stack:
                end = self._work(
                    Interpreter(self._cell.call.services.commands, self._cell.request, stack)
                )
        except HitchError as error:
            end = error
        except OSError as error:
            end = unavailable(f"{error.strerror or error}, and nothing was kept")
        except Exception:
            log.exception("A Python session failed")
            end = HitchError(Code.INTERNAL_ERROR, "hitch itself failed.", "Try once more.")
        with self._lock:
            self._is_over = True
            why = end.message if isinstance(end, HitchError) else "Its last cell did not finish."
            self._on_end(why if self._cell.reply.done() else None)
        if isinstance(end, HitchError) and self._has_state:
            end = lost(end.message)
        self._reply(end)

    def _work(self, interpreter: Interpreter) -> Ran:
        """Gives the reply of the cell with which Python ended."""
        while True:
            reply = self._cell.context.run(self._run, interpreter)
            if isinstance(reply, Ran) and reply.status in ("timeout", "died"):
                return reply
            with self._lock:
                self.is_busy, self.used_at = False, time.monotonic()
                self._reply(reply)
            self._await_cell(interpreter)
            interpreter.refresh()

    def _run(self, interpreter: Interpreter) -> Ran | HitchError:
        cell = self._cell
        left = cell.call.arrived + LAST_SECOND - time.monotonic()
        if left < min(_LEAST_SECONDS, cell.request.timeout_ms / 1000) or cell.reply.cancelled():
            message = "Copying the project took the call's time, so the cell has not run."
            return HitchError(Code.BUSY, message, "Send it again.")
        reply = interpreter.run(cell)
        self._has_state = True
        return reply

    def _await_cell(self, interpreter: Interpreter) -> None:
        checked_at = time.monotonic()
        while True:
            with suppress(queue.Empty):
                if isinstance(order := self._orders.get(timeout=TICK_SECONDS), Cell):
                    return
                raise _ended(order)
            if ending := interpreter.rest():
                limit = f", at the limit sandbox.{ending.limit}" if ending.limit else ""
                raise _ended(f"Python ended between two cells{limit}.")
            if (now := time.monotonic()) - checked_at >= CHECK_SECONDS:
                checked_at = now
                self._check()

    def _check(self) -> None:
        request = self._cell.request
        if time.monotonic() - self.used_at > IDLE_SECONDS:
            raise _ended(f"It was idle for {IDLE_SECONDS // 60} minutes.")
        if not self._cell.call.is_still_granted():
            raise _ended("Its client was disconnected from the workspace.")
        request.workspace.again(request.cwd).require(Tier.WRITE_EXEC)

    def _reply(self, reply: Ran | HitchError) -> None:
        with suppress(InvalidStateError):  # It has had its reply, or its caller has gone.
            if isinstance(reply, Ran):
                self._cell.reply.set_result(reply)
            else:
                self._cell.reply.set_exception(reply)


def _ended(why: str) -> HitchError:
    return HitchError(Code.JOB_LOST, why, "Start it again.")
