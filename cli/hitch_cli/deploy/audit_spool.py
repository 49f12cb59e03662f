"""Queues the host's audit events in the state folder until the bridge has recorded them."""

import json
from contextlib import closing, suppress
from typing import Any

from docker.errors import DockerException

from hitch.audit import chain
from hitch.audit.records import OWNER, AuditDecision, AuditKind, AuditRecord, acting_as, make_record
from hitch.common.database import Database
from hitch.common.errors import HitchError
from hitch_cli.common import locks
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.stack import Stack

FILE = "audit-spool.db"
# Older events are dropped, and the log records how many were lost.
KEPT_EVENTS = 10_000
BATCH = 50
TIMEOUT_SECONDS = 5

_FORMATS = [
    """
    CREATE TABLE events (number INTEGER PRIMARY KEY AUTOINCREMENT, event TEXT NOT NULL);
    CREATE TABLE delivered (number INTEGER NOT NULL);
    INSERT INTO delivered VALUES (0)
    """
]


def record(instance: Instance, kind: AuditKind, **facts: Any) -> None:
    """Stores an event durably, and tries to deliver it. `facts` are passed to `make_record`."""
    with acting_as(OWNER):
        event = json.dumps(chain.stored_fields(make_record(kind, **facts)))
    instance.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(Database(instance.folder / FILE, _FORMATS)) as spool, spool.transaction():
        spool.rows("INSERT INTO events (event) VALUES (?)", event)
        spool.rows("DELETE FROM events WHERE number <= last_insert_rowid() - ?", KEPT_EVENTS)
    deliver(instance)


def deliver(instance: Instance) -> int:
    """Sends the queued events to the bridge, and returns how many still wait.

    After a crash here, some events may be recorded twice.
    """
    if not (instance.folder / FILE).exists():
        return 0
    with (
        locks.hold(instance.folder / "audit-lock"),
        closing(Database(instance.folder / FILE, _FORMATS)) as spool,
    ):
        with suppress(HitchError, DockerException, OSError):
            # Without a token, no bridge was ever started.
            while instance.token() and _deliver_batch(instance, spool):
                pass
        return int(spool.rows("SELECT count(*) FROM events")[0][0])


def _deliver_batch(instance: Instance, spool: Database) -> bool:
    if not (rows := spool.rows("SELECT number, event FROM events ORDER BY number LIMIT ?", BATCH)):
        return False
    events, last = [row["event"] for row in rows], rows[-1]["number"]
    if lost := rows[0]["number"] - spool.rows("SELECT number FROM delivered")[0][0] - 1:
        loss = AuditRecord(
            kind=AuditKind.LOSS, decision=AuditDecision.FAILED, details={"count": lost}
        )
        events.insert(0, loss.model_dump_json())
    admin = Stack.of(instance).admin_client()
    admin.call("POST", "audit", f"[{','.join(events)}]", TIMEOUT_SECONDS)
    with spool.transaction():
        spool.rows("DELETE FROM events WHERE number <= ?", last)
        spool.rows("UPDATE delivered SET number = ?", last)
    return True
