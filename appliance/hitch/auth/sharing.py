"""Which workspaces each grant covers. Call every method inside a transaction."""

from collections.abc import Collection, Iterable, Mapping

from hitch.database import Database


class Shares:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, grant_id: str, workspace_ids: Iterable[str]) -> None:
        for workspace_id in workspace_ids:
            self._database.rows(
                "INSERT OR IGNORE INTO shares VALUES (?, ?)", grant_id, workspace_id
            )

    def remove(self, grant_id: str, workspace_id: str) -> None:
        self._database.rows(
            "DELETE FROM shares WHERE grant_id = ? AND workspace_id = ?", grant_id, workspace_id
        )

    def sync(self, added_at: Mapping[str, int], before_upgrade: Collection[str]) -> None:
        """Withdraws every workspace that was removed since the last start.

        `added_at` has the time at which each registered workspace was added. A folder that was
        removed and added again has the same id and another time, so it is withdrawn too.
        Grants from format 1, which covered every workspace, get those in `before_upgrade`, once.
        """
        known = self._database.rows("SELECT id, added_at FROM workspaces")
        for workspace_id, time in known:
            if added_at.get(workspace_id) != time:
                self._database.rows("DELETE FROM shares WHERE workspace_id = ?", workspace_id)
        self._database.rows("DELETE FROM workspaces")
        for row in added_at.items():
            self._database.rows("INSERT INTO workspaces VALUES (?, ?)", *row)
        migrated = "UPDATE grants SET needs_shares = 0 WHERE needs_shares RETURNING public_id"
        for (grant_id,) in self._database.rows(migrated):
            self.add(grant_id, added_at.keys() & before_upgrade)
