"""An instance's process: starting it, finding it and ending it. A pid alone is never believed."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass

from hitch.common.errors import Code, HitchError
from hitch.common.files import remove_tree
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
        record = self.record()
        return record if self.is_running() else None

    def owner_port(self) -> int | None:
        """None unless the process that bound it is alive, since anyone may have it afterwards."""
        with suppress(FileNotFoundError):
            port = int(self.folder.owner_port.read_text())
            return port if self.is_running() else None
        return None

    def start(
        self, settings: Settings, port: int, digest: str, environment: Mapping[str, str]
    ) -> None:
        """Call it with the instance's lock held, and no process running."""
        folder = self.folder
        folder.path.mkdir(0o700, exist_ok=True)
        # Before the lock is taken, or it would vouch for the last process's pid and port.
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
        text = NativeProcessRecord(
            pid=child.pid, port=port, settings=settings, digest=digest
        ).model_dump_json()
        new = folder.record.with_suffix(".new")
        new.write_bytes(text.encode())
        new.replace(folder.record)
        assert child.stdin
        with suppress(BrokenPipeError), child.stdin:  # Its log says why it has gone.
            child.stdin.write(text.encode())

    def stop(self) -> None:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            if record := self.running():
                with suppress(ProcessLookupError):
                    os.kill(record.pid, ending)
            deadline = time.monotonic() + STOP_SECONDS
            while time.monotonic() < deadline:
                if not self.is_running():
                    return
                time.sleep(0.02)
        hint = f"End the process that holds {self.folder.lock}."
        raise HitchError(Code.BUSY, "The bridge does not stop.", hint)

    def remove(self, purge: bool) -> None:
        """Stops it, and ends every grant that it gave."""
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
