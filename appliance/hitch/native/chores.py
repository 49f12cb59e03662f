"""Two things that an engine does for a container: telling its port, and bounding its log."""

import os
import shutil
import socket
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from hitch.containers.spec import MB
from hitch.native.record import Folder

MAX_LOG_BYTES = 10 * MB
LOG_LOOK_SECONDS = 5


def tell_owner_port(folder: Folder, public_port: int) -> None:
    """The kernel picks it. A port chosen beforehand could be taken, and be handed the token."""
    while public_port not in (ports := set(_listening_ports())) or len(ports) != 2:
        time.sleep(0.02)
    (owner_port,) = ports - {public_port}
    new = folder.owner_port.with_suffix(".new")
    new.write_text(str(owner_port))
    new.replace(folder.owner_port)


def bound_log(folder: Folder) -> None:
    while True:
        time.sleep(LOG_LOOK_SECONDS)
        with suppress(OSError):
            if folder.log.stat().st_size > MAX_LOG_BYTES:
                shutil.copy(folder.log, folder.log.with_suffix(".1"))
                os.truncate(folder.log, 0)


def _listening_ports() -> Iterator[int]:
    """Those of this process's own TCP sockets that have no peer."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # It has been closed since.
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                borrowed = socket.socket(fileno=descriptor)
                try:
                    if borrowed.family == socket.AF_INET and not _has_peer(borrowed):
                        yield from filter(None, [borrowed.getsockname()[1]])
                finally:
                    borrowed.detach()


def _has_peer(own: socket.socket) -> bool:
    try:
        own.getpeername()
    except OSError:
        return False
    return True
