"""Runs an agent on the host: without a shell, for a limited time, and leaving no process behind."""

import os
import re
import selectors
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from hitch.common.errors import Code, HitchError
from hitch_cli.agents import supervisor
from hitch_cli.agents.programs import AgentCommand

MAX_LOG_BYTES = 8 << 20
TAIL_BYTES = 64 << 10
_POLL_SECONDS = 0.1
# Isolated mode: no module is ever imported from the workspace or the environment.
_SUPERVISOR = (sys.executable, "-I", "-S", supervisor.__file__)
_SECRET = re.compile(r"HITCH_\w*(TOKEN|SETTINGS)\w*|TUNNEL_TOKEN|NGROK_AUTHTOKEN")


@dataclass(frozen=True)
class AgentExit:
    """How an agent's run ended."""

    # After a signal, 128 plus its number.
    exit_code: int
    timed_out: bool
    stopped: bool
    # The end of stdout and stderr together. It is raw: neither redacted nor escaped.
    tail: str

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out and not self.stopped


def run_agent(
    command: AgentCommand,
    seconds: float,
    log: Path,
    stop: threading.Event | None = None,
    locks: Sequence[int] = (),
) -> AgentExit:
    """Runs the command, appends its output to `log`, and returns when its last process has ended.

    The descriptors in `locks` stay open for as long as any of the agent's processes lives, even if
    the caller dies.
    """
    argv = (find_program(command), *command.argv[1:])
    deadline, timed_out, stopped = time.monotonic() + seconds, False, False
    lifeline, write_end = os.pipe()
    with (
        open(lifeline, "rb"),
        open(write_end, "wb") as keep_alive,
        _stdin_file(command.stdin) as stdin,
        open(log, "ab", buffering=0, opener=_open_private) as file,
    ):
        output = _CappedLog(file)
        with subprocess.Popen(
            (*_SUPERVISOR, str(lifeline), *argv),
            cwd=command.cwd,
            env=agent_environment(command),
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=(lifeline, *locks),
            start_new_session=True,
        ) as process:
            try:
                for chunk in _read_output(process):
                    output.add(chunk)
                    if not keep_alive.closed and process.returncode is None:
                        stopped = stop is not None and stop.is_set()
                        timed_out = not stopped and time.monotonic() > deadline
                        if stopped or timed_out:
                            keep_alive.close()
            finally:
                keep_alive.close()
                process.wait()
    return AgentExit(process.returncode, timed_out, stopped, output.tail.decode(errors="replace"))


def agent_environment(command: AgentCommand) -> dict[str, str]:
    """Returns the environment for an agent, without hitch's own secrets."""
    kept = {name: value for name, value in os.environ.items() if not _SECRET.fullmatch(name)}
    # OpenCode trusts PWD over its real working directory.
    return kept | {"PWD": str(command.cwd)}


def find_program(command: AgentCommand) -> str:
    """Returns the program's full path.

    Relative entries on PATH are skipped, since they would let the workspace supply the agent.
    """
    name = command.argv[0]
    folders = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    if found := shutil.which(command.cwd / name if os.sep in name else name, path=folders):
        return str(found)
    hint = "Install it, or put its folder on PATH."
    raise HitchError(Code.HARNESS_NOT_INSTALLED, f"There is no program {name}.", hint)


class _CappedLog:
    """Writes the first MAX_LOG_BYTES of the output to a file, and keeps the tail in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._room = file, MAX_LOG_BYTES
        self.tail = b""

    def add(self, chunk: bytes) -> None:
        self.tail = (self.tail + chunk)[-TAIL_BYTES:]
        if chunk and self._room >= 0:
            self._file.write(chunk[: self._room])
            self._room -= len(chunk)
            if self._room < 0:
                self._file.write(b"\n[The rest of the output is left out.]\n")


def _read_output(process: subprocess.Popen[bytes]) -> Iterator[bytes]:
    """Yields the output, or b"" while there is none, until the supervisor exits.

    It does not wait for the pipe to close, which a stray process could prevent.
    """
    assert process.stdout
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        is_last = False
        while not is_last:
            is_last = process.poll() is not None
            if not selector.select(_POLL_SECONDS):
                yield b""
            elif chunk := os.read(process.stdout.fileno(), 1 << 20):
                yield chunk
            else:
                return


@contextmanager
def _stdin_file(text: str | None) -> Iterator[IO[bytes]]:
    """Yields an unnamed file holding `text`. A pipe would block if the agent never read it."""
    with tempfile.TemporaryFile() as file:
        file.write((text or "").encode(errors="replace"))
        file.seek(0)
        yield file


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
