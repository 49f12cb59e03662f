"""The same containers as a Compose file.

`python -m hitch_cli.compose_file > compose.yaml` renews the one at the top of the checkout.
"""

import json
from typing import Any

import yaml

from hitch.containers.services import Deployment, bridge_spec, launcher_spec
from hitch.containers.spec import INSTANCE_LABEL, ContainerSpec
from hitch.settings import Registration, Settings
from hitch_cli import ports
from hitch_cli.engine import USUAL_SOCKET
from hitch_cli.images.base import DEFAULT, VARIABLE
from hitch_cli.plan import ANY_PORT, origin

_HEADER = """\
# Generated from the specifications that `hitch up` uses. Do not edit it; renew it with
#   python -m hitch_cli.compose_file > compose.yaml
# docs/cli.md explains the variables.
"""
# The engine's names and Compose's, for the settings whose values are the same in both.
_SAME = {
    "Image": "image",
    "Entrypoint": "entrypoint",
    "WorkingDir": "working_dir",
    "User": "user",
    "Env": "environment",
    "Labels": "labels",
    "ReadonlyRootfs": "read_only",
    "CapDrop": "cap_drop",
    "SecurityOpt": "security_opt",
    "IpcMode": "ipc",
    "GroupAdd": "group_add",
    "Memory": "mem_limit",
    "MemorySwap": "memswap_limit",
    "CpuPeriod": "cpu_period",
    "CpuQuota": "cpu_quota",
    "PidsLimit": "pids_limit",
    "Init": "init",
}
# A port is a number, so a number that appears nowhere else stands in for its variable.
_PORT = 987654321
_VARIABLES = {
    "<workspace>": "${HITCH_WORKSPACE:?the real path of the folder to serve}",
    "<user>": "${HITCH_USER:?your uid:gid}",
    "<token>": "${HITCH_OWNER_TOKEN_SHA256:?the SHA-256 of an owner token}",
    "<socket>": f"${{HITCH_ENGINE_SOCKET:-{USUAL_SOCKET}}}",
    "<group>": "${HITCH_ENGINE_GID:?the group id of the socket of the engine}",
    "<base>": f"${{{VARIABLE}:-{DEFAULT}}}",
    str(_PORT): f"${{HITCH_PORT:-{ports.USUAL}}}",
}


def render(deployment: Deployment) -> str:
    # Compose would take a dollar sign in a path or a pattern for a variable.
    return _dump(_project(deployment), {"$": "$$"})


def template() -> str:
    """For a machine that has only Docker: it builds the images, and takes the rest as variables."""
    settings = Settings(
        instance="compose",
        local_url=origin(_PORT),
        owner_token_sha256="<token>",
        sandbox_image="hitch-sandbox:compose",
        workspaces=(Registration(root="<workspace>"),),
    )
    image = "hitch-appliance:compose"
    project = _project(
        Deployment(settings, image, "<user>", "<socket>", "<group>", _PORT, ANY_PORT)
    )
    services = project["services"]
    services["launcher"]["build"] = _build("Dockerfile")
    services["bridge"] |= {"pull_policy": "never", "depends_on": ["launcher"]}
    # Built, never started: the launcher makes the sandboxes.
    services["sandbox"] = {
        "image": settings.sandbox_image,
        "build": _build("images/sandbox/Dockerfile"),
        "network_mode": "none",
        "scale": 0,
    }
    for built in ("launcher", "sandbox"):
        services[built]["pull_policy"] = "build"
    return _HEADER + _dump(project, _VARIABLES)


def _build(dockerfile: str) -> dict[str, Any]:
    return {"context": ".", "dockerfile": dockerfile, "network": "host", "args": {"BASE": "<base>"}}


def _project(deployment: Deployment) -> dict[str, Any]:
    bridge, launcher = bridge_spec(deployment), launcher_spec(deployment)
    labels = {INSTANCE_LABEL: bridge.instance}
    volumes = [mount.source for mount in bridge.mounts if mount.kind == "volume"]
    return {
        "name": f"hitch-{bridge.instance}",
        "services": {spec.role: service(spec) for spec in (bridge, launcher)},
        "volumes": {name: {"name": name, "labels": labels} for name in volumes},
        "networks": {bridge.network: {"name": bridge.network, "labels": labels}},
    }


def service(spec: ContainerSpec) -> dict[str, Any]:
    config = spec.engine_config()
    config |= config.pop("HostConfig")
    translated: dict[str, Any] = {"container_name": spec.name}
    translated |= {theirs: config.pop(ours) for ours, theirs in _SAME.items()}
    translated |= _reshaped(config)
    # A setting that Compose was not told about would be hardening lost in silence.
    if config:
        raise ValueError(f"no Compose form for {sorted(config)}")
    return {name: value for name, value in translated.items() if value != []}


def _reshaped(config: dict[str, Any]) -> dict[str, Any]:
    """Takes what it translates out of `config`."""
    network, logs = config.pop("NetworkMode"), config.pop("LogConfig")
    del config["ExposedPorts"]  # publishing a port exposes it
    return {
        **({"network_mode": network} if network == "none" else {"networks": [network]}),
        "ports": [
            f"{to['HostIp']}:{int(to['HostPort']) or ''}:{inside}"
            for inside, (to,) in config.pop("PortBindings").items()
        ],
        "volumes": [_volume(mount) for mount in config.pop("Mounts")],
        "tmpfs": [f"{folder}:{options}" for folder, options in config.pop("Tmpfs").items()],
        "ulimits": {
            u["Name"]: {"soft": u["Soft"], "hard": u["Hard"]} for u in config.pop("Ulimits")
        },
        "healthcheck": {"test": config.pop("Healthcheck")["Test"]},
        "logging": {"driver": logs["Type"], "options": logs["Config"]},
        "restart": config.pop("RestartPolicy")["Name"],
    }


def _volume(mount: dict[str, Any]) -> dict[str, Any]:
    volume = {key.lower(): mount[key] for key in ("Type", "Source", "Target")}
    volume["read_only"] = mount["ReadOnly"]
    # A mistyped path must fail, not become an empty folder that belongs to root.
    return volume | ({"bind": {"create_host_path": False}} if mount["Type"] == "bind" else {})


def _dump(project: dict[str, Any], replacements: dict[str, str]) -> str:
    text = json.dumps(project)
    for old, new in replacements.items():
        text = text.replace(old, new)
    return yaml.safe_dump(json.loads(text), sort_keys=False, width=float("inf"))


if __name__ == "__main__":
    print(template(), end="")
