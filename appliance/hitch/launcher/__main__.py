"""The entry point of the launcher's container."""

import signal
import sys
from functools import partial

from hitch.common import startup
from hitch.common.locations import LAYERS
from hitch.launcher.backends.engine import EngineBackend
from hitch.launcher.pool import SandboxPool
from hitch.launcher.projects import MountableProjects
from hitch.launcher.protocol import PROBE, SOCKET
from hitch.launcher.server import LauncherServer
from hitch.policy.settings import Settings


def main() -> None:
    startup.configure_logging()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    settings = Settings.from_environment()
    LAYERS.mkdir(0o700, exist_ok=True)
    PROBE.mkdir(exist_ok=True)
    SOCKET.unlink(missing_ok=True)
    backend = EngineBackend(settings)
    backend.sweep()
    # Slots are cleared at the start and not at the end, when the bridge may still be reading one.
    backend.clear_slots()
    pool = SandboxPool(backend, settings.policy.sandbox.waiting)
    image = settings.preview_image
    previews = partial(backend.start_preview, image) if image else None
    try:
        with LauncherServer(MountableProjects(settings), backend, pool, previews) as launcher:
            launcher.serve_forever()
    finally:
        pool.close()
        backend.sweep()


main()
