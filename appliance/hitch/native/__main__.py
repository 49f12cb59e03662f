"""The bridge and the launcher in one process. Only the command line starts it."""

import os
import sys
from threading import Thread

from hitch import logs
from hitch.containers.layers import COPIES, PROBE, SLOTS, SOCKET
from hitch.containers.scrap import scrap
from hitch.errors import HitchError
from hitch.launcher.pool import Pool
from hitch.launcher.projects import Projects
from hitch.launcher.server import Launcher
from hitch.native import chores
from hitch.native.record import Folder, Record
from hitch.native.sandboxes import Bubblewraps
from hitch.places import LAYERS, STATE
from hitch.settings import Settings
from hitch.starting import lean_imports

ANY_PORT = 0


def main() -> None:
    with lean_imports():
        from hitch.bridge.serving import serve

    logs.configure()
    folder = Folder(LAYERS.parent)
    # It comes once it is on disk, so nothing serves that `hitch stop` could not find.
    record = Record.model_validate_json(sys.stdin.buffer.read())
    Thread(target=_launcher(record.settings).serve_forever, daemon=True).start()
    Thread(target=chores.tell_owner_port, args=(folder, record.port), daemon=True).start()
    Thread(target=chores.bound_log, args=(folder,), daemon=True).start()
    serve(record.settings, STATE, "127.0.0.1", record.port, ANY_PORT)


def _launcher(settings: Settings) -> Launcher:
    LAYERS.mkdir(0o700, exist_ok=True)
    os.chdir(LAYERS)
    PROBE.mkdir(exist_ok=True)
    SOCKET.unlink(missing_ok=True)
    scrap(SLOTS, COPIES)
    sandboxes = Bubblewraps(settings)
    return Launcher(Projects(settings), sandboxes, Pool(sandboxes, size=0))


try:
    main()
except HitchError as error:
    sys.exit(f"hitch: {error.message}\nhint: {error.hint}")
