"""An agent's own interface, in a window.

The window is opened empty, and calls back on a private socket. Only then is it told what to start.
So a window that fails has started nothing, and a prompt meets neither a shell nor a keyboard.
"""

import json
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch_cli.agents import running
from hitch_cli.agents.argv import Launch
from hitch_cli.agents.running import Ended
from hitch_cli.dispatch.interactive_choice import Opener

OPEN_SECONDS = 20
_LOOK_SECONDS = 0.1
_TENANT = (sys.executable, "-I", "-m", "hitch_cli.dispatch.interactive_tenant")


@dataclass(frozen=True)
class Window:
    # When it closes, for whatever reason, the window ends its agent.
    _line: socket.socket
    _order: str

    def run(self, seconds: float, stop: threading.Event, locks: Sequence[int]) -> Ended:
        """As `running.run`, except that the output stays in the window."""
        deadline, timed_out, stopped, said = time.monotonic() + seconds, False, False, b""
        # A window that was closed by force says nothing.
        with self._line, suppress(OSError):
            socket.send_fds(self._line, [b"\n"], locks)
            self._line.sendall(self._order.encode() + b"\n")
            while not wait([self._line], _LOOK_SECONDS):
                stopped = stop.is_set()
                timed_out = not stopped and time.monotonic() > deadline
                if stopped or timed_out:
                    self._line.shutdown(socket.SHUT_WR)
                    break
            said = self._line.recv(1)
        return Ended(said[0] if said else 128 + signal.SIGKILL, timed_out, stopped, "")


def opened(opener: Opener, launch: Launch) -> Window:
    """With nothing started in it yet."""
    if launch.stdin is not None:
        message = "In a window, a command cannot be given its prompt on stdin."
        hint = "Put {{prompt}} in it, or run `hitch dispatch launch headless`."
        raise HitchError(Code.INTERACTIVE_LAUNCH_FAILED, message, hint)
    env = running.environment(launch)
    argv = (running.program(launch, env), *launch.argv[1:])
    order = json.dumps({"argv": argv, "cwd": str(launch.cwd), "env": env})
    # Not in the state folder, whose path may be too long for a socket's.
    with (
        tempfile.TemporaryDirectory(prefix="hitch-") as name,
        socket.socket(socket.AF_UNIX) as door,
    ):
        try:
            return Window(_open(opener, Path(name), door, env), order)
        except OSError as error:
            raise _failure(opener, str(error)) from error


def _open(opener: Opener, folder: Path, door: socket.socket, env: dict[str, str]) -> socket.socket:
    address, script, errors = folder / "door", folder / "agent.command", folder / "errors"
    door.bind(str(address))
    door.listen(1)
    # Terminals differ in how they take a program's arguments, but all take a lone script.
    script.write_text(f"#!/bin/sh\nexec {shlex.join((*_TENANT, str(address)))}\n")
    script.chmod(0o700)
    with errors.open("wb") as stderr:
        opening = subprocess.Popen(
            (*opener.argv, script),
            cwd=Path.home(),
            env=opener.environment(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            start_new_session=True,
        )
    # Some leave at once, and some stay for as long as their window.
    threading.Thread(target=opening.wait, daemon=True).start()
    deadline = time.monotonic() + OPEN_SECONDS
    while not wait([door], _LOOK_SECONDS):
        if opening.returncode or time.monotonic() > deadline:
            said = errors.read_text(errors="replace").strip()[-300:]
            late = f"nothing started in it within {OPEN_SECONDS} s"
            raise _failure(
                opener, said or (f"exit {opening.returncode}" if opening.returncode else late)
            )
    return door.accept()[0]


def _failure(opener: Opener, reason: str) -> HitchError:
    return HitchError(
        Code.INTERACTIVE_LAUNCH_FAILED,
        f"{Path(opener.argv[0]).name} opened no window: {reason.rstrip('.')}.",
        "The owner can run `hitch dispatch launch interactive` again, or `... launch headless`.",
    )
