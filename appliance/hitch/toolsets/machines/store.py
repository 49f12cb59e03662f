"""The machines that the owner added, with their tokens. Those are kept nowhere else."""

from pathlib import Path

from pydantic import Field, ValidationError

from hitch.database import Database
from hitch.errors import Code, HitchError
from hitch.toolsets.machines.places import Place
from hitch.values import Value

MAX_MACHINES = 32

MIGRATIONS = (
    "CREATE TABLE machines (name TEXT PRIMARY KEY, machine TEXT NOT NULL)",
    "/* A record may have `workspaces`, which an older hitch would report as damage. */",
)


class Grant(Value):
    """For a token of `hitch token`, nothing is known but the token."""

    access_token: str = Field(repr=False)
    refresh_token: str | None = Field(default=None, repr=False)
    client_id: str | None = None
    scopes: tuple[str, ...] | None = None
    # Seconds since the epoch.
    expires_at: float | None = None


class Machine(Value):
    name: str
    place: Place
    grant: Grant
    # The ids of the workspaces here that a client needs to reach it. Format 1 stored none.
    workspaces: tuple[str, ...] | None = None


class Store:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "machines.db", MIGRATIONS)

    def names(self) -> list[str]:
        return [name for (name,) in self._database.rows("SELECT name FROM machines ORDER BY name")]

    def all(self) -> list[Machine]:
        return [_machine(*row) for row in self._database.rows("SELECT * FROM machines ORDER BY 1")]

    def named(self, untrusted_name: str) -> Machine:
        for row in self._database.rows("SELECT * FROM machines"):
            if row["name"] == untrusted_name:
                return _machine(*row)
        known = ", ".join(self.names()) or "none"
        hint = f"Known machines: {known}. Only the owner can add one: `hitch machine add NAME URL`."
        raise HitchError(Code.NOT_FOUND, "No machine has that name.", hint)

    def save(self, machine: Machine) -> None:
        row = (machine.name, machine.model_dump_json())
        self._database.rows("INSERT OR REPLACE INTO machines VALUES (?, ?)", *row)

    def remove(self, name: str) -> None:
        self._database.rows("DELETE FROM machines WHERE name = ?", name)


def _machine(name: str, text: str) -> Machine:
    try:
        return Machine.model_validate_json(text)
    except ValidationError:
        message = f"What is stored of the machine {name} is damaged. It was left as it is."
        hint = f"The owner can run `hitch machine remove {name}`, and add it again."
        # The cause would quote the tokens.
        raise HitchError(Code.STATE_UNREADABLE, message, hint) from None
