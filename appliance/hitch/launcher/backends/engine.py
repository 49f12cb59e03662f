"""The back end for Docker and Podman. Only this and `tunnel_watch` use the engine's socket."""

import io
import logging
import os
import secrets
import select
import shutil
import tarfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from docker import APIClient
from docker.errors import APIError, NotFound
from docker.utils import version_gte

from hitch.common.locations import COPIES, LAUNCHER, LAUNCHER_VOLUME
from hitch.launcher.backends import activity, system_files
from hitch.launcher.backends.base import START_SECONDS, LaunchRefused, StartedSandbox, make_fifos
from hitch.launcher.containers.environment import (
    ENVIRONMENT_LABEL,
    ProjectEnvironment,
    environment_volume,
    service_spec,
    wait_for_service,
)
from hitch.launcher.containers.sandbox import (
    HOST_LIMITS,
    IO,
    PREVIEW_ANSWERS,
    PREVIEW_REQUESTS,
    SpecifyBeside,
    sandbox_container_spec,
    sandbox_name,
    setup_spec,
    share_loopback,
)
from hitch.launcher.containers.services import ENGINE_SOCKET, resource_name
from hitch.launcher.containers.spec import (
    INSTANCE_LABEL,
    LAUNCHED_ROLES,
    ROLE_LABEL,
    ContainerSpec,
    Mount,
    is_podman,
)
from hitch.launcher.protocol import FIFOS, IMAGE_NOT_BUILT, SandboxActivity, Slot, list_copy_names
from hitch.policy.settings import Settings

# How long a shell has to exit when it is told to, and then how long the engine has to notice.
SHELL_EXIT_MS = 20
ENGINE_EXIT_SECONDS = 2
KILL_SECONDS = 30
MAX_ACCOUNT_FILE_BYTES = 1024 * 1024

log = logging.getLogger("hitch.launcher")


class EngineBackend:
    def __init__(self, settings: Settings) -> None:
        self._engine = APIClient(f"unix://{ENGINE_SOCKET}", version="auto", max_pool_size=32)
        # Looking for a proxy in the environment would take longer than the rest of a request.
        self._engine.trust_env = False
        self._settings = settings
        self._user = f"{os.getuid()}:{os.getgid()}"
        self._volume = self._engine.inspect_volume(resource_name(settings.instance, "launcher"))
        # Podman's API versions do not promise Docker's features.
        is_new = version_gte(self._engine.api_version, "1.45")
        self._has_subpaths = is_new and not is_podman(self._engine)
        # By image.
        self._system_files: dict[str, list[Mount]] = {}
        self._lock = threading.Lock()

    def prepare(self) -> None:
        """Gives the working copies to the owner.

        No container has the capability to change a folder's owner. So the engine does it, by
        unpacking an archive into a container that is never started.
        """
        # The launcher's own image, since the sandbox's may not be built yet.
        own = self._engine.inspect_container(resource_name(self._settings.instance, "launcher"))
        with self._open_setup(own["Image"]) as container:
            folders = _pack_folders(list_copy_names(self._settings.policy.sandbox))
            self._engine.put_archive(container, str(COPIES), folders)

    def start(
        self, copy: int, environment: str | None, loopback_of: StartedSandbox | None = None
    ) -> StartedSandbox:
        sandbox = StartedSandbox("", Slot(secrets.token_hex(8)))
        try:
            make_fifos(sandbox.slot, FIFOS)
            approved = self._read_environment(environment) if environment else None
            with _explain_refusal():
                spec = self._specify(sandbox.slot, copy, approved)
                if loopback_of:
                    spec = share_loopback(spec, loopback_of.container)
                sandbox = replace(sandbox, container=spec.create(self._engine))
                self._start_on(sandbox.slot, sandbox.container)
                services = approved.services if approved and not loopback_of else ()
                for service in services:
                    spec = service_spec(
                        self._settings, str(environment), service, sandbox.container
                    )
                    container = spec.create(self._engine)
                    sandbox = replace(sandbox, services=(*sandbox.services, container))
                    self._engine.start(container)
            for service, container in zip(services, sandbox.services, strict=True):
                if not wait_for_service(self._engine, container, service):
                    raise LaunchRefused(f"the service {service.name} did not start")
            _wait_for_shell(sandbox, spec.runtime)
            if spec.runtime:
                self._record_limits(sandbox)
            # The engine finds a network by a process id, which a dead sandbox may have given up.
            if loopback_of and not loopback_of.is_waiting():
                raise LaunchRefused("the job to connect to has ended")
        except BaseException:
            self.remove(sandbox)
            raise
        return sandbox

    def kill(self, sandbox: StartedSandbox) -> None:
        # A shell that exits by itself costs the engine much less than one that it has to kill.
        if _ask_shell_to_exit(sandbox):
            with suppress(OSError):
                self._wait(sandbox.container, ENGINE_EXIT_SECONDS)
                return
        with suppress(APIError):  # It is dead already, or else the wait fails.
            self._engine.kill(sandbox.container)
        self._wait(sandbox.container, KILL_SECONDS)

    def inspect(self, sandbox: StartedSandbox) -> SandboxActivity:
        """Runs a fixed script in the sandbox. The command there can stop it, or write for it."""
        command = activity.make_listing_command("/proc", is_inside=True)
        started = self._engine.exec_create(sandbox.container, command, stdin=True, stderr=False)
        deadline, untrusted = time.monotonic() + activity.INSPECT_SECONDS, b""
        stream: Any = self._engine.exec_start(started["Id"], socket=True)
        # Closing only the stream would leave its socket open until the next garbage collection.
        with closing(stream._response):
            os.write(stream.fileno(), b"\n")
            watch = select.poll()
            watch.register(stream, select.POLLIN)
            while (
                len(untrusted) < activity.MAX_LISTING_BYTES
                and (left := deadline - time.monotonic()) > 0
                and watch.poll(left * 1000)
                and (data := os.read(stream.fileno(), 65536))
            ):
                untrusted += data
        return activity.parse_listing(b"".join(_split_frames(untrusted)))

    def remove(self, sandbox: StartedSandbox) -> None:
        self._remove_slot(sandbox.slot, *sandbox.services, sandbox.container)

    @contextmanager
    def start_beside(
        self, specify: SpecifyBeside, image: str, sandbox: StartedSandbox
    ) -> Iterator[Slot]:
        """Runs a browser or a display in its own slot, so the job cannot open its FIFOs."""
        slot, container = Slot(secrets.token_hex(8)), ""
        try:
            make_fifos(slot, (PREVIEW_REQUESTS, PREVIEW_ANSWERS))
            files = self._ensure_system_files(self._settings.sandbox_image)
            hosts = (each for each in files if each.target == system_files.HOSTS)
            mounts = (*self._mount_slot(slot), *hosts)
            spec = specify(self._settings, image, self._user, sandbox.container, mounts)
            with _explain_refusal():
                container = spec.create(self._engine)
                self._start_on(slot, container)
            yield slot
        finally:
            self._remove_slot(slot, container)

    def sweep(self) -> None:
        """Removes this instance's sandboxes and what runs beside them, and nothing else.

        It raises unless all are dead, since one that lives could read a copy that is used again.
        """
        for role in LAUNCHED_ROLES:
            labels = [f"{INSTANCE_LABEL}={self._settings.instance}", f"{ROLE_LABEL}={role}"]
            for container in self._engine.containers(all=True, filters={"label": labels}):
                try:
                    self._engine.remove_container(container["Id"], v=True, force=True)
                except APIError:
                    self._wait(container["Id"], KILL_SECONDS)
            for volume in self._engine.volumes(filters={"label": labels})["Volumes"] or ():
                with suppress(APIError):
                    self._engine.remove_volume(volume["Name"])

    def _read_environment(self, name: str) -> ProjectEnvironment:
        try:
            volume = self._engine.inspect_volume(environment_volume(self._settings.instance, name))
            found = ProjectEnvironment.model_validate_json(volume["Labels"][ENVIRONMENT_LABEL])
            for image in {found.image, *(each.image for each in found.services)} - {None}:
                self._engine.inspect_image(image)  # type: ignore[no-untyped-call]
        except (NotFound, KeyError) as error:
            problem = (
                "the project's environment was removed; the owner has to run `hitch env build`"
            )
            raise LaunchRefused(problem) from error
        return found

    def _specify(self, slot: Slot, copy: int, approved: ProjectEnvironment | None) -> ContainerSpec:
        image = (approved and approved.image) or self._settings.sandbox_image
        mounts = (*self._mount_slot(slot), *self._ensure_system_files(image))
        spec = sandbox_container_spec(self._settings, self._user, copy, mounts)
        spec = replace(spec, name=sandbox_name(self._settings.instance, slot.name))
        return approved.apply(spec) if approved else spec

    def _ensure_system_files(self, image: str) -> list[Mount]:
        with self._lock:
            if image not in self._system_files:
                try:
                    self._engine.inspect_image(image)  # type: ignore[no-untyped-call]
                except NotFound as error:
                    raise LaunchRefused(IMAGE_NOT_BUILT) from error
                with self._open_setup(image) as container:
                    self._write_system_files(image, container)
            return self._system_files[image]

    @contextmanager
    def _open_setup(self, image: str) -> Iterator[str]:
        spec = replace(setup_spec(self._settings, self._user), image=image)
        container = spec.create(self._engine)
        try:
            yield container
        finally:
            self._engine.remove_container(container, v=True, force=True)

    def _write_system_files(self, image: str, container: str) -> None:
        passwd = self._read_file(container, system_files.PASSWD)
        group = self._read_file(container, system_files.GROUP)
        files = system_files.make_system_files(passwd, group)
        files |= system_files.make_zone_file(self._settings.host.time_zone)
        folder = LAUNCHER / f"system-{len(self._system_files)}"
        written = system_files.write_system_files(folder, files)
        self._system_files[image] = [self._mount(file, place) for place, file in written.items()]

    def _mount_slot(self, slot: Slot) -> Iterator[Mount]:
        yield self._mount(slot.io, IO)
        # gVisor cannot write to a FIFO on a read-only mount. A mount point cannot be replaced.
        for fifo in slot.io.iterdir() if self._settings.policy.sandbox.runtime else ():
            yield replace(self._mount(fifo, f"{IO}/{fifo.name}"), read_only=False)

    def _start_on(self, slot: Slot, container: str) -> None:
        with ExitStack() as stack:
            # gVisor opens each mount as it starts, and would wait for a FIFO's other end.
            for fifo in slot.io.iterdir() if self._settings.policy.sandbox.runtime else ():
                stack.callback(os.close, os.open(fifo, os.O_RDWR))
            self._engine.start(container)

    def _record_limits(self, sandbox: StartedSandbox) -> None:
        """Gives the probe the limits of the host's control group, which another kernel hides."""
        seen: Any = self._engine.stats(sandbox.container, stream=False, one_shot=True)
        limits = {"memory": seen["memory_stats"], "processes": seen["pids_stats"]}
        lines = (f"{name}={each['limit']}\n" for name, each in limits.items() if each.get("limit"))
        (sandbox.slot.io / HOST_LIMITS).write_text("".join(lines))

    def _mount(self, source: Path, target: str) -> Mount:
        """Returns a read-only mount of a path in the volume that only the launcher can write."""
        inside = str(source.relative_to(LAUNCHER_VOLUME))
        # Docker Desktop may take the source of a bind for a path on the owner's machine.
        if self._has_subpaths:
            return Mount("volume", self._volume["Name"], target, True, no_copy=True, subpath=inside)
        return Mount("bind", f"{self._volume['Mountpoint']}/{inside}", target, read_only=True)

    def _read_file(self, container: str, path: str) -> bytes:
        """Returns a small regular file of the container's image, or nothing if it has none."""
        try:
            chunks, status = self._engine.get_archive(container, path)
        except NotFound:
            return b""
        # Podman gives the path itself for a file that is no link.
        if status["linkTarget"] not in ("", path):
            return self._read_file(container, status["linkTarget"])
        if status["size"] > MAX_ACCOUNT_FILE_BYTES:
            raise LaunchRefused(f"the image's {path} is over {MAX_ACCOUNT_FILE_BYTES:,} bytes")
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
            file = archive.extractfile(archive.getmembers()[0])
            return file.read() if file else b""

    def _wait(self, container: str, seconds: int) -> None:
        """Returns once the engine says that the container does not run."""
        with suppress(NotFound):
            self._engine.wait(container, timeout=seconds)

    def _remove_slot(self, slot: Slot, *containers: str) -> None:
        try:
            for container in filter(None, containers):
                with suppress(NotFound):
                    self._engine.remove_container(container, v=True, force=True)
        except OSError as error:
            log.warning("A sandbox is left for the next start to remove: %s", error)
        else:
            shutil.rmtree(slot.folder, ignore_errors=True)


@contextmanager
def _explain_refusal() -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise LaunchRefused(error.explanation) from error


def _split_frames(stream: bytes) -> Iterator[bytes]:
    """Yields the payloads of the engine's output stream. Each has 8 bytes before it."""
    start = 0
    while start < len(stream):
        end = start + 8 + int.from_bytes(stream[start + 4 : start + 8])
        yield stream[start + 8 : end]
        start = end


def _pack_folders(names: list[str]) -> bytes:
    """Returns an archive of empty folders that belong to this process's user."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in names:
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode, entry.mtime = tarfile.DIRTYPE, 0o755, int(time.time())
            entry.uid, entry.gid = os.getuid(), os.getgid()
            archive.addfile(entry)
    return packed.getvalue()


def _wait_for_shell(sandbox: StartedSandbox, runtime: str | None) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not sandbox.is_waiting():
        if time.monotonic() > deadline:
            problem = "the sandbox's shell did not start; the image needs /bin/sh"
            if runtime:
                problem += f", and {runtime} has to open the host's FIFOs (runsc: --host-fifo=open)"
            raise LaunchRefused(problem)
        time.sleep(0.002)


def _ask_shell_to_exit(sandbox: StartedSandbox) -> bool:
    """Returns whether the shell seems to have exited. It does not while its command runs."""
    if (go := sandbox.open_go()) is None:
        return True
    try:
        with suppress(BlockingIOError, BrokenPipeError):
            # One line for process 1, and one for its child if that still waits.
            os.write(go, b"exit\nexit\n")
        watch = select.poll()
        # This end reports an error once nobody reads from the other.
        watch.register(go, 0)
        return bool(watch.poll(SHELL_EXIT_MS))
    finally:
        os.close(go)
