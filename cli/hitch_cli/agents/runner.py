"""Runs a program on the host: from an argv, for a limited time, and leaving no process behind."""

import os
import re
import selectors
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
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
    # After a signal, 128 and its number.
    exit_code: int
    timed_out: bool
    stopped: bool
    # The end of stdout and stderr together, as it was printed: not redacted, and not inert.
    tail: str

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out and not self.stopped


def run_agent(
    launch: AgentCommand,
    seconds: float,
    log: Path,
    stop: threading.Event | None = None,
    env: Mapping[str, str] | None = None,
    locks: Sequence[int] = (),
) -> AgentExit:
    """Returns when its last process has gone. Its output is added to `log`.

    `env` stands in for this process's environment. The descriptors in `locks` stay open for as
    long as any of the processes lives, even if the caller does not.
    """
    variables = agent_environment(launch, env)
    argv = (find_program(launch, variables), *launch.argv[1:])
    deadline, timed_out, stopped = time.monotonic() + seconds, False, False
    lifeline, held = os.pipe()
    with (
        open(lifeline, "rb"),
        open(held, "wb") as hold,
        _stdin_file(launch.stdin) as stdin,
        open(log, "ab", buffering=0, opener=_open_private) as file,
    ):
        output = _CappedLog(file)
        with subprocess.Popen(
            (*_SUPERVISOR, str(lifeline), *argv),
            cwd=launch.cwd,
            env=variables,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=(lifeline, *locks),
            start_new_session=True,
        ) as kept:
            try:
                for chunk in _read_output(kept):
                    output.add(chunk)
                    if not hold.closed and kept.returncode is None:
                        stopped = stop is not None and stop.is_set()
                        timed_out = not stopped and time.monotonic() > deadline
                        if stopped or timed_out:
                            hold.close()
            finally:
                hold.close()
                kept.wait()
    return AgentExit(kept.returncode, timed_out, stopped, output.tail.decode(errors="replace"))


def agent_environment(launch: AgentCommand, env: Mapping[str, str] | None = None) -> dict[str, str]:
    given = os.environ if env is None else env
    kept = {name: value for name, value in given.items() if not _SECRET.fullmatch(name)}
    # OpenCode believes PWD before its real folder.
    return kept | {"PWD": str(launch.cwd)}


def find_program(launch: AgentCommand, env: Mapping[str, str] = os.environ) -> str:
    """Its full path. A relative folder on PATH would let the workspace supply the agent."""
    name = launch.argv[0]
    folders = os.pathsep.join(filter(os.path.isabs, os.get_exec_path(env)))
    if found := shutil.which(launch.cwd / name if os.sep in name else name, path=folders):
        return str(found)
    hint = "Install it, or put its folder on PATH."
    raise HitchError(Code.HARNESS_NOT_INSTALLED, f"There is no program {name}.", hint)


class _CappedLog:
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


def _read_output(kept: subprocess.Popen[bytes]) -> Iterator[bytes]:
    """Empty in a pause. It does not wait for the pipe to close, which a stray could prevent."""
    assert kept.stdout
    with selectors.DefaultSelector() as selector:
        selector.register(kept.stdout, selectors.EVENT_READ)
        is_last = False
        while not is_last:
            is_last = kept.poll() is not None
            if not selector.select(_POLL_SECONDS):
                yield b""
            elif chunk := os.read(kept.stdout.fileno(), 1 << 20):
                yield chunk
            else:
                return


@contextmanager
def _stdin_file(text: str | None) -> Iterator[IO[bytes]]:
    """A file with no name. A pipe would block on an agent that does not read it."""
    with tempfile.TemporaryFile() as file:
        file.write((text or "").encode(errors="replace"))
        file.seek(0)
        yield file


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
