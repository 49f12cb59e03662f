"""One workspace's flows. Each change is on disk, with its event, when its method returns."""

import json
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hitch.audit.records import now_ms
from hitch.common.callers import OWNER_IDENTITY, Identity
from hitch.common.database import Database
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.toolsets.flow.model import Flow, FlowEvent, FlowHeader, FlowStatus, FlowStep, StepStatus
from hitch.toolsets.flow.planning import FlowPlan

MAX_FLOWS = 100
# Of one flow. One more drops the oldest.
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
        # Those that this process runs. Any other that the disk calls running was interrupted.
        self._claimed: set[str] = set()

    def add(self, plan: FlowPlan, creator: Identity) -> None:
        name, rows = plan.heading.id, self._database.rows
        with self._changing():
            if rows("SELECT 1 FROM flows WHERE id = ?", name):
                hint = "If it is yours, flow_get shows it. For a new one, leave `id` out."
                raise HitchError(Code.CONFLICT, f"There is a flow {name} already.", hint)
            self._make_room()
            heading = plan.heading.model_dump_json()
            rows("INSERT INTO flows VALUES (?, ?, '', 0, ?)", name, heading, creator.grant_id)
            for step in plan.steps:
                query = "INSERT INTO steps (flow, id, step, input) VALUES (?, ?, ?, ?)"
                rows(query, name, step.id, step.model_dump_json(), plan.inputs[step.id])
            self._move(name, FlowStatus.PLANNED)

    def require_owned(self, name: str, identity: Identity) -> None:
        """Answers for another grant's flow as for one that does not exist."""
        if not identity.owns(self._row(name)["grant_id"]):
            raise _not_found(name)

    def find(self, name: str) -> Flow:
        with self._reading():
            row = self._row(name)
            stored = self._database.rows(
                "SELECT step FROM steps WHERE flow = ? ORDER BY rowid", name
            )
            steps = [FlowStep.model_validate_json(each["step"]) for each in stored]
            return Flow(
                heading=FlowHeader.model_validate_json(row["heading"]),
                status=self._status(row),
                updated_at=row["updated_at"],
                steps=tuple(steps if name in self._claimed else map(FlowStep.at_rest, steps)),
            )

    def latest(self, identity: Identity = OWNER_IDENTITY) -> list[FlowSummary]:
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

    def input(self, name: str, step_id: str) -> Any:
        return self._part("SELECT input FROM steps WHERE flow = ? AND id = ?", name, step_id)

    def output(self, name: str, step_id: str) -> Any:
        return self._part("SELECT output FROM steps WHERE flow = ? AND id = ?", name, step_id)

    def events(self, name: str, after: int) -> list[FlowEvent]:
        query = """SELECT seq, at, step, status, note FROM events
            WHERE flow = ? AND seq > ? ORDER BY seq"""
        with self._reading():
            self._row(name)
            return [FlowEvent(**row) for row in self._database.rows(query, name, after)]

    def claim(
        self, name: str, client: str, starts: Collection[FlowStatus], again: Collection[StepStatus]
    ) -> Flow | None:
        """The flow to run, if it stands at one of `starts`. Steps in `again` become pending."""
        with self._lock:
            flow = self.find(name)
            is_in_doubt = flow.has(StepStatus.UNCERTAIN) and StepStatus.UNCERTAIN not in again
            if flow.status not in starts or is_in_doubt:
                return None
            with self._changing():
                self._put(
                    name, (step for step in flow.steps if step.status is StepStatus.UNCERTAIN)
                )
                self._move(name, FlowStatus.RUNNING, client)
                anew = (step for step in flow.steps if step.status in again)
                self._put(name, (step.but(status=StepStatus.PENDING) for step in anew))
            self._claimed.add(name)
            return self.find(name)

    def release(self, name: str) -> None:
        """It touches only memory, so it is fit for the event loop and cannot fail."""
        self._claimed.discard(name)

    def begin(self, name: str, step: FlowStep) -> bool:
        """Whether the step may be called. After a cancellation, none may."""
        with self._changing():
            if is_open := self._row(name)["status"] == FlowStatus.RUNNING:
                self._put(name, [step])
            return bool(is_open)

    def note(self, name: str, step: FlowStep) -> None:
        """A change that is no event."""
        query = "UPDATE steps SET step = ? WHERE flow = ? AND id = ?"
        self._database.rows(query, step.model_dump_json(), name, step.id)

    def settle(self, name: str, step: FlowStep, output: str = "null") -> FlowStep:
        with self._changing():
            if self._row(name)["status"] == FlowStatus.CANCELLED:
                step = _cancel_step(step)
            query = "UPDATE steps SET output = ? WHERE flow = ? AND id = ?"
            self._database.rows(query, output, name, step.id)
            self._put(name, [step])
            return step

    def conclude(self, name: str) -> None:
        with self._changing():
            if (flow := self.find(name)).status is FlowStatus.RUNNING:
                self._move(name, flow.conclusion())

    def cancel(self, name: str, client: str) -> bool:
        """Whether there was anything to cancel."""
        with self._changing():
            flow = self.find(name)
            if flow.status in (FlowStatus.COMPLETED, FlowStatus.CANCELLED):
                return False
            self._move(name, FlowStatus.CANCELLED, client)
            self._put(name, (new for old in flow.steps if (new := _cancel_step(old)) is not old))
            return True

    def _make_room(self) -> None:
        flows = self.latest()
        if len(flows) < MAX_FLOWS:
            return
        over = (FlowStatus.COMPLETED, FlowStatus.CANCELLED, FlowStatus.FAILED)
        ended = [each for each in flows if each.status in over and each.id not in self._claimed]
        if not ended:
            message = f"This workspace has {MAX_FLOWS} flows that have not ended."
            hint = "Cancel one from flow_list. The owner can cancel any, in the console."
            raise HitchError(Code.TOO_LARGE, message, hint)
        oldest = min(reversed(ended), key=lambda each: each.updated_at)
        self._database.rows("DELETE FROM flows WHERE id = ?", oldest.id)

    def _row(self, name: str) -> Any:
        for row in self._database.rows("SELECT * FROM flows WHERE id = ?", name):
            return row
        raise _not_found(name)

    def _status(self, row: Any) -> FlowStatus:
        is_orphan = row["status"] == FlowStatus.RUNNING and row["id"] not in self._claimed
        return FlowStatus.INTERRUPTED if is_orphan else FlowStatus(row["status"])

    def _part(self, query: str, name: str, step_id: str) -> Any:
        with self._reading():
            rows = self._database.rows(query, name, step_id)
            return json.loads(rows[0][0]) if rows else None

    def _move(self, name: str, status: FlowStatus, note: str | None = None) -> None:
        self._database.rows("UPDATE flows SET status = ? WHERE id = ?", status, name)
        self._record(name, None, status, note)

    def _put(self, name: str, steps: Iterable[FlowStep]) -> None:
        for step in steps:
            self.note(name, step)
            self._record(name, step.id, step.status, step.problem.error if step.problem else None)

    def _record(self, name: str, step_id: str | None, status: str, note: str | None) -> None:
        rows, at = self._database.rows, now_ms()
        ((seq,),) = rows("SELECT coalesce(max(seq), 0) + 1 FROM events WHERE flow = ?", name)
        rows("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", name, seq, at, step_id, status, note)
        rows("DELETE FROM events WHERE flow = ? AND seq <= ?", name, seq - MAX_EVENTS)
        rows("UPDATE flows SET updated_at = ? WHERE id = ?", at, name)

    @contextmanager
    def _changing(self) -> Iterator[None]:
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


def _not_found(name: str) -> HitchError:
    hint = "flow_list shows those of this connection that are kept."
    return HitchError(Code.NOT_FOUND, f"No flow {name} was found in this workspace.", hint)


def _cancel_step(step: FlowStep) -> FlowStep:
    is_open = step.status in (StepStatus.PENDING, StepStatus.WAITING)
    return step.but(status=StepStatus.CANCELLED) if is_open else step
