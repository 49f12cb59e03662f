"""MERGED: write one docstring for this file.

The mount through which a sandbox sees its project, and the folders behind it.

Starting and removing one sandbox.

Starting and removing the browser beside one sandbox.
"""

import errno
import hashlib
import itertools
import logging
import os
import secrets
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from docker import APIClient
from docker.errors import APIError, NotFound

from hitch.common.files import remove_tree
from hitch.common.locations import LAYERS, LAYERS_VOLUME
from hitch.launcher.containers.sandbox import (
    PREVIEW_ANSWERS,
    PREVIEW_REQUESTS,
    copy_mount,
    io_mount,
    overlay_mount,
    preview_spec,
    sandbox_spec,
)
from hitch.launcher.containers.services import resource_name
from hitch.launcher.containers.spec import INSTANCE_LABEL, LAUNCHED_ROLES, ROLE_LABEL, Mount
from hitch.launcher.projects import LaunchRefused, MountedProject
from hitch.launcher.protocol import COPIES, FIFOS, SLOTS, Lease, Slot
from hitch.policy.schema import View
from hitch.policy.settings import Settings

# The kernel leaves files of root's in an overlay's work folder, and clears them at the next mount.
# So these folders are numbered and used again, not removed.
_WORK = LAYERS / "work"


@dataclass(frozen=True)
class ViewMounts:
    volume_on_engine: Path

    def mount(
        self, project: MountedProject, slot: Slot, claimed: Path, generation: str | None
    ) -> Mount:
        store = project.store
        for folder in (slot.top, slot.mask, slot.upper, store.output, claimed):
            folder.mkdir(parents=True, exist_ok=True)
        if generation:
            slot.generation_link.symlink_to(generation)
        if project.view is View.COPY:
            return copy_mount(self.on_engine(claimed))
        path = Path(project.path)
        slot.project_link.symlink_to(self.on_engine(path) if LAYERS in path.parents else path)
        installed = [store.dependencies(generation)] if generation else []
        lower = [self.on_engine(layer) for layer in (slot.top, *installed, store.output, slot.mask)]
        lower.append(f"{self.on_engine(slot.folder)}/{slot.project_link.name}")
        return overlay_mount(lower, self.on_engine(slot.upper), self.on_engine(claimed))

    def on_engine(self, folder: Path) -> str:
        # The bridge can write to this volume, and the engine would follow a link out of it.
        if folder.resolve() != folder:
            raise LaunchRefused(f"{folder} is not a real folder")
        return str(self.volume_on_engine / folder.relative_to(LAYERS_VOLUME))


class FolderClaims:
    """Folders that outlive a sandbox, and serve only one at a time: work folders and copies."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._claimed: set[Path] = set()
        self._copies: dict[MountedProject, set[Path]] = {}

    def claim(self, project: MountedProject) -> Path:
        with self._lock:
            folder = next(each for each in _candidates(project) if each not in self._claimed)
            self._claimed.add(folder)
            if project.view is View.COPY:
                self._copies.setdefault(project, set()).add(folder)
            return folder

    def release(self, folder: Path) -> None:
        with self._lock:
            self._claimed.discard(folder)

    def drop_copies(self, project: MountedProject) -> None:
        with self._lock:
            idle = self._copies.get(project, set()) - self._claimed
            self._claimed |= idle
        remove_tree(*idle)
        with self._lock:
            self._claimed -= idle


def _candidates(project: MountedProject) -> Iterable[Path]:
    for number in itertools.count():
        if project.view is View.COPY:
            yield COPIES / hashlib.sha256(os.fsencode(f"{number}:{project.path}")).hexdigest()[:16]
        else:
            yield _WORK / str(number)


START_SECONDS = 20

log = logging.getLogger("hitch.launcher")


@dataclass(frozen=True)
class StartedSandbox:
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


class LauncherBackend(Protocol):
    """Of sandboxes: an engine, or bubblewrap."""

    claims: FolderClaims

    def start(self, project: MountedProject) -> StartedSandbox: ...

    def kill(self, sandbox: StartedSandbox) -> None: ...

    def remove(self, sandbox: StartedSandbox) -> None: ...


class EngineBackend:
    def __init__(self, engine: APIClient, settings: Settings) -> None:
        self._engine = engine
        self._settings = settings
        volume = engine.inspect_volume(resource_name(settings.instance, "layers"))
        self._views = ViewMounts(Path(volume["Mountpoint"]))
        self.claims = FolderClaims()

    def start(self, project: MountedProject) -> StartedSandbox:
        inode, generation = project.inode(), project.store.generation()
        slot, claimed = Slot(secrets.token_hex(8)), self.claims.claim(project)
        sandbox = StartedSandbox("", slot, claimed, inode, generation)
        try:
            io = self.io(slot, FIFOS)
            view = self._views.mount(project, slot, claimed, generation)
            container = sandbox_spec(self._settings, user(), view, io).create(self._engine)
            sandbox = replace(sandbox, container=container)
            self._engine.start(container)
            _await_waiter(sandbox)
            # The engine went by the path, a moment after it was checked.
            if project.inode() != inode:
                raise LaunchRefused(f"{project.path} was replaced while its sandbox started")
        except BaseException:
            self.remove(sandbox)
            raise
        return sandbox

    def kill(self, sandbox: StartedSandbox) -> None:
        with suppress(APIError):  # It is dead already.
            self._engine.kill(sandbox.container)

    def remove(self, sandbox: StartedSandbox) -> None:
        if self.remove_slot(sandbox.slot, sandbox.container):
            self.claims.release(sandbox.claimed)

    def io(self, slot: Slot, fifos: Iterable[str]) -> Mount:
        slot.io.mkdir(parents=True)
        for name in fifos:
            os.mkfifo(slot.io / name, 0o600)
        return io_mount(self._io_volume(slot), self._views.on_engine(slot.io))

    def remove_slot(self, slot: Slot, container: str) -> bool:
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
        remove_tree(slot.folder)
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
        remove_tree(SLOTS, COPIES)

    def _io_volume(self, slot: Slot) -> str:
        return resource_name(self._settings.instance, f"io-{slot.name}")


def user() -> str:
    return f"{os.getuid()}:{os.getgid()}"


def _await_waiter(sandbox: StartedSandbox) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not sandbox.is_waiting():
        if time.monotonic() > deadline:
            raise LaunchRefused("the sandbox's shell did not start; the image needs /bin/sh")
        time.sleep(0.002)


class PreviewLauncher:
    def __init__(
        self, engine: APIClient, settings: Settings, image: str, sandboxes: EngineBackend
    ) -> None:
        self._engine = engine
        self._settings = settings
        self._image = image
        self._sandboxes = sandboxes

    @contextmanager
    def beside(self, sandbox: StartedSandbox) -> Iterator[Slot]:
        """In a slot of its own, so the job cannot open its FIFOs."""
        slot, container = Slot(secrets.token_hex(8)), ""
        try:
            io = self._sandboxes.io(slot, (PREVIEW_REQUESTS, PREVIEW_ANSWERS))
            spec = preview_spec(self._settings, self._image, user(), sandbox.container, io)
            container = spec.create(self._engine)
            self._engine.start(container)
            yield slot
        finally:
            self._sandboxes.remove_slot(slot, container)
