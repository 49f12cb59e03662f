"""Finds the owner's time zone, which a container cannot see."""

import base64
import os
import re
import zoneinfo
from contextlib import suppress
from pathlib import Path

from hitch.policy.settings import TimeZone

MAX_ZONE_BYTES = 16 * 1024

_NAME = r"[A-Z][\w+-]*(?:/[\w+-]+)*"
_PATH_IN_DATABASE = re.compile(rf"/zoneinfo[^/]*/(?:posix/)?({_NAME})$", re.A)


def find_time_zone(variable: str | None, etc: Path = Path("/etc")) -> TimeZone | None:
    """Returns the zone that TZ names, or else the machine's. None stands for UTC."""
    wanted = str(etc / "localtime") if variable is None else variable.removeprefix(":")
    zone = _from_file(Path(wanted)) if os.path.isabs(wanted) else _from_name(wanted)
    return None if zone.name in ("", "UTC", "Etc/UTC", "UTC0") else zone


def _from_name(name: str) -> TimeZone:
    """Returns the zone with its file. A name that has none is passed on, since it may be a rule."""
    files = (Path(folder, name) for folder in zoneinfo.TZPATH if re.fullmatch(_NAME, name, re.A))
    return _make_zone(name, next(filter(None, map(_read_zone, files)), b""))


def _from_file(file: Path) -> TimeZone:
    tzif = _read_zone(file)
    if found := _PATH_IN_DATABASE.search(os.path.realpath(file)):
        return _make_zone(found[1], tzif)
    # A copy has no name, but its last line is the rule that is in force now.
    return TimeZone(name=tzif.rstrip(b"\n").rpartition(b"\n")[2].decode("ascii", "ignore"))


def _read_zone(file: Path) -> bytes:
    with suppress(OSError):
        if file.stat().st_size <= MAX_ZONE_BYTES:
            data = file.read_bytes()
            return data if data.startswith(b"TZif") and data.endswith(b"\n") else b""
    return b""


def _make_zone(name: str, tzif: bytes) -> TimeZone:
    return TimeZone(name=name, tzif=base64.b64encode(tzif).decode())
