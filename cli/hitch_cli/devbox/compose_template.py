"""Generates the checkout's compose.yaml, which builds the images and takes the rest from `.env`.

To update it, run `python -m hitch_cli.devbox.compose_template > compose.yaml`.
"""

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
from hitch.policy.load import builtin_policy
from hitch.policy.settings import PUBLIC_PORT, Registration, Settings, Tunnel
from hitch_cli.deploy import host, images
from hitch_cli.deploy.compose import compose_project, dump_yaml
from hitch_cli.deploy.engine import USUAL_SOCKET
from hitch_cli.deploy.tunnels import program
from hitch_cli.devbox import settings, start
from hitch_cli.devbox.settings import TUNNEL_PROFILE, DevboxVariables

# Placeholders, replaced in the final text: a port must be a number, and a key has no variables.
_PORT, _INSTANCE = 987654321, "<instance>"
_PLACEHOLDERS = {
    str(_PORT): f"${{HITCH_PORT:-{host.DEFAULT_PORT}}}",
    _INSTANCE: "${HITCH_INSTANCE:-devbox}",
}

_USER = "${HITCH_USER:?your uid:gid}"
_VARIABLES = DevboxVariables(
    instance=_INSTANCE,
    workspace="${HITCH_WORKSPACE:?the real path of the folder to serve}",
    port=str(_PORT),
    hostname="${HITCH_HOSTNAME:-}",
    profiles="${COMPOSE_PROFILES:-}",
    home="${HITCH_HOME:-}",
    git_name="${HITCH_GIT_NAME:-}",
    git_email="${HITCH_GIT_EMAIL:-}",
    engine_socket=f"${{HITCH_ENGINE_SOCKET:-{USUAL_SOCKET}}}",
    tools="${HITCH_TOOLS:-standard}",
)
_FILES = (
    Mount("bind", "./compose.yaml", settings.COMPOSE_FILE, read_only=True),
    Mount("bind", f"${{HITCH_POLICY:-./policies/{DEFAULT_POLICY}.yaml}}", settings.POLICY, True),
)
_DEPLOYMENT = Deployment(
    settings=Settings(
        instance=_INSTANCE,
        local_url="",
        tunnel=Tunnel(kind="named"),
        sandbox_image=settings.sandbox_image(_INSTANCE),
        workspaces=(Registration(root=_VARIABLES.workspace),),
        policy=settings.with_running(builtin_policy(), settings.MAX_RUNNING),
    ),
    image=f"hitch-devbox:{_INSTANCE}",
    user=_USER,
    engine_socket=_VARIABLES.engine_socket,
    engine_socket_group="${HITCH_ENGINE_GID:?the group id of the socket of the engine}",
    public_port=_PORT,
    owner_port=0,
)

_HEADER = """\
# Generated from the specifications that `hitch up` uses. Do not edit it; update it with
#   python -m hitch_cli.devbox.compose_template > compose.yaml
# Its variables come from .env; see .env.example and docs/devbox.md.
"""


def render_template() -> str:
    project = compose_project(_specs())
    for role, more in _compose_only_settings().items():
        project["services"].setdefault(role, {}).update(more)
    # `check` keeps its log, which says why `docker compose up` failed.
    project["services"]["check"]["logging"] = project["services"]["bridge"]["logging"]
    return _HEADER + dump_yaml(project, _PLACEHOLDERS)


def _specs() -> list[ContainerSpec]:
    # The owner's commands run inside the bridge, so the admin API's port is not published.
    bridge = replace(bridge_spec(_DEPLOYMENT), ports={PUBLIC_PORT: _PORT})
    image = f"${{{program.IMAGE_VARIABLE}:-{CLOUDFLARED_IMAGE}}}"
    return [
        *map(_from_variables, (_check_spec(), bridge, launcher_spec(_DEPLOYMENT))),
        tunnel_spec(_DEPLOYMENT.settings, _USER, image, f"./{settings.TOKEN_FILE}"),
    ]


def _compose_only_settings() -> dict[str, dict[str, Any]]:
    """Returns the settings that only Compose needs, by service."""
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
        instance=_INSTANCE,
        role=start.CHECK,
        name=resource_name(_INSTANCE, start.CHECK),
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
    """Makes a service work out its settings from the variables when it starts.

    All get the same variables, so Compose never replaces the launcher without the bridge.
    """
    volume, is_service = resource_name(_INSTANCE, "team"), spec.role != start.CHECK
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


if __name__ == "__main__":
    print(render_template(), end="")
