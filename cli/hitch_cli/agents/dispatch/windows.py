"""Runs an agent's own interface in a terminal or tmux window.

The window is opened empty, and connects back to a private socket. Only then is it told what to
start. So a window that fails has started nothing, and a prompt passes through neither a shell nor a
keyboard.
"""

import json
import os
import shlex
import shutil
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
from typing import Literal

from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch_cli.agents import runner
from hitch_cli.agents.programs import AgentCommand
from hitch_cli.agents.runner import AgentExit
from hitch_cli.deploy.instance import Instance

_FILE = "window.json"
# These decide where a window appears. They are stored, since the dispatcher may have been started
# elsewhere.
_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "TMUX", "TMUX_TMPDIR")
OPEN_SECONDS = 20
_POLL_SECONDS = 0.1
_CHILD = (sys.executable, "-I", "-m", "hitch_cli.agents.dispatch.window_child")


class WindowOpener(Value):
    """The program that opens a window."""

    version: Literal[1] = 1
    name: Literal["tmux", "terminal"]
    # A script's path is appended to it.
    argv: tuple[str, ...]
    variables: dict[str, str]

    def environment(self, base: dict[str, str]) -> dict[str, str]:
        return {
            name: base[name] for name in base if name not in _DISPLAY_VARIABLES
        } | self.variables


@dataclass(frozen=True)
class AgentWindow:
    # When it closes, for whatever reason, the window kills its agent.
    _channel: socket.socket
    _request: str

    def run(self, seconds: float, stop: threading.Event, locks: Sequence[int]) -> AgentExit:
        """Starts the agent and waits, as `run_agent` does. The output stays in the window."""
        deadline, timed_out, stopped, output = time.monotonic() + seconds, False, False, b""
        # A window that was closed by force sends no exit code.
        with self._channel, suppress(OSError):
            socket.send_fds(self._channel, [b"\n"], locks)
            self._channel.sendall(self._request.encode() + b"\n")
            while not wait([self._channel], _POLL_SECONDS):
                stopped = stop.is_set()
                timed_out = not stopped and time.monotonic() > deadline
                if stopped or timed_out:
                    self._channel.shutdown(socket.SHUT_WR)
                    break
            output = self._channel.recv(1)
        return AgentExit(output[0] if output else 128 + signal.SIGKILL, timed_out, stopped, "")


def read_opener(instance: Instance) -> WindowOpener | None:
    """Returns the owner's choice, or None for headless."""
    return instance.read(_FILE, WindowOpener, "Choose again with `hitch dispatch launch`.")


def save_opener(instance: Instance, opener: WindowOpener | None) -> None:
    if opener:
        instance.write(_FILE, opener.model_dump_json(indent=2) + "\n")
    else:
        (instance.folder / _FILE).unlink(missing_ok=True)


def find_opener(wanted: str | None) -> WindowOpener:
    """Finds the wanted opener. The default is tmux from inside tmux, else a terminal, else tmux."""
    variables = {name: os.environ[name] for name in _DISPLAY_VARIABLES if os.environ.get(name)}
    openers = [
        WindowOpener(name="terminal", argv=_terminal_command(), variables=variables),
        WindowOpener(name="tmux", argv=_tmux_command(), variables=variables),
    ]
    for opener in reversed(openers) if "TMUX" in variables else openers:
        if opener.argv and wanted in (None, opener.name):
            return opener
    raise HitchError(
        Code.INTERACTIVE_LAUNCH_FAILED,
        f"There is no {wanted or 'tmux and no terminal'} to open an agent in.",
        "Install tmux, or on a desktop set TERMINAL to a program that takes `-e PROGRAM`.",
    )


def open_window(opener: WindowOpener, command: AgentCommand) -> AgentWindow:
    """Opens a window, with nothing started in it yet."""
    if command.stdin is not None:
        message = "In a window, a command cannot be given its prompt on stdin."
        hint = "Put {{prompt}} in it, or run `hitch dispatch launch headless`."
        raise HitchError(Code.INTERACTIVE_LAUNCH_FAILED, message, hint)
    env = runner.agent_environment(command)
    argv = (runner.find_program(command), *command.argv[1:])
    request = json.dumps({"argv": argv, "cwd": str(command.cwd), "env": env})
    # Not in the state folder, whose path may be too long for a socket's.
    with (
        tempfile.TemporaryDirectory(prefix="hitch-") as name,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        try:
            return AgentWindow(_run_opener(opener, Path(name), listener, env), request)
        except OSError as error:
            raise _failure(opener, str(error)) from error


def _run_opener(
    opener: WindowOpener, folder: Path, listener: socket.socket, env: dict[str, str]
) -> socket.socket:
    address, script, errors = folder / "socket", folder / "agent.command", folder / "errors"
    listener.bind(str(address))
    listener.listen(1)
    # Terminals differ in how they take a program's arguments, but all take a lone script.
    script.write_text(f"#!/bin/sh\nexec {shlex.join((*_CHILD, str(address)))}\n")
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
    # Some openers exit at once, and some stay for as long as their window.
    threading.Thread(target=opening.wait, daemon=True).start()
    deadline = time.monotonic() + OPEN_SECONDS
    while not wait([listener], _POLL_SECONDS):
        if opening.returncode or time.monotonic() > deadline:
            output = errors.read_text(errors="replace").strip()[-300:]
            late = f"nothing started in it within {OPEN_SECONDS} s"
            raise _failure(
                opener, output or (f"exit {opening.returncode}" if opening.returncode else late)
            )
    return listener.accept()[0]


def _tmux_command() -> tuple[str, ...]:
    # Given two words or more, tmux starts them without a shell of its own.
    return _resolve_command("tmux", "new-session", "-d", "-n", "hitch", "/bin/sh")


def _terminal_command() -> tuple[str, ...]:
    try:
        named = shlex.split(os.environ.get("TERMINAL", ""))
    except ValueError as error:
        message = f"TERMINAL cannot be split: {error}."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Check its quotes.") from error
    if sys.platform == "darwin":
        return (
            _resolve_command(*named, "-e")
            if named
            else _resolve_command("/usr/bin/open", "-a", "Terminal")
        )
    has_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return _resolve_command(*named or ["x-terminal-emulator"], "-e") if has_screen else ()


def _resolve_command(*argv: str) -> tuple[str, ...]:
    program = shutil.which(argv[0])
    return (os.path.abspath(program), *argv[1:]) if program else ()


def _failure(opener: WindowOpener, reason: str) -> HitchError:
    return HitchError(
        Code.INTERACTIVE_LAUNCH_FAILED,
        f"{Path(opener.argv[0]).name} opened no window: {reason.rstrip('.')}.",
        "The owner can run `hitch dispatch launch interactive` again, or `... launch headless`.",
    )
