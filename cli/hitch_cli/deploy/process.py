"""Starts, finds and stops the bridge when it runs as a process, with no engine.

A pid is trusted only while the process's lock is held, since a pid can be reused.
"""

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch.common.files import remove_tree, write_atomically
from hitch.common.locations import FOLDER_VARIABLE
from hitch.native.record import NativeFolder, NativeProcessRecord
from hitch.policy.settings import Settings
from hitch_cli.common import locks
from hitch_cli.deploy.instance import Instance

STOP_SECONDS = 10
# Isolated mode: no module is ever imported from the current folder or the environment.
_COMMAND = (sys.executable, "-I", "-X", "utf8", "-m", "hitch.native")


@dataclass(frozen=True)
class BridgeProcess:
    instance: Instance

    @property
    def folder(self) -> NativeFolder:
        return NativeFolder(self.instance.folder / "process")

    def is_running(self) -> bool:
        return locks.is_held(self.folder.lock)

    def record(self) -> NativeProcessRecord | None:
        try:
            return NativeProcessRecord.model_validate_json(self.folder.record.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError as error:
            if not self.is_running():
                return None
            raise HitchError(
                Code.STATE_UNREADABLE,
                f"{self.folder.record} is damaged, or was written by a newer hitch.",
                f"End the process that holds {self.folder.lock}, then run `hitch up`.",
            ) from error

    def running(self) -> NativeProcessRecord | None:
        """Returns the process's record if it is alive."""
        record = self.record()
        return record if self.is_running() else None

    def owner_port(self) -> int | None:
        """Returns the admin API's port while the process lives.

        Later, anyone could have the port.
        """
        with suppress(FileNotFoundError):
            port = int(self.folder.owner_port.read_text())
            return port if self.is_running() else None
        return None

    def start(
        self, settings: Settings, port: int, digest: str, environment: Mapping[str, str]
    ) -> None:
        """Starts the process. Call it with the instance's lock held and no process running."""
        folder = self.folder
        folder.path.mkdir(0o700, exist_ok=True)
        # Removed before the lock is taken, or the previous pid and port would look valid.
        folder.record.unlink(missing_ok=True)
        folder.owner_port.unlink(missing_ok=True)
        with folder.lock.open("ab") as lock, folder.log.open("ab") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            child = subprocess.Popen(
                _COMMAND,
                cwd="/",
                env={**environment, FOLDER_VARIABLE: str(folder.path)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=(lock.fileno(),),
                start_new_session=True,
                umask=0o022,
            )
        record = NativeProcessRecord(pid=child.pid, port=port, settings=settings, digest=digest)
        write_atomically(folder.record, text := record.model_dump_json())
        assert child.stdin
        with suppress(BrokenPipeError), child.stdin:  # If it has exited, its log says why.
            child.stdin.write(text.encode())

    def stop(self) -> None:
        stop_process("bridge", self.folder.lock, self._pid, STOP_SECONDS)

    def remove(self, purge: bool) -> None:
        """Stops the process and revokes its grants. With `purge`, deletes all its state."""
        self.stop()
        if purge:
            remove_tree(self.folder.path)
            if self.folder.path.exists():
                message = f"{self.folder.path} could not be removed."
                raise HitchError(Code.STATE_UNREADABLE, message, "Remove it yourself.")
        elif self.folder.state.exists():
            from hitch.bridge.oauth.authority import Authority

            with closing(Authority(self.folder.state)) as authority:
                authority.revoke_all()
        self.folder.record.unlink(missing_ok=True)

    def _pid(self) -> int | None:
        record = self.running()
        return record.pid if record else None


def stop_process(name: str, lock: Path, find_pid: Callable[[], int | None], seconds: float) -> None:
    """Sends SIGTERM, then SIGKILL, and gives the process `seconds` after each to release `lock`."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if pid := find_pid():
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        if wait_until(seconds, lambda: not locks.is_held(lock)):
            return
    raise HitchError(Code.BUSY, f"The {name} does not stop.", f"End the process that holds {lock}.")


def wait_until(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return is_met
