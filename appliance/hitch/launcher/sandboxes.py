"""Starting and removing one sandbox."""

import errno
import itertools
import logging
import os
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from docker import APIClient
from docker.errors import APIError, NotFound

from hitch.containers.layers import FIFOS, SLOTS, Slot
from hitch.containers.sandbox import io_mount, overlay, sandbox_spec
from hitch.containers.scrap import scrap
from hitch.containers.services import resource_name
from hitch.containers.spec import INSTANCE_LABEL, ROLE_LABEL, Mount
from hitch.launcher.projects import Project, Refused
from hitch.settings import LAYERS, LAYERS_VOLUME, Settings

START_SECONDS = 20
# The kernel leaves files of root's in an overlay's work folder, and clears them at the next mount.
# So these folders are numbered and used again, not removed.
_WORK = LAYERS / "work"

log = logging.getLogger("hitch.launcher")


@dataclass(frozen=True)
class Sandbox:
    container: str
    slot: Slot
    work: Path
    project_inode: int

    def is_waiting(self) -> bool:
        try:
            os.close(os.open(self.slot.io / "go", os.O_WRONLY | os.O_NONBLOCK))
        except OSError as error:
            if error.errno not in (errno.ENXIO, errno.ENOENT):
                raise
            return False
        return True


class Sandboxes:
    def __init__(self, engine: APIClient, settings: Settings) -> None:
        self._engine = engine
        self._settings = settings
        volume = engine.inspect_volume(resource_name(settings.instance, "layers"))
        self._volume_on_engine = Path(volume["Mountpoint"])
        self._lock = threading.Lock()
        self._work_in_use: set[Path] = set()

    def start(self, project: Project) -> Sandbox:
        inode = project.inode()
        slot, work, container = Slot(secrets.token_hex(8)), self._claim_work(), ""
        try:
            slot.io.mkdir(parents=True)
            for name in FIFOS:
                os.mkfifo(slot.io / name, 0o600)
            user = f"{os.getuid()}:{os.getgid()}"
            view = self._view(project, slot, work)
            io = io_mount(self._io_volume(slot), self._on_engine(slot.io))
            container = sandbox_spec(self._settings, user, view, io).create(self._engine)
            self._engine.start(container)
            sandbox = Sandbox(container, slot, work, inode)
            _await_waiter(sandbox)
            # The engine went by the path, a moment after it was checked.
            if project.inode() != inode:
                raise Refused(f"{project.path} was replaced while its sandbox started")
        except BaseException:
            self.remove(Sandbox(container, slot, work, inode))
            raise
        return sandbox

    def kill(self, sandbox: Sandbox) -> None:
        with suppress(APIError):  # It is dead already.
            self._engine.kill(sandbox.container)

    def remove(self, sandbox: Sandbox) -> None:
        try:
            if sandbox.container:
                with suppress(NotFound):
                    self._engine.remove_container(sandbox.container, v=True, force=True)
            with suppress(NotFound):
                self._engine.remove_volume(self._io_volume(sandbox.slot))
        except OSError as error:
            log.warning("A sandbox is left for the next start to remove: %s", error)
            return
        scrap(sandbox.slot.folder)
        with self._lock:
            self._work_in_use.discard(sandbox.work)

    def sweep(self) -> None:
        """Remove every sandbox of this instance, and nothing else on the engine."""
        labels = [f"{INSTANCE_LABEL}={self._settings.instance}", f"{ROLE_LABEL}=sandbox"]
        for container in self._engine.containers(all=True, filters={"label": labels}):
            with suppress(APIError):
                self._engine.remove_container(container["Id"], v=True, force=True)
        for volume in self._engine.volumes(filters={"label": labels})["Volumes"] or ():
            with suppress(APIError):
                self._engine.remove_volume(volume["Name"])

    def clear_slots(self) -> None:
        scrap(SLOTS)

    def _view(self, project: Project, slot: Slot, work: Path) -> Mount:
        for folder in (slot.mask, slot.upper, work):
            folder.mkdir(parents=True, exist_ok=True)
        path = Path(project.path)
        slot.project_link.symlink_to(self._on_engine(path) if LAYERS in path.parents else path)
        lower = [self._on_engine(layer) for layer in (slot.mask, slot.project_link)]
        return overlay(lower, self._on_engine(slot.upper), self._on_engine(work))

    def _io_volume(self, slot: Slot) -> str:
        return resource_name(self._settings.instance, f"io-{slot.name}")

    def _claim_work(self) -> Path:
        with self._lock:
            numbered = (_WORK / str(number) for number in itertools.count())
            work = next(folder for folder in numbered if folder not in self._work_in_use)
            self._work_in_use.add(work)
            return work

    def _on_engine(self, path: Path) -> str:
        return str(self._volume_on_engine / path.relative_to(LAYERS_VOLUME))


def _await_waiter(sandbox: Sandbox) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not sandbox.is_waiting():
        if time.monotonic() > deadline:
            raise Refused("the sandbox's shell did not start; the image needs /bin/sh")
        time.sleep(0.002)
