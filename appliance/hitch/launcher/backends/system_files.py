"""Writes the files from which a program learns its user's name, its host's and the time zone."""

import base64
import os
from pathlib import Path

from hitch.launcher.containers.sandbox import HOME, HOSTS_FILE, NSSWITCH_FILE, USER, ZONEINFO
from hitch.policy.settings import TimeZone

PASSWD, GROUP, HOSTS = "/etc/passwd", "/etc/group", "/etc/hosts"


def make_system_files(passwd: bytes = b"", group: bytes = b"") -> dict[str, bytes]:
    """Returns each file by its path in a sandbox. `passwd` and `group` are the image's own.

    The owner's entries come first, since a lookup by id takes the first that matches.
    """
    uid, gid = os.getuid(), os.getgid()
    return {
        PASSWD: _prepend_entry(f"{USER}:x:{uid}:{gid}::{HOME}:/bin/sh", passwd),
        GROUP: _prepend_entry(f"{USER}:x:{gid}:", group),
        HOSTS: HOSTS_FILE.encode(),
        "/etc/nsswitch.conf": NSSWITCH_FILE.encode(),
    }


def make_zone_file(zone: TimeZone | None) -> dict[str, bytes]:
    """Returns the owner's time zone at the path where programs look for it by name."""
    return {f"{ZONEINFO}/{zone.name}": base64.b64decode(zone.tzif)} if zone and zone.tzif else {}


def write_system_files(folder: Path, files: dict[str, bytes]) -> dict[str, Path]:
    """Writes `files` into `folder`, and returns where each one is."""
    folder.mkdir(parents=True, exist_ok=True)
    written = {place: folder / str(number) for number, place in enumerate(files)}
    for place, file in written.items():
        file.write_bytes(files[place])
        file.chmod(0o644)
    return written


def _prepend_entry(entry: str, others: bytes) -> bytes:
    kept = (line for line in others.splitlines() if not line.startswith(f"{USER}:".encode()))
    return b"\n".join([entry.encode(), *kept, b""])
