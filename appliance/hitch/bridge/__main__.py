import sys

from hitch import logs
from hitch.errors import HitchError
from hitch.places import STATE
from hitch.settings import OWNER_PORT, PUBLIC_PORT, Settings
from hitch.starting import lean_imports


def main() -> None:
    with lean_imports():
        from hitch.bridge.serving import serve

    logs.configure()
    # Every interface of the container. The engine publishes the ports on the host's loopback only.
    serve(Settings.from_environment(), STATE, "0.0.0.0", PUBLIC_PORT, OWNER_PORT)


try:
    main()
except HitchError as error:
    sys.exit(f"hitch: {error.message}\nhint: {error.hint}")
