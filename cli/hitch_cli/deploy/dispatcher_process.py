"""Starting, finding and ending an instance's one dispatcher. A pid counts only beside its lock."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch_cli.common import locks
from hitch_cli.deploy import host
from hitch_cli.deploy.instance import Instance

START_SECONDS = 60
# For its agents to end, and for their reports.
CLOSING_SECONDS = 15

_COMMAND = (sys.executable, "-P", "-m", "hitch_cli.agents.dispatch.dispatcher")
_PID = "dispatcher.pid"


@dataclass(frozen=True)
class DispatcherProcess:
    """Start and stop it with the instance's lock held."""

    instance: Instance

    @property
    def lock(self) -> Path:
        return self.instance.folder / "dispatcher.lock"

    @property
    def log(self) -> Path:
        return self.instance.folder / "dispatcher.log"

    def is_running(self) -> bool:
        return locks.is_held(self.lock)

    def pid(self) -> int | None:
        with suppress(FileNotFoundError):
            pid = int((self.instance.folder / _PID).read_text())
            return pid if self.is_running() else None
        return None

    def announce(self) -> None:
        """By the dispatcher itself, once it can be told to stop."""
        self.instance.write(_PID, str(os.getpid()))

    def align(self) -> None:
        """Has it run if dispatch is on, and only then. One that runs keeps its agents."""
        config = self.instance.config()
        if not (config.dispatch and host.load_policy(config).dispatch.allowed):
            self.stop()
        elif not self.is_running():
            self._start()

    def stop(self) -> None:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            if pid := self.pid():
                with suppress(ProcessLookupError):
                    os.kill(pid, ending)
            if _wait_until(CLOSING_SECONDS + 2, lambda: not self.is_running()):
                return
        hint = f"End the process that holds {self.lock}."
        raise HitchError(Code.BUSY, "The dispatcher does not stop.", hint)

    def _start(self) -> None:
        # Before the lock is taken, or it would vouch for the last one's pid.
        (self.instance.folder / _PID).unlink(missing_ok=True)
        with self.lock.open("a") as lock, self.log.open("a") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            subprocess.Popen(
                [*_COMMAND, self.instance.folder],
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        _wait_until(START_SECONDS, lambda: bool(self.pid()) or not self.is_running())
        if not self.pid():
            hint = "See `hitch logs`. `hitch dispatch disable` lets hitch start without it."
            raise HitchError(Code.START_FAILED, "The dispatcher did not start.", hint)


def _wait_until(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not (has_come := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return has_come
