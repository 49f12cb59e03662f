"""The entry point of the launcher's container."""

import signal
import sys

from hitch.common import startup
from hitch.common.locations import CLUSTER, LAUNCHER
from hitch.launcher.containers.pod import ClusterFolder
from hitch.launcher.kubernetes.pods import PodLauncher
from hitch.launcher.kubernetes.server import PodServer
from hitch.launcher.protocol import SOCKET
from hitch.policy.settings import Settings


def main() -> None:
    startup.configure_logging()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    LAUNCHER.mkdir(0o700, exist_ok=True)
    SOCKET.unlink(missing_ok=True)
    pods = PodLauncher(Settings.from_environment(), ClusterFolder(CLUSTER))
    try:
        with PodServer(pods) as server:
            server.serve_forever()
    finally:
        pods.close()


main()
