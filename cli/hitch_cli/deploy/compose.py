"""Translates container specifications into a Compose file."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from hitch.launcher.containers.spec import INSTANCE_LABEL, ContainerSpec

# The engine's names and Compose's, for the settings whose values are the same in both.
_RENAMED_KEYS = {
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

_NETWORK_MODES = ("none", "host")


def render(specs: Sequence[ContainerSpec]) -> str:
    # Compose would take a dollar sign in a path or a pattern for a variable.
    return dump_yaml(compose_project(specs), {"$": "$$"})


def compose_project(specs: Sequence[ContainerSpec]) -> dict[str, Any]:
    instance = specs[0].instance
    volumes = [mount.source for spec in specs for mount in spec.mounts if mount.kind == "volume"]
    networks = [spec.network for spec in specs if spec.network not in _NETWORK_MODES]

    def declared(names: list[str]) -> dict[str, Any]:
        labels = {INSTANCE_LABEL: instance}
        return {_short_name(name, instance): {"name": name, "labels": labels} for name in names}

    return {
        "name": f"hitch-{instance}",
        "services": {spec.role: compose_service(spec) for spec in specs},
        "volumes": declared(volumes),
        "networks": declared(networks),
    }


def _short_name(name: str, instance: str) -> str:
    """Returns a volume's or a network's key in the Compose file."""
    return name.removeprefix(f"hitch-{instance}-")


def compose_service(spec: ContainerSpec) -> dict[str, Any]:
    config = spec.engine_config()
    config |= config.pop("HostConfig")
    translated: dict[str, Any] = {"container_name": spec.name}
    translated |= {theirs: config.pop(ours) for ours, theirs in _RENAMED_KEYS.items()}
    translated |= _translate_nested(config, spec.instance)
    # Dropping an unknown setting could silently weaken the container.
    if config:
        raise ValueError(f"no Compose form for {sorted(config)}")
    return {name: value for name, value in translated.items() if value != []}


def _translate_nested(config: dict[str, Any], instance: str) -> dict[str, Any]:
    """Translates the settings that have another shape in Compose, and pops them from `config`."""
    network, logs = _short_name(config.pop("NetworkMode"), instance), config.pop("LogConfig")
    del config["ExposedPorts"]  # publishing a port exposes it
    config.pop("StopTimeout", None)  # only for a forced removal by hitch
    return {
        **({"network_mode": network} if network in _NETWORK_MODES else {"networks": [network]}),
        "ports": [
            f"{to['HostIp']}:{int(to['HostPort']) or ''}:{inside}"
            for inside, (to,) in config.pop("PortBindings").items()
        ],
        "extra_hosts": config.pop("ExtraHosts", []),
        "volumes": [_volume(mount, instance) for mount in config.pop("Mounts")],
        "tmpfs": [f"{folder}:{options}" for folder, options in config.pop("Tmpfs").items()],
        "ulimits": {
            u["Name"]: {"soft": u["Soft"], "hard": u["Hard"]} for u in config.pop("Ulimits")
        },
        "healthcheck": {"test": config.pop("Healthcheck")["Test"]},
        "logging": {"driver": logs["Type"], "options": logs["Config"]},
        "restart": config.pop("RestartPolicy")["Name"],
    }


def _volume(mount: dict[str, Any], instance: str) -> dict[str, Any]:
    volume = {key.lower(): mount[key] for key in ("Type", "Source", "Target")}
    volume["read_only"] = mount["ReadOnly"]
    if mount["Type"] == "volume":
        no_copy = {"volume": {"nocopy": True}} if mount["VolumeOptions"]["NoCopy"] else {}
        return volume | {"source": _short_name(mount["Source"], instance)} | no_copy
    # A mistyped path must fail, not become an empty folder that belongs to root.
    return volume | {"bind": {"create_host_path": False}}


def dump_yaml(project: dict[str, Any], replacements: Mapping[str, str]) -> str:
    """Returns the project as YAML, after making the text replacements in it."""
    text = json.dumps(project)
    for old, new in replacements.items():
        text = text.replace(old, new)
    return yaml.safe_dump(json.loads(text), sort_keys=False, width=float("inf"))
