"""MERGED: write one docstring for this file.

A session's life: one thread, which owns the sandbox from the first cell to the end.

The sessions of one instance: those that live, and those whose end has yet to be told.
"""

import hashlib
import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import InvalidStateError
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hitch.common.callers import Identity
from hitch.common.database import Database
from hitch.common.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.sandbox.backend import TICK_SECONDS, sandbox_unavailable
from hitch.toolsets.python.cells import Cell, CellReport
from hitch.toolsets.python.interpreter import CELL_DEADLINE_SECONDS, Interpreter

IDLE_SECONDS = 30 * 60
# How often an idle session's right to exist is looked at.
CHECK_SECONDS = 1
# A cell is not begun with less time than this, or than it asked for, left to its call.
_MIN_CELL_SECONDS = 10

log = logging.getLogger("hitch.python")


def _session_lost_error(why: str) -> HitchError:
    hint = "Send the cell again. It will start an empty session."
    return HitchError(Code.JOB_LOST, f"The session and its variables are gone. {why}", hint)


class _PythonSession:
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
        end: CellReport | HitchError
        try:
            with ExitStack() as stack:
                end = self._work(
                    Interpreter(self._cell.call.services.commands, self._cell.request, stack)
                )
        except HitchError as error:
            end = error
        except OSError as error:
            end = sandbox_unavailable(f"{error.strerror or error}, and nothing was kept")
        except Exception:
            log.exception("A Python session failed")
            end = HitchError(Code.INTERNAL_ERROR, "hitch itself failed.", "Try once more.")
        with self._lock:
            self._is_over = True
            why = end.message if isinstance(end, HitchError) else "Its last cell did not finish."
            self._on_end(why if self._cell.reply.done() else None)
        if isinstance(end, HitchError) and self._has_state:
            end = _session_lost_error(end.message)
        self._reply(end)

    def _work(self, interpreter: Interpreter) -> CellReport:
        """Gives the reply of the cell with which Python ended."""
        while True:
            reply = self._cell.context.run(self._run, interpreter)
            if isinstance(reply, CellReport) and reply.status in ("timeout", "died"):
                return reply
            with self._lock:
                self.is_busy, self.used_at = False, time.monotonic()
                self._reply(reply)
            self._await_cell(interpreter)
            interpreter.refresh()

    def _run(self, interpreter: Interpreter) -> CellReport | HitchError:
        cell = self._cell
        left = cell.call.arrived + CELL_DEADLINE_SECONDS - time.monotonic()
        if left < min(_MIN_CELL_SECONDS, cell.request.timeout_ms / 1000) or cell.reply.cancelled():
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
                raise _session_end(order)
            if ending := interpreter.rest():
                limit = f", at the limit sandbox.{ending.limit}" if ending.limit else ""
                raise _session_end(f"Python ended between two cells{limit}.")
            if (now := time.monotonic()) - checked_at >= CHECK_SECONDS:
                checked_at = now
                self._check()

    def _check(self) -> None:
        request = self._cell.request
        if time.monotonic() - self.used_at > IDLE_SECONDS:
            raise _session_end(f"It was idle for {IDLE_SECONDS // 60} minutes.")
        if not self._cell.call.is_still_granted():
            raise _session_end("Its client was disconnected from the workspace.")
        request.workspace.recheck(request.cwd).require(Tier.WRITE_EXEC)

    def _reply(self, reply: CellReport | HitchError) -> None:
        with suppress(InvalidStateError):  # It has had its reply, or its caller has gone.
            if isinstance(reply, CellReport):
                self._cell.reply.set_result(reply)
            else:
                self._cell.reply.set_exception(reply)


def _session_end(why: str) -> HitchError:
    return HitchError(Code.JOB_LOST, why, "Start it again.")


# Each holds a sandbox and a copy of its project. `sandbox.running` lowers this.
MAX_SESSIONS = 4
MAX_ENDINGS = 1000

_MIGRATIONS = ["CREATE TABLE endings (key TEXT NOT NULL UNIQUE, why TEXT NOT NULL)"]


@dataclass(frozen=True)
class PythonSessionKey:
    identity: Identity
    workspace: str
    project: str
    name: str

    @property
    def digest(self) -> str:
        return self._digest(self.identity.grant_id)

    @property
    def migrated_digest(self) -> str | None:
        """Before grants had ids, an ending was stored under the client's id."""
        return self._digest(self.identity.client_id) if self.identity.is_migrated else None

    def _digest(self, holder: str) -> str:
        fields = (holder, self.workspace, self.project, self.name)
        return hashlib.sha256(ascii(fields).encode()).hexdigest()


class PythonSessions:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "sessions.db", _MIGRATIONS)
        self._lock = threading.Lock()
        self._living: dict[PythonSessionKey, _PythonSession] = {}

    def submit(self, key: PythonSessionKey, cell: Cell, is_reset: bool) -> None:
        """It blocks, but not for the cell."""
        with self._lock:
            if is_reset:
                self._end(key, "It was reset.")
            elif (session := self._living.get(key)) and session.offer(cell):
                return
            query = "DELETE FROM endings WHERE key IN (?, ?) RETURNING why"
            why = self._database.rows(query, key.digest, key.migrated_digest)
            if why and not is_reset:
                raise _session_lost_error(why[0]["why"])
            self._make_room(min(MAX_SESSIONS, cell.request.workspace.policy.sandbox.running))
            # Now, since a bridge that is killed writes nothing.
            self._record(key, "hitch was restarted.")
            self._living[key] = _PythonSession(cell, partial(self._ended, key))
            self._living[key].begin()

    def _make_room(self, limit: int) -> None:
        living = self._living.copy()
        if len(living) < limit:
            return
        idle = [key for key, session in living.items() if not session.is_busy]
        if not idle:
            message = f"There may be {limit} Python sessions, and each is busy."
            raise HitchError(Code.BUSY, message, "Try later, or use run_command.")
        oldest = min(idle, key=lambda each: living[each].used_at)
        self._end(oldest, f"There may be {limit} at once, and it made room for a newer one.")

    def _end(self, key: PythonSessionKey, why: str) -> None:
        if (session := self._living.get(key)) and session.offer(why):
            session.join()

    def _ended(self, key: PythonSessionKey, why: str | None) -> None:
        """In the session's thread, for which the holder of the lock may be waiting."""
        try:
            self._record(key, why)
        except (HitchError, sqlite3.Error) as error:
            log.warning("The end of a Python session is not on record: %s", error)
        # Last: whoever does not find it here finds its ending.
        del self._living[key]

    def _record(self, key: PythonSessionKey, why: str | None) -> None:
        with self._database.transaction():
            self._database.rows("DELETE FROM endings WHERE key = ?", key.digest)
            if why:
                said = why.encode(errors="replace").decode()
                self._database.rows("INSERT INTO endings VALUES (?, ?)", key.digest, said)
            newest = "SELECT rowid FROM endings ORDER BY rowid DESC LIMIT ?"
            self._database.rows(f"DELETE FROM endings WHERE rowid NOT IN ({newest})", MAX_ENDINGS)
