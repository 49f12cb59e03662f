"""The clients that the owner has paired, and what each holds now."""

from urllib.parse import urlsplit

from hitch.auth import scoping
from hitch.database import Database
from hitch.values import Value


class Paired(Value):
    id: str
    name: str
    # Where its codes may be sent. Unlike its name, this is not a mere claim.
    hosts: tuple[str, ...]
    # Those that have a live token, and all that they permit.
    grants: int
    scopes: tuple[str, ...]
    # Of its newest live token, in milliseconds since the epoch.
    issued_at: int | None


def paired(database: Database, now: float) -> list[Paired]:
    rows = database.rows(
        """SELECT clients.id, name, redirect_uris, count(DISTINCT grant_id) AS live,
            group_concat(tokens.scope, ' ') AS scope, max(issued_at) AS issued_at
        FROM clients LEFT JOIN grants ON client_id = clients.id
        LEFT JOIN tokens ON grant_id = grants.id AND expires_at > ?
        WHERE paired GROUP BY clients.id ORDER BY clients.rowid""",
        now,
    )
    return [
        Paired(
            id=row["id"],
            name=row["name"],
            hosts=tuple(sorted({urlsplit(uri).netloc for uri in row["redirect_uris"].split()})),
            grants=row["live"],
            scopes=tuple(sorted(scoping.permissions(row["scope"] or ""))),
            issued_at=row["issued_at"] and int(row["issued_at"] * 1000),
        )
        for row in rows
    ]
