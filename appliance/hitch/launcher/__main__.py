import signal
import sys

from docker import APIClient

from hitch import logs
from hitch.containers.layers import PROBE, SOCKET
from hitch.containers.services import ENGINE_SOCKET
from hitch.launcher.pool import Pool
from hitch.launcher.previews import Previews
from hitch.launcher.projects import Projects
from hitch.launcher.sandboxes import Sandboxes
from hitch.launcher.server import Launcher
from hitch.places import LAYERS
from hitch.settings import Settings


def main() -> None:
    logs.configure()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    settings = Settings.from_environment()
    LAYERS.mkdir(0o700, exist_ok=True)
    PROBE.mkdir(exist_ok=True)
    SOCKET.unlink(missing_ok=True)
    engine = APIClient(f"unix://{ENGINE_SOCKET}", version="auto", max_pool_size=32)
    sandboxes = Sandboxes(engine, settings)
    sandboxes.sweep()
    # Only now: until this process ends, the bridge may be reading a slot.
    sandboxes.clear_slots()
    pool = Pool(sandboxes, settings.policy.sandbox.waiting)
    image = settings.preview_image
    previews = Previews(engine, settings, image, sandboxes) if image else None
    try:
        with Launcher(Projects(settings), sandboxes, pool, previews) as launcher:
            launcher.serve_forever()
    finally:
        pool.close()
        sandboxes.sweep()


main()
