"""The format of `auth.db`. Times are epoch seconds. No secret is stored, only its SHA-256."""

from collections.abc import Callable

Clock = Callable[[], float]

MIGRATIONS = (
    """
    CREATE TABLE pairing (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        code_hash TEXT NOT NULL,
        expires_at REAL NOT NULL,
        tries_left INTEGER,             -- NULL for a code too long to need a limit
        spoiled_before INTEGER NOT NULL -- codes in a row that wrong tries used up
    );
    CREATE TABLE clients (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        redirect_uris TEXT NOT NULL,    -- separated by spaces
        registered_at REAL NOT NULL,
        paired INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX clients_by_age ON clients (registered_at);
    CREATE TABLE grants (
        id INTEGER PRIMARY KEY,
        client_id TEXT NOT NULL REFERENCES clients ON DELETE CASCADE,
        resource TEXT NOT NULL,
        scope TEXT NOT NULL,
        redirect_uri TEXT NOT NULL,
        code_challenge TEXT NOT NULL,
        code_hash TEXT NOT NULL UNIQUE,
        code_expires_at REAL NOT NULL,
        redeemed INTEGER NOT NULL DEFAULT 0,
        family_hash TEXT UNIQUE         -- of the part that all its refresh tokens share
    );
    CREATE TABLE tokens (
        hash TEXT PRIMARY KEY,
        grant_id INTEGER NOT NULL REFERENCES grants ON DELETE CASCADE,
        kind TEXT NOT NULL CHECK (kind IN ('access', 'refresh')),
        scope TEXT NOT NULL,
        issued_at REAL NOT NULL,
        expires_at REAL NOT NULL
    );
    CREATE INDEX tokens_by_grant ON tokens (grant_id)
    """,
)
