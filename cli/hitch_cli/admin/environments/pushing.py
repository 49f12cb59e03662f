"""Turns a project's build into images, since those are all that a cluster's nodes cache.

Its dependencies, its toolchains and its services' prepared data are each added to an image as a
layer. No container runs for that, so nothing of the project does.
"""

import tarfile
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from docker.errors import NotFound

from hitch.common.files import write_atomically
from hitch.common.locations import LAYERS_VOLUME
from hitch.launcher.containers.environment import (
    ENVIRONMENT_LABEL,
    PREPARED,
    TOOLCHAINS,
    ProjectEnvironment,
    environment_volume,
    toolchains_mount,
)
from hitch.launcher.containers.pod import DEPENDENCIES, PushedBuild
from hitch.launcher.containers.services import resource_name
from hitch.launcher.containers.spec import ContainerSpec, Mount
from hitch.launcher.protocol import ProjectStore
from hitch_cli.admin.environments.approved import list_approved
from hitch_cli.deploy import images
from hitch_cli.deploy.kubernetes.access import find_cluster_folder
from hitch_cli.deploy.kubernetes.registry import push_image
from hitch_cli.deploy.stack import Stack


def find_registry(stack: Stack) -> str | None:
    """Returns the registry of the running instance's cluster, if it has one."""
    sandbox = stack.running_settings()[0].policy.sandbox
    return sandbox.kubernetes.registry if sandbox.backend == "kubernetes" else None


def push_builds(stack: Stack, registry: str, again: bool = False) -> Iterator[PushedBuild]:
    """Pushes each project's last build, unless the registry is known to have it."""
    folder = find_cluster_folder(stack.instance)
    for project, approved in list_approved(stack.instance).items():
        if approved.build_name:
            pusher = BuildPusher(stack, registry, project, approved.build_name)
            known = None if again else folder.read_build(approved.build_name)
            if not (known and known.source == pusher.source):
                known = pusher.push_environment()
            yield known if known.dependencies_image else pusher.push_dependencies(known)


def forget_pushed(stack: Stack, project: str, kept: Collection[str | None]) -> None:
    folder = find_cluster_folder(stack.instance)
    wanted = {folder.build_file(name) for name in kept if name}
    for file in set(folder.path.glob(folder.build_file("*").name)) - wanted:
        if PushedBuild.model_validate_json(file.read_bytes()).project == project:
            file.unlink()


@dataclass(frozen=True)
class BuildPusher:
    stack: Stack
    registry: str
    project: str
    name: str

    @property
    def source(self) -> tuple[str, str]:
        return self.registry, images.image_id(self.stack.api, self._default_image) or ""

    def push_environment(self) -> PushedBuild:
        """Pushes the image for commands and those of the services. Call it before they are used."""
        found, volume = self._read_environment(), self._environment_volume
        toolchains = {(path := f"{TOOLCHAINS}/{each}"): path for each in found.toolchains}
        mount = toolchains_mount(self.stack.instance.id, read_only=True)
        image = self._push(found.image or self._default_image, "sandbox", mount, toolchains)
        services = []
        for service in found.services:
            data = {(path := f"{PREPARED}/{service.name}"): path}
            mount = Mount("volume", volume, PREPARED, read_only=True, no_copy=True)
            pushed = self._push(service.image, "service", mount, data, keeps_owners=True)
            services.append(service.model_copy(update={"image": pushed}))
        found = found.model_copy(update={"image": image, "services": tuple(services)})
        return self._save(PushedBuild(project=self.project, source=self.source, environment=found))

    def push_dependencies(self, pushed: PushedBuild) -> PushedBuild:
        """Until this is done, the bridge sends them to each pod with the project's files."""
        layers = resource_name(self.stack.instance.id, "layers")
        mount = Mount("volume", layers, str(LAYERS_VOLUME), read_only=True, no_copy=True)
        folders = {str(ProjectStore(self.project).dependencies(self.name)): DEPENDENCIES}
        base = self._read_environment().image or self._default_image
        try:
            image = self._push(base, "dependencies", mount, folders)
        except NotFound:  # The bridge's volumes have been purged since.
            return pushed
        return self._save(pushed.model_copy(update={"dependencies_image": image}))

    @property
    def _default_image(self) -> str:
        return self.stack.running_settings()[0].sandbox_image

    @property
    def _environment_volume(self) -> str:
        return environment_volume(self.stack.instance.id, self.name)

    def _read_environment(self) -> ProjectEnvironment:
        with suppress(NotFound):
            labels = self.stack.api.inspect_volume(self._environment_volume)["Labels"]
            return ProjectEnvironment.model_validate_json(labels[ENVIRONMENT_LABEL])
        return ProjectEnvironment()

    def _save(self, pushed: PushedBuild) -> PushedBuild:
        if self.registry == find_registry(self.stack):
            file = find_cluster_folder(self.stack.instance).build_file(self.name)
            write_atomically(file, pushed.model_dump_json())
        return pushed

    def _push(
        self,
        base: str,
        name: str,
        mount: Mount,
        folders: Mapping[str, str],
        keeps_owners: bool = False,
    ) -> str:
        """Pushes `base` with folders of a volume added. `folders` says where each goes."""
        api: Any = self.stack.api
        if not folders:
            return push_image(api, base, self.registry, name)
        with ExitStack() as stack:
            reader = stack.enter_context(self._create_container(base, (mount,)))
            writer = stack.enter_context(self._create_container(base, ()))
            for source, target in folders.items():
                with tempfile.TemporaryFile() as read, tempfile.TemporaryFile() as moved:
                    read.writelines(api.get_archive(reader, source)[0])
                    _move_archive(read, moved, target, keeps_owners)
                    api.put_archive(writer, "/", moved)
            stack.callback(api.remove_image, made := api.commit(writer)["Id"], force=True)
            return push_image(api, made, self.registry, name)

    @contextmanager
    def _create_container(self, image: str, mounts: tuple[Mount, ...]) -> Iterator[str]:
        spec = ContainerSpec(
            *(self.stack.instance.id, "check", image, ("/bin/false",), "65534:65534"),
            mounts=mounts,
            memory_mb=32,
            cpus=1,
            processes=16,
        )
        config = spec.engine_config()
        config["HostConfig"]["ReadonlyRootfs"] = False
        container = self.stack.api.create_container_from_config(config)["Id"]  # type: ignore[no-untyped-call]
        try:
            yield container
        finally:
            self.stack.api.remove_container(container, v=True, force=True)


def _move_archive(read: IO[bytes], moved: IO[bytes], target: str, keeps_owners: bool) -> None:
    """Copies an archive of one folder, so that it unpacks at `target`, where any user can read."""

    def rename(path: str) -> str:
        return "/".join([target.lstrip("/"), *path.split("/")[1:]])

    read.seek(0)
    with tarfile.open(fileobj=read) as source, tarfile.open(fileobj=moved, mode="w") as archive:
        for entry in source:
            content = source.extractfile(entry) if entry.isfile() else None
            entry.name, entry.pax_headers = rename(entry.name), {}
            entry.linkname = rename(entry.linkname) if entry.islnk() else entry.linkname
            if not keeps_owners:
                entry.uid = entry.gid = 0
                entry.mode = entry.mode & 0o700 | (0o555 if entry.mode & 0o100 else 0o444)
            archive.addfile(entry, content)
    moved.seek(0)
