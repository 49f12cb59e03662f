"""The files that are made for one sandbox, so that it needs none of the machine's."""

import os
import stat
from pathlib import Path

from hitch.containers.layers import FIFOS, Slot
from hitch.containers.sandbox import HOME
from hitch.native.bubblewrap import Own

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")


def furnished(slot: Slot, view: Path) -> Own:
    for folder in (slot.io, slot.top, view):
        folder.mkdir(parents=True, exist_ok=True)
    for name in FIFOS:
        os.mkfifo(slot.io / name, 0o600)
    # Root owns the machine's nodes, so its command could change their mode for everyone.
    devices = _devices(slot.folder) if os.getuid() == 0 else ()
    return Own(slot.name, view, slot.io, _etc(slot), devices)


def _etc(slot: Slot) -> tuple[Path, ...]:
    uid, gid = os.getuid(), os.getgid()
    files = {
        "passwd": f"sandbox:x:{uid}:{gid}::{HOME}:/bin/sh\n",
        "group": f"sandbox:x:{gid}:\n",
        "hostname": f"{slot.name}\n",
        "hosts": f"127.0.0.1 localhost {slot.name}\n::1 localhost\n",
    }
    for name, text in files.items():
        (slot.folder / name).write_text(text)
    return tuple(slot.folder / name for name in files)


def _devices(folder: Path) -> tuple[Path, ...]:
    for name in _DEVICES:
        os.mknod(folder / name, stat.S_IFCHR | 0o666, os.stat(f"/dev/{name}").st_rdev)
    return tuple(folder / name for name in _DEVICES)
