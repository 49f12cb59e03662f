"""The `compose.yaml` of the checkout: it builds the images, and takes the rest from `.env`."""

from dataclasses import replace
from typing import Any

from hitch.launcher.containers.services import (
    PYTHON,
    Deployment,
    bridge_spec,
    launcher_spec,
    resource_name,
)
from hitch.launcher.containers.spec import ContainerSpec, Mount
from hitch.launcher.containers.tunnel import CLOUDFLARED_IMAGE, tunnel_spec
from hitch.policy.load import DEFAULT as DEFAULT_POLICY
from hitch.policy.settings import PUBLIC_PORT, Registration, Settings, Tunnel
from hitch_cli.deploy import host, images
from hitch_cli.deploy.engine import USUAL_SOCKET
from hitch_cli.deploy.tunnels import program
from hitch_cli.devbox import settings, start
from hitch_cli.devbox.settings import TUNNEL_PROFILE, DevboxVariables

# A port is a number, and Compose has no variables in keys. These two stand in until the end.
PORT, INSTANCE = 987654321, "<instance>"
PLACEHOLDERS = {
    str(PORT): f"${{HITCH_PORT:-{host.DEFAULT_PORT}}}",
    INSTANCE: "${HITCH_INSTANCE:-devbox}",
}

_USER = "${HITCH_USER:?your uid:gid}"
_VARIABLES = DevboxVariables(
    instance=INSTANCE,
    workspace="${HITCH_WORKSPACE:?the real path of the folder to serve}",
    port=str(PORT),
    hostname="${HITCH_HOSTNAME:-}",
    profiles="${COMPOSE_PROFILES:-}",
    home="${HITCH_HOME:-}",
    git_name="${HITCH_GIT_NAME:-}",
    git_email="${HITCH_GIT_EMAIL:-}",
    engine_socket=f"${{HITCH_ENGINE_SOCKET:-{USUAL_SOCKET}}}",
)
_FILES = (
    Mount("bind", "./compose.yaml", settings.LANDMARK, read_only=True),
    Mount("bind", f"${{HITCH_POLICY:-./policies/{DEFAULT_POLICY}.yaml}}", settings.POLICY, True),
)
_DEPLOYMENT = Deployment(
    settings=Settings(
        instance=INSTANCE,
        local_url="",
        tunnel=Tunnel(kind="named"),
        sandbox_image=settings.sandbox_image(INSTANCE),
        workspaces=(Registration(root=_VARIABLES.workspace),),
    ),
    image=f"hitch-devbox:{INSTANCE}",
    user=_USER,
    engine_socket=_VARIABLES.engine_socket,
    engine_socket_group="${HITCH_ENGINE_GID:?the group id of the socket of the engine}",
    public_port=PORT,
    owner_port=0,
)


def specs() -> list[ContainerSpec]:
    # The owner's verbs run inside the bridge, so its second port is not published.
    bridge = replace(bridge_spec(_DEPLOYMENT), ports={PUBLIC_PORT: PORT})
    image = f"${{{program.IMAGE_VARIABLE}:-{CLOUDFLARED_IMAGE}}}"
    return [
        *map(_from_variables, (_check_spec(), bridge, launcher_spec(_DEPLOYMENT))),
        tunnel_spec(_DEPLOYMENT.settings, _USER, image, f"./{settings.TOKEN_FILE}"),
    ]


def additions() -> dict[str, dict[str, Any]]:
    """What only Compose needs to know, by service."""
    checked = {"depends_on": {start.CHECK: {"condition": "service_completed_successfully"}}}
    return {
        start.CHECK: _build_section("Dockerfile", target="devbox"),
        "bridge": checked | {"pull_policy": "never"},
        "launcher": checked | {"pull_policy": "never"},
        "tunnel": {"profiles": [TUNNEL_PROFILE]},
        # Built, never started: the launcher makes the sandboxes.
        "sandbox": {"image": _DEPLOYMENT.settings.sandbox_image, "network_mode": "none", "scale": 0}
        | _build_section("images/sandbox/Dockerfile"),
    }


def _check_spec() -> ContainerSpec:
    """Makes `docker compose up` fail on a bad `.env`, where a service would restart for ever."""
    return ContainerSpec(
        instance=INSTANCE,
        role=start.CHECK,
        name=resource_name(INSTANCE, start.CHECK),
        image=_DEPLOYMENT.image,
        command=(),
        user=_USER,
        mounts=(
            Mount("bind", _VARIABLES.workspace, _VARIABLES.workspace, read_only=True),
            Mount("bind", "/etc", str(settings.MACHINE_ETC), read_only=True),
        ),
        memory_mb=256,
        cpus=1,
        processes=32,
    )


def _from_variables(spec: ContainerSpec) -> ContainerSpec:
    """All have the same variables, so Compose never replaces the launcher without the bridge."""
    volume, is_service = resource_name(INSTANCE, "team"), spec.role != start.CHECK
    ceiling = Mount("volume", volume, str(settings.TEAM_POLICY_COPY.parent), read_only=is_service)
    return replace(
        spec,
        command=(*PYTHON, start.__name__, spec.role),
        environment=_VARIABLES.environment() | {"HOME": "/nonexistent"},
        mounts=(*spec.mounts, *_FILES, ceiling),
    )


def _build_section(dockerfile: str, **more: str) -> dict[str, Any]:
    build = {"context": ".", "dockerfile": dockerfile, "network": "host", **more}
    arguments = {"BASE": f"${{{images.BASE_VARIABLE}:-{images.DEFAULT_BASE}}}"}
    return {"build": build | {"args": arguments}, "pull_policy": "build"}
