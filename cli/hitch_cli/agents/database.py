"""The SQLite files in which the local-agent features keep their state."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from hitch.common.database import Database
from hitch.common.values import Value
from hitch_cli.common import locks

_Record = TypeVar("_Record", bound=Value)


class SharedDatabase(Database):
    """The base of every store: several processes open it at once, and it keeps models as JSON."""

    def __init__(self, file: Path, migrations: Sequence[str], lock: Path) -> None:
        # Without the lock, two processes that both found no file would both create its tables.
        with locks.hold(lock):
            super().__init__(file, migrations)

    def records(self, model: type[_Record], query: str, *parameters: object) -> list[_Record]:
        """Runs a query, and parses the first column of each row as `model`."""
        return [model.model_validate_json(row[0]) for row in self.rows(query, *parameters)]

    def record(self, model: type[_Record], query: str, *parameters: object) -> _Record | None:
        """Returns the first of `records`, if there is one."""
        return next(iter(self.records(model, query, *parameters)), None)
