"""The public port on loopback."""

import socket

from hitch.errors import Code, HitchError

USUAL = 48765


def is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except PermissionError:
        # A low port: the engine may bind what the owner may not, and will say if it cannot.
        return True
    except OSError:
        return False
    return True


def any_free() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def first_choice() -> int:
    return USUAL if is_free(USUAL) else any_free()


def taken(port: int) -> HitchError:
    return HitchError(
        Code.PORT_TAKEN,
        f"Port {port} is in use by another program.",
        "Stop that program, or choose another port with `hitch up --port N`.",
    )
