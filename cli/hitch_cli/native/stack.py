"""An instance that runs as a process, behind the methods of one that runs on an engine."""

import os
from contextlib import suppress
from typing import NoReturn, cast

from docker import APIClient

from hitch.errors import Code, HitchError
from hitch.settings import OWNER_PORT, PUBLIC_PORT, Settings
from hitch_cli import engine
from hitch_cli.instance import Instance
from hitch_cli.native import choice
from hitch_cli.native.process import Process
from hitch_cli.revocation import revoke_and_stop
from hitch_cli.stack import Service, Stack


class _NoEngine:
    def __getattr__(self, name: str) -> NoReturn:
        raise engine.needed()


class ProcessStack(Stack):
    def __init__(self, instance: Instance) -> None:
        super().__init__(cast(APIClient, _NoEngine()), instance)

    @property
    def has_engine(self) -> bool:
        return False

    @property
    def process(self) -> Process:
        return Process(self.instance)

    def service(self, role: str) -> Service | None:
        """The one process is both the bridge and the launcher."""
        if role not in ("bridge", "launcher") or not (record := self.process.record()):
            return None
        owner_port = self.process.owner_port()
        return Service(
            role=role,
            id=f"pid {record.pid}",
            state="running" if self.process.is_running() else "exited",
            image="",
            labels={},
            started_at="",
            restarts=0,
            ports={PUBLIC_PORT: record.port} | ({OWNER_PORT: owner_port} if owner_port else {}),
        )

    def in_force(self) -> tuple[Settings, str]:
        if record := self.process.running():
            return record.settings, f"{os.getuid()}:{os.getgid()}"
        raise HitchError(Code.NOT_RUNNING, "hitch is not running.", "Start it with `hitch up`.")

    def volumes(self, *labels: str) -> list[str]:
        return []

    def stop(self) -> None:
        self.process.stop()
        self.leave_engine()

    def leave_engine(self) -> bool:
        """Whether it is certain that none of the instance's containers runs, or will come back."""
        with suppress(HitchError):
            if former := self.former():
                former.remove_from_engine(volumes=False)
            return True
        return False

    def remove(self, volumes: bool) -> None:
        self.process.remove(purge=volumes)
        try:
            former = self.former()
        except HitchError as error:
            message = "The process has stopped, and its grants have ended. Those from when this "
            message += f"instance ran on an engine have not. {error.message}"
            raise HitchError(error.code, message, f"{error.hint} Then repeat this.") from error
        if former:
            if not volumes:
                revoke_and_stop(former)
            former.remove_from_engine(volumes)

    def former(self) -> Stack | None:
        """What the instance still has on an engine, unless that has been uninstalled."""
        if choice.remembered(self.instance).has_used_engine and engine.has_sign():
            return Stack(engine.connect(), self.instance)
        return None
