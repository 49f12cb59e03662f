"""Stores the machines that the owner added. Their tokens are kept nowhere else."""

import re
from ipaddress import ip_address, ip_network
from pathlib import Path

from pydantic import Field, ValidationError

from hitch.common.database import Database
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value

# Where a token may be sent over plain HTTP. Mesh VPNs use 100.64/10. Link-local addresses are
# left out, because cloud metadata services live there.
_PRIVATE_V4 = ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10")
PRIVATE_NETWORKS = tuple(map(ip_network, (*_PRIVATE_V4, "::1/128", "fc00::/7")))

_URL = re.compile(
    r"""
    (?P<origin>
        https?://
        (?: [a-z0-9][a-z0-9.-]{0,252} | \[[0-9a-f:]{2,39}\] )
        (?: :(?P<port>[1-9][0-9]{0,4}) )?
    )
    (?: / | /mcp/? )?
    """,
    re.VERBOSE,
)

MAX_MACHINES = 32

MIGRATIONS = (
    "CREATE TABLE machines (name TEXT PRIMARY KEY, machine TEXT NOT NULL)",
    "/* A record may have `workspaces`, which an older hitch would report as damage. */",
)


class MachineAddress(Value):
    origin: str
    # "host:port" to connect to instead, for a hitch on this engine. `Host` stays the origin's.
    via: str | None = None
    # PEM certificates. If set, they are the only authorities trusted for this machine.
    authority: str | None = None

    @property
    def url(self) -> str:
        return f"{self.origin}/mcp"


class MachineGrant(Value):
    """This hitch's tokens for a machine. One from `hitch token` has only `access_token`."""

    access_token: str = Field(repr=False)
    refresh_token: str | None = Field(default=None, repr=False)
    client_id: str | None = None
    scopes: tuple[str, ...] | None = None
    # Seconds since the epoch.
    expires_at: float | None = None


class Machine(Value):
    name: str
    place: MachineAddress
    grant: MachineGrant
    # The ids of the workspaces here that a client needs to reach it. Format 1 stored none.
    workspaces: tuple[str, ...] | None = None


class MachineStore:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "machines.db", MIGRATIONS)

    def names(self) -> list[str]:
        return [name for (name,) in self._database.rows("SELECT name FROM machines ORDER BY name")]

    def all(self) -> list[Machine]:
        rows = self._database.rows("SELECT * FROM machines ORDER BY name")
        return [_parse_machine(*row) for row in rows]

    def find(self, untrusted_name: str) -> Machine:
        for row in self._database.rows("SELECT * FROM machines"):
            if row["name"] == untrusted_name:
                return _parse_machine(*row)
        known = ", ".join(self.names()) or "none"
        hint = f"Known machines: {known}. Only the owner can add one: `hitch machine add NAME URL`."
        raise HitchError(Code.NOT_FOUND, "No machine has that name.", hint)

    def save(self, machine: Machine) -> None:
        row = (machine.name, machine.model_dump_json())
        self._database.rows("INSERT OR REPLACE INTO machines VALUES (?, ?)", *row)

    def remove(self, name: str) -> None:
        self._database.rows("DELETE FROM machines WHERE name = ?", name)


def parse_origin(url: str) -> str:
    found = _URL.fullmatch(url.strip().lower()) if url.isascii() else None
    if not found or int(found["port"] or 0) > 65535:
        # The text is not quoted: it may hold a login, or be a token pasted in the wrong place.
        raise HitchError(
            Code.INVALID_ARGUMENTS,
            "A machine's address is http or https and a host, with no login and no path but /mcp.",
            "Give the address that `hitch pair` prints there, such as https://box.example/mcp.",
        )
    return found["origin"]


def is_private(address: str) -> bool:
    return any(ip_address(address) in network for network in PRIVATE_NETWORKS)


def _parse_machine(name: str, text: str) -> Machine:
    try:
        return Machine.model_validate_json(text)
    except ValidationError:
        message = f"What is stored of the machine {name} is damaged. It was left as it is."
        hint = f"The owner can run `hitch machine remove {name}`, and add it again."
        # The cause would quote the tokens.
        raise HitchError(Code.STATE_UNREADABLE, message, hint) from None
