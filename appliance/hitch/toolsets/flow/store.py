"""Stores one workspace's flows. A change and its event are on disk when the method returns."""

import json
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from hitch.audit.records import now_ms
from hitch.common.callers import OWNER_IDENTITY, Identity
from hitch.common.database import Database
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.toolsets.flow.model import Flow, FlowEvent, FlowHeader, FlowStatus, FlowStep, StepStatus
from hitch.toolsets.flow.planning import FlowPlan

MAX_FLOWS = 100
# For one flow. A further event drops the oldest.
MAX_EVENTS = 2000

_MIGRATIONS = [
    """
    CREATE TABLE flows (
        id TEXT PRIMARY KEY,
        heading TEXT NOT NULL,
        status TEXT NOT NULL,
        updated_at INTEGER NOT NULL
    );
    CREATE TABLE steps (
        flow TEXT NOT NULL REFERENCES flows ON DELETE CASCADE,
        id TEXT NOT NULL,
        step TEXT NOT NULL,
        input TEXT NOT NULL,
        output TEXT NOT NULL DEFAULT 'null',
        PRIMARY KEY (flow, id)
    );
    CREATE TABLE events (
        flow TEXT NOT NULL REFERENCES flows ON DELETE CASCADE,
        seq INTEGER NOT NULL,
        at INTEGER NOT NULL,
        step TEXT,
        status TEXT NOT NULL,
        note TEXT,
        PRIMARY KEY (flow, seq)
    )
    """,
    # From here on, a step may also have a `checkpoint`.
    "ALTER TABLE flows ADD COLUMN grant_id TEXT",
]


class FlowSummary(Value):
    id: str
    goal: str
    status: FlowStatus
    updated_at: int
    total_steps: int


class FlowStore:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "flows.db", _MIGRATIONS)
        self._lock = threading.RLock()
        # The flows that this process runs. Any other that is stored as running was interrupted.
        self._claimed: set[str] = set()

    def add(self, plan: FlowPlan, creator: Identity) -> None:
        flow_id, rows = plan.heading.id, self._database.rows
        with self._transaction():
            if rows("SELECT 1 FROM flows WHERE id = ?", flow_id):
                hint = "If it is yours, flow_get shows it. For a new one, leave `id` out."
                raise HitchError(Code.CONFLICT, f"There is a flow {flow_id} already.", hint)
            self._make_room()
            header = plan.heading.model_dump_json()
            rows("INSERT INTO flows VALUES (?, ?, '', 0, ?)", flow_id, header, creator.grant_id)
            for step in plan.steps:
                query = "INSERT INTO steps (flow, id, step, input) VALUES (?, ?, ?, ?)"
                rows(query, flow_id, step.id, step.model_dump_json(), plan.inputs[step.id])
            self._set_status(flow_id, FlowStatus.PLANNED)

    def require_owned(self, flow_id: str, identity: Identity) -> None:
        """Treats another grant's flow as one that does not exist."""
        if not identity.owns(self._row(flow_id)["grant_id"]):
            raise _not_found(flow_id)

    def find(self, flow_id: str) -> Flow:
        with self._reading():
            row = self._row(flow_id)
            stored = self._database.rows(
                "SELECT step FROM steps WHERE flow = ? ORDER BY rowid", flow_id
            )
            steps = [FlowStep.model_validate_json(each["step"]) for each in stored]
            return Flow(
                heading=FlowHeader.model_validate_json(row["heading"]),
                status=self._status(row),
                updated_at=row["updated_at"],
                steps=tuple(
                    steps if flow_id in self._claimed else map(FlowStep.interrupted, steps)
                ),
            )

    def list_flows(self, identity: Identity = OWNER_IDENTITY) -> list[FlowSummary]:
        query = """SELECT *, (SELECT count(*) FROM steps WHERE flow = flows.id) AS total
            FROM flows ORDER BY rowid DESC"""
        with self._reading():
            return [
                FlowSummary(
                    id=row["id"],
                    goal=FlowHeader.model_validate_json(row["heading"]).goal,
                    status=self._status(row),
                    updated_at=row["updated_at"],
                    total_steps=row["total"],
                )
                for row in self._database.rows(query)
                if identity.owns(row["grant_id"])
            ]

    def read_input(self, flow_id: str, step_id: str) -> Any:
        return self._read_json("input", flow_id, step_id)

    def read_output(self, flow_id: str, step_id: str) -> Any:
        return self._read_json("output", flow_id, step_id)

    def read_events(self, flow_id: str, after: int) -> list[FlowEvent]:
        query = """SELECT seq, at, step, status, note FROM events
            WHERE flow = ? AND seq > ? ORDER BY seq"""
        with self._reading():
            self._row(flow_id)
            return [FlowEvent(**row) for row in self._database.rows(query, flow_id, after)]

    def claim(
        self,
        flow_id: str,
        client: str,
        from_statuses: Collection[FlowStatus],
        retry: Collection[StepStatus],
    ) -> Flow | None:
        """Marks the flow as running here and returns it, or None if it may not start.

        Its status must be in `from_statuses`. Steps whose status is in `retry` become pending, and
        an uncertain step that is not retried keeps the whole flow from starting.
        """
        with self._lock:
            flow = self.find(flow_id)
            is_uncertain = flow.has(StepStatus.UNCERTAIN) and StepStatus.UNCERTAIN not in retry
            if flow.status not in from_statuses or is_uncertain:
                return None
            with self._transaction():
                uncertain = (step for step in flow.steps if step.status is StepStatus.UNCERTAIN)
                self._record_steps(flow_id, uncertain)
                self._set_status(flow_id, FlowStatus.RUNNING, client)
                retried = (step for step in flow.steps if step.status in retry)
                self._record_steps(
                    flow_id, (step.updated(status=StepStatus.PENDING) for step in retried)
                )
            self._claimed.add(flow_id)
            return self.find(flow_id)

    def release(self, flow_id: str) -> None:
        """Gives up a claim. It touches only memory, so it cannot block or fail."""
        self._claimed.discard(flow_id)

    def begin_step(self, flow_id: str, step: FlowStep) -> bool:
        """Stores the step as running. Returns False instead if the flow was cancelled."""
        with self._transaction():
            if is_open := self._row(flow_id)["status"] == FlowStatus.RUNNING:
                self._record_steps(flow_id, [step])
            return bool(is_open)

    def save_step(self, flow_id: str, step: FlowStep) -> None:
        """Stores a step without adding an event."""
        query = "UPDATE steps SET step = ? WHERE flow = ? AND id = ?"
        self._database.rows(query, step.model_dump_json(), flow_id, step.id)

    def finish_step(self, flow_id: str, step: FlowStep, output: str = "null") -> FlowStep:
        with self._transaction():
            if self._row(flow_id)["status"] == FlowStatus.CANCELLED:
                step = _cancel_step(step)
            query = "UPDATE steps SET output = ? WHERE flow = ? AND id = ?"
            self._database.rows(query, output, flow_id, step.id)
            self._record_steps(flow_id, [step])
            return step

    def finish_flow(self, flow_id: str) -> None:
        with self._transaction():
            if (flow := self.find(flow_id)).status is FlowStatus.RUNNING:
                self._set_status(flow_id, flow.final_status())

    def cancel(self, flow_id: str, client: str) -> bool:
        """Cancels the flow and its open steps. Returns False if it had already ended for good."""
        with self._transaction():
            flow = self.find(flow_id)
            if flow.status in (FlowStatus.COMPLETED, FlowStatus.CANCELLED):
                return False
            self._set_status(flow_id, FlowStatus.CANCELLED, client)
            cancelled = (new for old in flow.steps if (new := _cancel_step(old)) is not old)
            self._record_steps(flow_id, cancelled)
            return True

    def _make_room(self) -> None:
        flows = self.list_flows()
        if len(flows) < MAX_FLOWS:
            return
        final = (FlowStatus.COMPLETED, FlowStatus.CANCELLED, FlowStatus.FAILED)
        ended = [each for each in flows if each.status in final and each.id not in self._claimed]
        if not ended:
            message = f"This workspace has {MAX_FLOWS} flows that have not ended."
            hint = "Cancel one from flow_list. The owner can cancel any, in the console."
            raise HitchError(Code.TOO_LARGE, message, hint)
        oldest = min(reversed(ended), key=lambda each: each.updated_at)
        self._database.rows("DELETE FROM flows WHERE id = ?", oldest.id)

    def _row(self, flow_id: str) -> Any:
        for row in self._database.rows("SELECT * FROM flows WHERE id = ?", flow_id):
            return row
        raise _not_found(flow_id)

    def _status(self, row: Any) -> FlowStatus:
        is_orphan = row["status"] == FlowStatus.RUNNING and row["id"] not in self._claimed
        return FlowStatus.INTERRUPTED if is_orphan else FlowStatus(row["status"])

    def _read_json(self, column: Literal["input", "output"], flow_id: str, step_id: str) -> Any:
        query = f"SELECT {column} FROM steps WHERE flow = ? AND id = ?"
        with self._reading():
            rows = self._database.rows(query, flow_id, step_id)
            return json.loads(rows[0][0]) if rows else None

    def _set_status(self, flow_id: str, status: FlowStatus, note: str | None = None) -> None:
        self._database.rows("UPDATE flows SET status = ? WHERE id = ?", status, flow_id)
        self._add_event(flow_id, None, status, note)

    def _record_steps(self, flow_id: str, steps: Iterable[FlowStep]) -> None:
        for step in steps:
            self.save_step(flow_id, step)
            self._add_event(
                flow_id, step.id, step.status, step.problem.error if step.problem else None
            )

    def _add_event(self, flow_id: str, step_id: str | None, status: str, note: str | None) -> None:
        rows, at = self._database.rows, now_ms()
        ((seq,),) = rows("SELECT coalesce(max(seq), 0) + 1 FROM events WHERE flow = ?", flow_id)
        event = (flow_id, seq, at, step_id, status, note)
        rows("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", *event)
        rows("DELETE FROM events WHERE flow = ? AND seq <= ?", flow_id, seq - MAX_EVENTS)
        rows("UPDATE flows SET updated_at = ? WHERE id = ?", at, flow_id)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock, self._database.transaction():
            yield

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except ValueError as error:
            message = "flows.db holds a record that cannot be read. It was left as it is."
            hint = "The owner can start afresh with `hitch off --purge`."
            raise HitchError(Code.STATE_UNREADABLE, message, hint) from error


def _not_found(flow_id: str) -> HitchError:
    hint = "flow_list shows those of this connection that are kept."
    return HitchError(Code.NOT_FOUND, f"No flow {flow_id} was found in this workspace.", hint)


def _cancel_step(step: FlowStep) -> FlowStep:
    is_open = step.status in (StepStatus.PENDING, StepStatus.WAITING)
    return step.updated(status=StepStatus.CANCELLED) if is_open else step
