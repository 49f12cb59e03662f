"""Reading an audit log in this process, filling one, and making one fail."""

import sqlite3
from contextlib import closing, contextmanager

from hitch.audit import chain
from hitch.audit.records import AuditRecord
from hitch.audit.store import MAX_PAGE, AuditQuery, AuditStore


def records(trail, **filters):
    return trail.page(AuditQuery(limit=MAX_PAGE, **filters)).records


def fill(state, count):
    """Add `count` calls to the trail in the folder `state`, also beside a running bridge."""
    who = {"client_id": "filler", "client_name": "Filler", "workspace_name": "app"}
    details = {"arguments": {"path": "src/app.py"}}
    samples = [
        chain.stored_fields(
            AuditRecord(kind="call", tool=tool, duration_ms=3, details=details, **who)
        )
        for tool in ("read_file", "list_directory", "git_status")
    ]
    store = AuditStore(state)
    store.append((samples[n % len(samples)] for n in range(count)), {}, durably=False)
    store.close()


@contextmanager
def unwritable(state):
    """SQLite refuses each new record, as on a full disk. Permissions would not hinder root."""
    with closing(sqlite3.connect(state / "audit/trail.db")) as database:
        database.executescript(
            "CREATE TRIGGER jam BEFORE INSERT ON records BEGIN SELECT raise(ABORT, 'full'); END"
        )
        yield
        database.executescript("DROP TRIGGER jam")
