"""Runs the bridge and the launcher in one process. Only the command line starts it.

It also does two things that an engine does for a container: it publishes its port, and it bounds
its log.
"""

import os
import shutil
import signal
import socket
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from threading import Thread

from hitch.common import startup
from hitch.common.errors import HitchError
from hitch.common.files import remove_tree, write_atomically
from hitch.common.locations import COPIES, LAUNCHER, LAYERS, STATE
from hitch.common.startup import lean_imports
from hitch.launcher.backends.bubblewrap import BubblewrapBackend
from hitch.launcher.containers.spec import MB
from hitch.launcher.pool import SandboxPool
from hitch.launcher.protocol import SLOTS, SOCKET, list_copy_names
from hitch.launcher.server import LauncherServer
from hitch.native.record import NativeFolder, NativeProcessRecord
from hitch.policy.settings import Settings

MAX_LOG_BYTES = 10 * MB
LOG_CHECK_SECONDS = 5
ANY_PORT = 0


def main() -> None:
    with lean_imports():
        from hitch.bridge.wiring import serve

    startup.configure_logging()
    _stop_inheriting_signals()
    folder = NativeFolder(LAYERS.parent)
    # The record is sent only once it is on disk, so `hitch stop` can find whatever serves.
    record = NativeProcessRecord.model_validate_json(sys.stdin.buffer.read())
    Thread(target=_make_launcher(record.settings).serve_forever, daemon=True).start()
    Thread(target=_publish_admin_port, args=(folder, record.port), daemon=True).start()
    Thread(target=_rotate_log, args=(folder,), daemon=True).start()
    serve(record.settings, STATE, "127.0.0.1", record.port, ANY_PORT)


def _stop_inheriting_signals() -> None:
    """Keeps commands from inheriting the signals that `nohup` or `&` made this process ignore.

    A shell cannot undo that, but a signal that has a handler is reset when a program starts.
    """
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def _make_launcher(settings: Settings) -> LauncherServer:
    LAYERS.mkdir(0o700, exist_ok=True)
    os.chdir(LAYERS)
    LAUNCHER.mkdir(exist_ok=True)
    SOCKET.unlink(missing_ok=True)
    limits = settings.policy.sandbox
    copies = {COPIES / name for name in list_copy_names(limits)}
    remove_tree(SLOTS, *set(COPIES.glob("*")) - copies)
    for folder in copies:
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o755)
    backend = BubblewrapBackend(settings)
    return LauncherServer(limits, backend, SandboxPool(backend, size=0))


def _publish_admin_port(folder: NativeFolder, public_port: int) -> None:
    """Writes the port that the kernel picked to a file.

    A port chosen beforehand could be taken by another program, which would be handed the token.
    """
    while public_port not in (ports := set(_listening_ports())) or len(ports) != 2:
        time.sleep(0.02)
    (owner_port,) = ports - {public_port}
    write_atomically(folder.owner_port, str(owner_port))


def _rotate_log(folder: NativeFolder) -> None:
    while True:
        time.sleep(LOG_CHECK_SECONDS)
        with suppress(OSError):
            if folder.log.stat().st_size > MAX_LOG_BYTES:
                shutil.copy(folder.log, folder.log.with_suffix(".1"))
                os.truncate(folder.log, 0)


def _listening_ports() -> Iterator[int]:
    """Yields the ports of this process's own TCP sockets that have no peer."""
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


try:
    main()
except HitchError as error:
    sys.exit(f"hitch: {error.message}\nhint: {error.hint}")
