"""The back end for Docker and Podman. This is the only module that uses the engine's socket."""

import logging
import os
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from docker import APIClient
from docker.errors import APIError, NotFound

from hitch.common.files import remove_tree
from hitch.common.locations import LAYERS, LAYERS_VOLUME
from hitch.launcher.backends.base import START_SECONDS, FolderClaims, StartedSandbox
from hitch.launcher.containers.sandbox import (
    PREVIEW_ANSWERS,
    PREVIEW_REQUESTS,
    copy_mount,
    io_mount,
    overlay_mount,
    preview_spec,
    sandbox_spec,
)
from hitch.launcher.containers.services import ENGINE_SOCKET, resource_name
from hitch.launcher.containers.spec import INSTANCE_LABEL, LAUNCHED_ROLES, ROLE_LABEL, Mount
from hitch.launcher.projects import LaunchRefused, MountedProject
from hitch.launcher.protocol import COPIES, FIFOS, SLOTS, Slot
from hitch.policy.schema import View
from hitch.policy.settings import Settings

log = logging.getLogger("hitch.launcher")


class EngineBackend:
    def __init__(self, settings: Settings) -> None:
        self._engine = APIClient(f"unix://{ENGINE_SOCKET}", version="auto", max_pool_size=32)
        self._settings = settings
        volume = self._engine.inspect_volume(resource_name(settings.instance, "layers"))
        self._views = _ViewMounts(Path(volume["Mountpoint"]))
        self.claims = FolderClaims()

    def start(self, project: MountedProject) -> StartedSandbox:
        inode, build_name = project.inode(), project.store.generation()
        slot, claimed = Slot(secrets.token_hex(8)), self.claims.claim(project)
        sandbox = StartedSandbox("", slot, claimed, inode, build_name)
        try:
            io = self._make_fifos(slot, FIFOS)
            view = self._views.mount(project, slot, claimed, build_name)
            with _explain_refusal():
                container = sandbox_spec(self._settings, _current_user(), view, io).create(
                    self._engine
                )
                sandbox = replace(sandbox, container=container)
                self._engine.start(container)
            _wait_for_shell(sandbox)
            # The engine mounted it by path, a moment after that path was checked.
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
        if self._remove_slot(sandbox.slot, sandbox.container):
            self.claims.release(sandbox.claimed)

    @contextmanager
    def start_preview(self, image: str, sandbox: StartedSandbox) -> Iterator[Slot]:
        """Runs a browser beside `sandbox`, in its own slot so the job cannot open its FIFOs."""
        slot, container = Slot(secrets.token_hex(8)), ""
        try:
            io = self._make_fifos(slot, (PREVIEW_REQUESTS, PREVIEW_ANSWERS))
            spec = preview_spec(self._settings, image, _current_user(), sandbox.container, io)
            with _explain_refusal():
                container = spec.create(self._engine)
                self._engine.start(container)
            yield slot
        finally:
            self._remove_slot(slot, container)

    def _make_fifos(self, slot: Slot, fifos: Iterable[str]) -> Mount:
        slot.io.mkdir(parents=True)
        for name in fifos:
            os.mkfifo(slot.io / name, 0o600)
        return io_mount(self._io_volume(slot), self._views.on_engine(slot.io))

    def _remove_slot(self, slot: Slot, container: str) -> bool:
        """Removes the container, its volumes and its folders. Returns whether that worked."""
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
        """Removes every sandbox and preview of this instance, and nothing else on the engine."""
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


@dataclass(frozen=True)
class _ViewMounts:
    """Builds the mount through which a sandbox sees its project."""

    volume_on_engine: Path

    def mount(
        self, project: MountedProject, slot: Slot, claimed: Path, build_name: str | None
    ) -> Mount:
        store = project.store
        for folder in (slot.top, slot.mask, slot.upper, store.output, claimed):
            folder.mkdir(parents=True, exist_ok=True)
        if build_name:
            slot.generation_link.symlink_to(build_name)
        if project.view is View.COPY:
            return copy_mount(self.on_engine(claimed))
        path = Path(project.path)
        slot.project_link.symlink_to(self.on_engine(path) if LAYERS in path.parents else path)
        installed = [store.dependencies(build_name)] if build_name else []
        lower = [self.on_engine(layer) for layer in (slot.top, *installed, store.output, slot.mask)]
        lower.append(f"{self.on_engine(slot.folder)}/{slot.project_link.name}")
        return overlay_mount(lower, self.on_engine(slot.upper), self.on_engine(claimed))

    def on_engine(self, folder: Path) -> str:
        """Returns the engine's own path for a folder in the layers volume."""
        # The bridge can write to this volume, and the engine would follow a link out of it.
        if folder.resolve() != folder:
            raise LaunchRefused(f"{folder} is not a real folder")
        return str(self.volume_on_engine / folder.relative_to(LAYERS_VOLUME))


@contextmanager
def _explain_refusal() -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise LaunchRefused(error.explanation) from error


def _current_user() -> str:
    return f"{os.getuid()}:{os.getgid()}"


def _wait_for_shell(sandbox: StartedSandbox) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not sandbox.is_waiting():
        if time.monotonic() > deadline:
            raise LaunchRefused("the sandbox's shell did not start; the image needs /bin/sh")
        time.sleep(0.002)
