"""Makes a project's image and services, and stores them on the engine as its environment."""

import io
import re
import tarfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from docker.errors import APIError, NotFound

from hitch.common.errors import Code, HitchError
from hitch.environments.builds import KEPT
from hitch.environments.choices import BuildChoices, by_name
from hitch.environments.parts import SIBLINGS
from hitch.launcher.containers.builder import loopback_spec
from hitch.launcher.containers.databases import DATA, KNOWN_SERVICES
from hitch.launcher.containers.environment import (
    ENVIRONMENT_LABEL,
    PREPARED,
    READY_SECONDS,
    ProjectEnvironment,
    SidecarService,
    environment_volume,
    service_spec,
    toolchains_mount,
    wait_for_service,
)
from hitch.launcher.containers.sandbox import IO, WORK_DIR
from hitch.launcher.containers.spec import INSTANCE_LABEL, ROLE_LABEL
from hitch_cli.admin.environments.containers import BuildContainer, BuildLog, BuildStep
from hitch_cli.admin.environments.indexes import PROXY_VARIABLES
from hitch_cli.admin.environments.network import FetchNetwork
from hitch_cli.admin.environments.pushing import forget_pushed
from hitch_cli.deploy import custom_image, images
from hitch_cli.deploy.build_network import BuildNetwork
from hitch_cli.deploy.engine import pack_tar
from hitch_cli.deploy.stack import Stack

_PROJECT_LABEL = "dev.hitch.project"
# Databases refuse to run as root, and share no file with the owner.
_NOBODY = "65534:65534"
# A link to a sibling must not take the place of one of these.
_ROOT_FOLDERS = """
    bin boot dev etc hitch home lib lib32 lib64 libx32 media mnt opt proc root run sbin srv sys tmp
    usr var workspace
"""


def make_environment(
    network: FetchNetwork, choices: BuildChoices, siblings: Collection[str]
) -> ProjectEnvironment:
    """Builds or pulls the images. Debian's installers have only the fetch's network."""
    api, (settings, _) = network.stack.api, network.stack.running_settings()
    through_proxy = BuildNetwork(PROXY_VARIABLES, {}, None, f"container:{network.loopback}")

    def add_packages(image: str, names: Sequence[str]) -> str:
        recipes = [images.packages_recipe(sorted(names))] if names else []
        return custom_image.build_on(api, image, recipes, through_proxy)

    named = by_name(choices.services)
    servers = [p for name in named if not named[name] for p in KNOWN_SERVICES[name].packages]
    with_servers = add_packages(images.ensure_images(api).sandbox, servers) if servers else ""
    image = settings.sandbox_image
    if choices.image:
        image = custom_image.require_image(api, choices.image)
    elif not settings.policy.sandbox.own_image:
        image = add_packages(image, servers)  # For their clients.
    image = add_packages(image, choices.packages)
    image = custom_image.build_on(api, image, [*_list_link_recipes(siblings)], through_proxy)
    return ProjectEnvironment(
        image=None if image == settings.sandbox_image else image,
        services=tuple(
            _describe_image(network, name, own) if own else _describe_known(name, with_servers)
            for name, own in named.items()
        ),
    )


def _list_link_recipes(siblings: Collection[str]) -> Iterator[images.ImageRecipe]:
    """Yields a layer in which `../NAME`, seen from the project, leads to that package's copy."""
    names = sorted({PurePosixPath(path).relative_to(SIBLINGS).parts[0] for path in siblings})
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in names:
            if name in _ROOT_FOLDERS.split():
                message = f"A manifest needs ../{name}, where a sandbox has the system's /{name}."
                raise HitchError(Code.MANIFEST_INVALID, message, "Give that folder another name.")
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, f"{WORK_DIR}/{SIBLINGS}/{name}"
            archive.addfile(link)
    if names:
        files = {"Dockerfile": b"ARG BASE\nFROM $BASE\nADD links.tar /\n"}
        yield images.ImageRecipe("links", "Dockerfile", files | {"links.tar": packed.getvalue()})


def _describe_known(name: str, image: str) -> SidecarService:
    known = KNOWN_SERVICES[name]
    return SidecarService(
        name=name,
        image=image,
        user=_NOBODY,
        command=("/bin/sh", "-c", known.start),
        variables={},
        folders=(DATA,),
        ready=known.ready,
    )


def _describe_image(network: FetchNetwork, name: str, named: str) -> SidecarService:
    """Runs the image as it describes itself. It is ready once its first port takes connections."""
    api: Any = network.stack.api
    config = api.inspect_image(image := custom_image.require_image(api, named))["Config"]
    known = KNOWN_SERVICES.get(name)
    ports = [int(each[:-4]) for each in config.get("ExposedPorts") or () if each.endswith("/tcp")]
    listens = (
        f"grep -qs ':{min(ports):04X} [0:]* 0A' /proc/net/tcp /proc/net/tcp6" if ports else ":"
    )
    command = (*(config.get("Entrypoint") or ()), *(config.get("Cmd") or ()))
    start = ("/bin/sh", "-c", 'cd "$0" && exec "$@"', config.get("WorkingDir") or "/")
    volumes = {each.rstrip("/") for each in config.get("Volumes") or ()} - {"/tmp", "/run"}
    return SidecarService(
        name=name,
        image=image,
        user=_find_user(network, image, config.get("User") or "root"),
        command=(*start, *command),
        variables=dict(known.image_variables if known else {}),
        folders=tuple(sorted({DATA, *volumes})),
        ready=known.ready if known else listens,
    )


def _find_user(network: FetchNetwork, image: str, user: str) -> str:
    """Returns the ids of an image's own user, unless that is root."""
    spec = replace(loopback_spec(network.stack.running_settings()[0], user, image), mounts=())
    container = BuildContainer(network.stack, spec, network.log)
    ids = container.run(BuildStep(("/bin/sh", "-c", 'echo "hitch-result: $(id -u):$(id -g)"')))
    container.remove()
    return ids if re.fullmatch(r"[1-9]\d*:\d+", ids) else _NOBODY


def create_toolchains_volume(stack: Stack) -> None:
    """Gives it a role of its own, so that it is not removed with the container that mounts it."""
    _create_volume(stack, toolchains_mount(stack.instance.id, read_only=True).source, {})


def store_environment(stack: Stack, project: str, name: str, found: ProjectEnvironment) -> None:
    labels = {ENVIRONMENT_LABEL: found.model_dump_json(), _PROJECT_LABEL: ascii(project)}
    _create_volume(stack, environment_volume(stack.instance.id, name), labels)


def list_used_toolchains(stack: Stack) -> set[str]:
    """Returns the toolchains of each environment that is stored, as the names of their folders."""
    filters = {"label": [f"{INSTANCE_LABEL}={stack.instance.id}", ENVIRONMENT_LABEL]}
    labels = (each["Labels"] for each in stack.api.volumes(filters)["Volumes"] or ())
    stored = (ProjectEnvironment.model_validate_json(each[ENVIRONMENT_LABEL]) for each in labels)
    return {name for each in stored for name in each.toolchains}


def remove_environment(stack: Stack, name: str) -> None:
    with suppress(APIError):  # It was never stored.
        stack.api.remove_volume(environment_volume(stack.instance.id, name))


def remove_environments(stack: Stack, project: str, kept: Collection[str | None]) -> None:
    """Removes those of the project's other builds. A job's is left for the next time."""
    forget_pushed(stack, project, kept)
    names = {environment_volume(stack.instance.id, name) for name in kept if name}
    for volume in set(stack.volumes(f"{_PROJECT_LABEL}={project!a}")) - names:
        _remove_waiting_sandboxes(stack, volume)
        with suppress(APIError):
            stack.api.remove_volume(volume)


def _remove_waiting_sandboxes(stack: Stack, volume: str) -> None:
    """Removes the sandboxes that wait with services of this environment, and those services.

    No command will ask for them again, but the launcher would keep them until it needs the place.
    """
    filters: dict[str, Any] = {
        "label": [f"{INSTANCE_LABEL}={stack.instance.id}", f"{ROLE_LABEL}=service"],
        "volume": volume,
    }
    services: dict[str, list[str]] = {}
    for each in stack.api.containers(all=True, filters=filters):
        sandbox = each["HostConfig"]["NetworkMode"].removeprefix("container:")
        services.setdefault(sandbox, []).append(each["Id"])
    for sandbox, own in services.items():
        for container in () if _has_command(stack, sandbox) else (*own, sandbox):
            with suppress(APIError):  # The launcher is removing it too.
                stack.api.remove_container(container, v=True, force=True)


def _has_command(stack: Stack, sandbox: str) -> bool:
    """Looks at the read-only request file. It is empty in a sandbox that is leased in advance."""
    try:
        chunks, status = stack.api.get_archive(sandbox, f"{IO}/request")
        # The engine keeps the container locked until the answer has been read.
        b"".join(chunks)
    except APIError as error:
        return not isinstance(error, NotFound)
    return bool(status["size"])


def _create_volume(stack: Stack, name: str, labels: dict[str, str]) -> None:
    own = {INSTANCE_LABEL: stack.instance.id, ROLE_LABEL: "environment"}
    stack.api.create_volume(name, labels=own | labels)


@contextmanager
def prepare_services(
    stack: Stack, name: str, services: Sequence[SidecarService], builder: str, log: BuildLog
) -> Iterator[None]:
    """Runs the services on the builder's loopback, and afterwards has them save their data."""
    settings, started = stack.running_settings()[0], []
    for service in services:
        log.say(f"Starting {service.name}")
        spec = service_spec(settings, name, service, builder, saves=True)
        folder = pack_tar({service.name: None}, lambda _: 0o777)
        container = BuildContainer(stack, spec, log, (PREPARED, folder))
        started.append((service, container))
        if not wait_for_service(stack.api, container.id, service):
            raise _service_error(service, container, f"did not start within {READY_SECONDS} s")
    yield
    for service, container in started:
        stack.api.stop(container.id, READY_SECONDS)
        if stack.api.wait(container.id)["StatusCode"]:
            raise _service_error(service, container, "could not save its data")


def _service_error(service: SidecarService, container: BuildContainer, problem: str) -> HitchError:
    output = (container.read(f"{PREPARED}/{service.name}/log") or b"").decode(errors="replace")
    message = (
        f"The service {service.name} {problem}. Its log ends: {' '.join(output.split())[-600:]}"
    )
    return HitchError(Code.BUILD_FAILED, message, KEPT)
