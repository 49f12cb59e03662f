"""The process inside a window. It asks the dispatcher what to start, and supervises that agent."""

import json
import os
import socket
import sys
from contextlib import suppress

from hitch_cli.agents import supervisor

_MAX_LOCKS = 8
# Prefixes of the variables that describe the window, which the dispatcher's must not replace.
_KEPT = ("TERM", "COLORTERM", "TMUX", "DISPLAY", "WAYLAND_DISPLAY", "COLUMNS", "LINES")


def main(address: str) -> None:
    with socket.socket(socket.AF_UNIX) as channel:
        channel.connect(address)
        # The locks are held from here until the agent and its processes have gone.
        _, locks, _, _ = socket.recv_fds(channel, 1, _MAX_LOCKS)
        with channel.makefile("rb") as reader:
            text = reader.readline()
        if not text.endswith(b"\n"):
            return
        request = json.loads(text)
        own = {name: value for name, value in os.environ.items() if name.startswith(_KEPT)}
        given = {
            name: value for name, value in request["env"].items() if not name.startswith(_KEPT)
        }
        os.environ.clear()
        os.environ.update(given | own)
        os.chdir(request["cwd"])
        code = supervisor.supervise(channel.fileno(), request["argv"])
        for lock in locks:
            os.close(lock)
        with suppress(OSError):
            channel.send(bytes([code]))


if __name__ == "__main__":
    main(sys.argv[1])
