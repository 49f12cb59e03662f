"""Starts, finds and stops the background process that runs dispatched agents.

Its pid is trusted only while its lock is held, since a pid can be reused.
"""

import fcntl
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch_cli.common import locks
from hitch_cli.deploy import host
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.process import stop_process, wait_until

START_SECONDS = 60
# The time that it gets to stop its agents and send their reports.
CLOSING_SECONDS = 15

_COMMAND = (sys.executable, "-P", "-m", "hitch_cli.agents.dispatch.dispatcher")
_PID = "dispatcher.pid"


@dataclass(frozen=True)
class DispatcherProcess:
    """An instance's one dispatcher. Start and stop it with the instance's lock held."""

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
        """Writes the pid file. The dispatcher calls this once it can handle a stop signal."""
        # Written in place: a new inode would not be the one that is locked.
        self.lock.write_text(f"{os.getpid()} {_COMMAND[-1]}")
        self.instance.write(_PID, str(os.getpid()))

    def align(self) -> None:
        """Starts or stops the dispatcher to match the configuration.

        A running one keeps its agents.
        """
        config = self.instance.config()
        if not (config.dispatch and host.load_policy(config).dispatch.allowed):
            self.stop()
        elif not self._is_current():
            self.stop()
            self._start()

    def stop(self) -> None:
        stop_process("dispatcher", self.lock, self.pid, CLOSING_SECONDS + 2)

    def _is_current(self) -> bool:
        """Returns whether a dispatcher runs from this layout of the code.

        One from before an upgrade starts its agents through modules that may have moved.
        """
        return self.is_running() and self.lock.read_text() == f"{self.pid()} {_COMMAND[-1]}"

    def _start(self) -> None:
        # Removed before the lock is taken, or the previous pid would look valid.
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
        wait_until(START_SECONDS, lambda: bool(self.pid()) or not self.is_running())
        if not self.pid():
            hint = "See `hitch logs`. `hitch dispatch disable` lets hitch start without it."
            raise HitchError(Code.START_FAILED, "The dispatcher did not start.", hint)
