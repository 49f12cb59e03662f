"""Starting and removing one sandbox."""

import errno
import logging
import os
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from docker import APIClient
from docker.errors import APIError, NotFound

from hitch.containers.layers import COPIES, FIFOS, SLOTS, Lease, Slot
from hitch.containers.sandbox import io_mount, sandbox_spec
from hitch.containers.scrap import scrap
from hitch.containers.services import resource_name
from hitch.containers.spec import INSTANCE_LABEL, LAUNCHED_ROLES, ROLE_LABEL, Mount
from hitch.launcher.projects import Project, Refused
from hitch.launcher.views import Claims, Views
from hitch.settings import Settings

START_SECONDS = 20

log = logging.getLogger("hitch.launcher")


@dataclass(frozen=True)
class Sandbox:
    container: str
    slot: Slot
    claimed: Path
    project_inode: int
    generation: str | None

    def lease(self) -> Lease:
        return Lease(
            slot=self.slot.name,
            project_inode=self.project_inode,
            generation=self.generation,
            copy_name=self.claimed.name if self.claimed.parent == COPIES else None,
        )

    def is_waiting(self) -> bool:
        try:
            os.close(os.open(self.slot.io / "go", os.O_WRONLY | os.O_NONBLOCK))
        except OSError as error:
            if error.errno not in (errno.ENXIO, errno.ENOENT):
                raise
            return False
        return True


class Provider(Protocol):
    """Of sandboxes: an engine, or bubblewrap."""

    claims: Claims

    def start(self, project: Project) -> Sandbox: ...

    def kill(self, sandbox: Sandbox) -> None: ...

    def remove(self, sandbox: Sandbox) -> None: ...


class Sandboxes:
    def __init__(self, engine: APIClient, settings: Settings) -> None:
        self._engine = engine
        self._settings = settings
        volume = engine.inspect_volume(resource_name(settings.instance, "layers"))
        self._views = Views(Path(volume["Mountpoint"]))
        self.claims = Claims()

    def start(self, project: Project) -> Sandbox:
        inode, generation = project.inode(), project.store.generation()
        slot, claimed = Slot(secrets.token_hex(8)), self.claims.claim(project)
        sandbox = Sandbox("", slot, claimed, inode, generation)
        try:
            io = self.io(slot, FIFOS)
            view = self._views.mount(project, slot, claimed, generation)
            container = sandbox_spec(self._settings, user(), view, io).create(self._engine)
            sandbox = replace(sandbox, container=container)
            self._engine.start(container)
            _await_waiter(sandbox)
            # The engine went by the path, a moment after it was checked.
            if project.inode() != inode:
                raise Refused(f"{project.path} was replaced while its sandbox started")
        except BaseException:
            self.remove(sandbox)
            raise
        return sandbox

    def kill(self, sandbox: Sandbox) -> None:
        with suppress(APIError):  # It is dead already.
            self._engine.kill(sandbox.container)

    def remove(self, sandbox: Sandbox) -> None:
        if self.vacate(sandbox.slot, sandbox.container):
            self.claims.release(sandbox.claimed)

    def io(self, slot: Slot, fifos: Iterable[str]) -> Mount:
        slot.io.mkdir(parents=True)
        for name in fifos:
            os.mkfifo(slot.io / name, 0o600)
        return io_mount(self._io_volume(slot), self._views.on_engine(slot.io))

    def vacate(self, slot: Slot, container: str) -> bool:
        """Whether the container, its volumes and its folders are gone."""
        try:
            if container:
                with suppress(NotFound):
                    self._engine.remove_container(container, v=True, force=True)
            with suppress(NotFound):
                self._engine.remove_volume(self._io_volume(slot))
        except OSError as error:
            log.warning("A sandbox is left for the next start to remove: %s", error)
            return False
        scrap(slot.folder)
        return True

    def sweep(self) -> None:
        """Remove every sandbox and preview of this instance, and nothing else on the engine."""
        for role in LAUNCHED_ROLES:
            labels = [f"{INSTANCE_LABEL}={self._settings.instance}", f"{ROLE_LABEL}={role}"]
            for container in self._engine.containers(all=True, filters={"label": labels}):
                with suppress(APIError):
                    self._engine.remove_container(container["Id"], v=True, force=True)
            for volume in self._engine.volumes(filters={"label": labels})["Volumes"] or ():
                with suppress(APIError):
                    self._engine.remove_volume(volume["Name"])

    def clear_slots(self) -> None:
        scrap(SLOTS, COPIES)

    def _io_volume(self, slot: Slot) -> str:
        return resource_name(self._settings.instance, f"io-{slot.name}")


def user() -> str:
    return f"{os.getuid()}:{os.getgid()}"


def _await_waiter(sandbox: Sandbox) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not sandbox.is_waiting():
        if time.monotonic() > deadline:
            raise Refused("the sandbox's shell did not start; the image needs /bin/sh")
        time.sleep(0.002)
