import signal
import sys

from docker import APIClient

from hitch.common import startup
from hitch.common.locations import LAYERS
from hitch.launcher.backends.engine import EngineBackend, PreviewLauncher
from hitch.launcher.containers.services import ENGINE_SOCKET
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
    engine = APIClient(f"unix://{ENGINE_SOCKET}", version="auto", max_pool_size=32)
    sandboxes = EngineBackend(engine, settings)
    sandboxes.sweep()
    # Only now: until this process ends, the bridge may be reading a slot.
    sandboxes.clear_slots()
    pool = SandboxPool(sandboxes, settings.policy.sandbox.waiting)
    image = settings.preview_image
    previews = PreviewLauncher(engine, settings, image, sandboxes) if image else None
    try:
        with LauncherServer(MountableProjects(settings), sandboxes, pool, previews) as launcher:
            launcher.serve_forever()
    finally:
        pool.close()
        sandboxes.sweep()


main()
