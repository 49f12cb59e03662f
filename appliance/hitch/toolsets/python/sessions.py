"""Keeps the Python sessions of one instance, and why each of the lost ones ended.

Each session is one thread, which owns its sandbox from the first cell to the end.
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
# How often an idle session checks that it is still allowed to run.
CHECK_SECONDS = 1
# A cell starts only if its call has this long left, or as long as the cell asked for.
_MIN_CELL_SECONDS = 10

log = logging.getLogger("hitch.python")

# Each session holds a sandbox and a copy of its project. `sandbox.running` lowers this.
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
        """Returns the key from before grants had ids, which used the client's id."""
        return self._digest(self.identity.client_id) if self.identity.sees_unowned_records else None

    def _digest(self, holder: str) -> str:
        fields = (holder, self.workspace, self.project, self.name)
        return hashlib.sha256(ascii(fields).encode()).hexdigest()


class PythonSessions:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "sessions.db", _MIGRATIONS)
        self._lock = threading.Lock()
        self._sessions: dict[PythonSessionKey, _PythonSession] = {}

    def submit(self, key: PythonSessionKey, cell: Cell, is_reset: bool) -> None:
        """Gives the cell to its session, or starts one. Blocks, but does not wait for the cell."""
        with self._lock:
            if is_reset:
                self._end(key, "It was reset.")
            elif (session := self._sessions.get(key)) and session.offer(cell):
                return
            query = "DELETE FROM endings WHERE key IN (?, ?) RETURNING why"
            rows = self._database.rows(query, key.digest, key.migrated_digest)
            if rows and not is_reset:
                raise _session_lost_error(rows[0]["why"])
            self._make_room(min(MAX_SESSIONS, cell.request.workspace.policy.sandbox.running))
            # Store this reason in advance, since a bridge that is killed writes nothing.
            self._save_reason(key, "hitch was restarted.")
            self._sessions[key] = _PythonSession(cell, partial(self._on_end, key))
            self._sessions[key].start()

    def _make_room(self, limit: int) -> None:
        sessions = self._sessions.copy()
        if len(sessions) < limit:
            return
        idle = [key for key, session in sessions.items() if not session.is_busy]
        if not idle:
            message = f"There may be {limit} Python sessions, and each is busy."
            raise HitchError(Code.BUSY, message, "Try later, or use run_command.")
        oldest = min(idle, key=lambda each: sessions[each].used_at)
        self._end(oldest, f"There may be {limit} at once, and it made room for a newer one.")

    def _end(self, key: PythonSessionKey, reason: str) -> None:
        if (session := self._sessions.get(key)) and session.offer(reason):
            session.join()

    def _on_end(self, key: PythonSessionKey, reason: str | None) -> None:
        """Runs in the session's thread. Takes no lock, since its holder may be joining this one."""
        try:
            self._save_reason(key, reason)
        except (HitchError, sqlite3.Error) as error:
            log.warning("The end of a Python session is not on record: %s", error)
        # Do this last, so that a call finds either the session or the reason for its end.
        del self._sessions[key]

    def _save_reason(self, key: PythonSessionKey, reason: str | None) -> None:
        with self._database.transaction():
            self._database.rows("DELETE FROM endings WHERE key = ?", key.digest)
            if reason:
                text = reason.encode(errors="replace").decode()
                self._database.rows("INSERT INTO endings VALUES (?, ?)", key.digest, text)
            newest = "SELECT rowid FROM endings ORDER BY rowid DESC LIMIT ?"
            self._database.rows(f"DELETE FROM endings WHERE rowid NOT IN ({newest})", MAX_ENDINGS)


class _PythonSession:
    def __init__(self, first: Cell, on_end: Callable[[str | None], None]) -> None:
        """`on_end` receives the reason for the end, or None if a cell's reply reports it."""
        self.used_at = time.monotonic()
        self.is_busy = True
        self._on_end = on_end
        self._cell = first
        self._lock = threading.Lock()
        # The next cell, or the reason to end.
        self._queue: queue.SimpleQueue[Cell | str] = queue.SimpleQueue()
        self._is_over = self._has_state = False
        self._thread = threading.Thread(target=self._run_thread, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def offer(self, item: Cell | str) -> bool:
        """Queues a cell, or a reason to end. Returns False if `on_end` has already returned."""
        with self._lock:
            if self._is_over:
                return False
            if self.is_busy:
                hint = "Wait for it, or use another session_id."
                raise HitchError(Code.BUSY, "The session is still busy with a cell.", hint)
            self.is_busy = True
            if isinstance(item, Cell):
                self._cell = item
            self._queue.put(item)
            return True

    def join(self) -> None:
        self._thread.join()

    def _run_thread(self) -> None:
        end: CellReport | HitchError
        try:
            with ExitStack() as stack:
                commands = self._cell.call.services.commands
                end = self._run_cells(Interpreter(commands, self._cell.request, stack))
        except HitchError as error:
            end = error
        except OSError as error:
            end = sandbox_unavailable(f"{error.strerror or error}, and nothing was kept")
        except Exception:
            log.exception("A Python session failed")
            end = HitchError(Code.INTERNAL_ERROR, "hitch itself failed.", "Try once more.")
        with self._lock:
            self._is_over = True
            reason = end.message if isinstance(end, HitchError) else "Its last cell did not finish."
            self._on_end(reason if self._cell.reply.done() else None)
        if isinstance(end, HitchError) and self._has_state:
            end = _session_lost_error(end.message)
        self._reply(end)

    def _run_cells(self, interpreter: Interpreter) -> CellReport:
        """Runs cells until Python ends during one, and returns that cell's report."""
        while True:
            reply = self._cell.context.run(self._run_cell, interpreter)
            if isinstance(reply, CellReport) and reply.status in ("timeout", "died"):
                return reply
            with self._lock:
                self.is_busy, self.used_at = False, time.monotonic()
                self._reply(reply)
            self._await_cell(interpreter)
            interpreter.refresh()

    def _run_cell(self, interpreter: Interpreter) -> CellReport | HitchError:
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
                if isinstance(item := self._queue.get(timeout=TICK_SECONDS), Cell):
                    return
                raise _session_ended_error(item)
            if status := interpreter.idle():
                limit = f", at the limit sandbox.{status.limit}" if status.limit else ""
                raise _session_ended_error(f"Python ended between two cells{limit}.")
            if (now := time.monotonic()) - checked_at >= CHECK_SECONDS:
                checked_at = now
                self._require_still_allowed()

    def _require_still_allowed(self) -> None:
        request = self._cell.request
        if time.monotonic() - self.used_at > IDLE_SECONDS:
            raise _session_ended_error(f"It was idle for {IDLE_SECONDS // 60} minutes.")
        if not self._cell.call.is_still_granted():
            raise _session_ended_error("Its client was disconnected from the workspace.")
        request.workspace.recheck(request.cwd).require(Tier.WRITE_EXEC)

    def _reply(self, reply: CellReport | HitchError) -> None:
        with suppress(InvalidStateError):  # It has had its reply, or its caller has gone.
            if isinstance(reply, CellReport):
                self._cell.reply.set_result(reply)
            else:
                self._cell.reply.set_exception(reply)


def _session_lost_error(reason: str) -> HitchError:
    hint = "Send the cell again. It will start an empty session."
    return HitchError(Code.JOB_LOST, f"The session and its variables are gone. {reason}", hint)


def _session_ended_error(reason: str) -> HitchError:
    return HitchError(Code.JOB_LOST, reason, "Start it again.")
