"""The entry point of the bridge's container."""

import sys

from hitch.common.errors import HitchError
from hitch.common.locations import STATE
from hitch.common.startup import configure_logging, lean_imports
from hitch.policy.settings import ADMIN_PORT, PUBLIC_PORT, Settings


def main() -> None:
    with lean_imports():
        from hitch.bridge.wiring import serve

    configure_logging()
    # Every interface of the container. The engine publishes the ports on the host's loopback only.
    serve(Settings.from_environment(), STATE, "0.0.0.0", PUBLIC_PORT, ADMIN_PORT)


try:
    main()
except HitchError as error:
    sys.exit(f"hitch: {error.message}\nhint: {error.hint}")
