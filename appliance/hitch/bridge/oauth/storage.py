"""The schema of `auth.db`. Times are epoch seconds. No secret is stored, only its SHA-256."""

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
    # `public_id` identifies a grant outside this file: SQLite gives a deleted row's `id` out again.
    # A code lasted 300 s in format 1. `sync_workspaces` gives migrated grants their workspaces.
    """
    ALTER TABLE grants ADD COLUMN public_id TEXT;
    ALTER TABLE grants ADD COLUMN created_at REAL;
    ALTER TABLE grants ADD COLUMN last_call_at REAL;
    ALTER TABLE grants ADD COLUMN declined_scope TEXT NOT NULL DEFAULT '';
    ALTER TABLE grants ADD COLUMN code_repeated INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE grants ADD COLUMN migrated INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE grants ADD COLUMN needs_shares INTEGER NOT NULL DEFAULT 0;
    UPDATE grants SET public_id = 'grant_' || lower(hex(randomblob(6))),
        created_at = code_expires_at - 300, migrated = 1, needs_shares = 1;
    CREATE UNIQUE INDEX grants_by_public_id ON grants (public_id);
    CREATE TABLE shares (
        grant_id TEXT NOT NULL REFERENCES grants (public_id) ON DELETE CASCADE,
        workspace_id TEXT NOT NULL,
        PRIMARY KEY (grant_id, workspace_id)
    );
    CREATE TABLE workspaces (           -- those that were registered at the last start
        id TEXT PRIMARY KEY,
        added_at INTEGER NOT NULL       -- as in the settings
    )
    """,
)
