"""What runs in a window. It asks the dispatcher what to start, and is that agent's keeper."""

import json
import os
import socket
import sys
from contextlib import suppress

from hitch_cli.agents import supervisor

_MAX_LOCKS = 8
# These describe the window, so they are not the dispatcher's to give.
_WINDOW_VARIABLES = ("TERM", "COLORTERM", "TMUX", "DISPLAY", "WAYLAND_DISPLAY", "COLUMNS", "LINES")


def main(address: str) -> None:
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(address)
        # The locks are held from here until the agent and its processes have gone.
        _, locks, _, _ = socket.recv_fds(line, 1, _MAX_LOCKS)
        with line.makefile("rb") as reader:
            text = reader.readline()
        if not text.endswith(b"\n"):
            return
        order = json.loads(text)
        own = {
            name: value for name, value in os.environ.items() if name.startswith(_WINDOW_VARIABLES)
        }
        given = {
            name: value
            for name, value in order["env"].items()
            if not name.startswith(_WINDOW_VARIABLES)
        }
        os.environ.clear()
        os.environ.update(given | own)
        os.chdir(order["cwd"])
        code = supervisor.supervise(line.fileno(), order["argv"])
        for lock in locks:
            os.close(lock)
        with suppress(OSError):
            line.send(bytes([code]))


if __name__ == "__main__":
    main(sys.argv[1])
