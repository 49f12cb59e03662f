"""The pod in which one command runs, and the files from which the launcher learns its images.

| Container | Runs | Does |
|---|---|---|
| `network` | First, if the namespace permits it | Removes the pod's network interface |
| `proof` | Otherwise first | Fails unless the network policy is enforced |
| `files` | Once | Makes the folders, and copies the dependencies out of their image |
| A service | Until the agent ends | As on an engine |
| `sandbox` | Until the agent ends | Has the shell that waits for the command, as on an engine |
| `agent` | Until hitch's stream ends | Takes files in, and reads output and changes out |

The containers share the loopback and no process, so a command cannot reach the agent. Only the
agent is an ordinary container: when it ends, the kubelet ends the rest.
"""

import secrets
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from hitch.common.values import Value
from hitch.launcher.containers.environment import READY_SECONDS, ProjectEnvironment, service_spec
from hitch.launcher.containers.sandbox import (
    HOME,
    HOSTNAME,
    HOSTS_FILE,
    IO,
    NSSWITCH_FILE,
    USER,
    WORK_DIR,
    ZONEINFO,
    sandbox_container_spec,
)
from hitch.launcher.containers.services import PYTHON
from hitch.launcher.containers.spec import INSTANCE_LABEL, ContainerSpec
from hitch.launcher.protocol import FIFOS, SESSION_COPIES
from hitch.policy.schema import SandboxPolicy
from hitch.policy.settings import Settings

# On a namespace whose pods may have the `network` container.
INIT_STEP_LABEL = "dev.hitch.init-step"
# The pod's own disk, as the agent sees it.
POD_DISK = Path("/hitch/pod")
# Where an image has a project's dependencies.
DEPENDENCIES = "/hitch/dependencies"
AGENT_MEMORY_MB = 1024
# What the scheduler sets aside. Most pods only wait, so it is far below their limits.
REQUESTED_MILLICPUS = 10
REQUESTED_MEMORY_SHARE = 16
# A pod whose agent has not been started by then ends by itself.
UNCLAIMED_SECONDS = 120

# The kernel counts a user's processes over a whole node, so each pod has a user of its own.
_USERS = range(100_000, 2_000_000)
_NODE_ADDRESS = {"name": "NODE_ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}

# Process 1 of the agent's container ends when the last writer closes this FIFO.
_SUPERVISOR_SCRIPT = f"""
trap exit TERM
mkfifo /tmp/alive
(sleep {UNCLAIMED_SECONDS}; : <>/tmp/alive) &
cat /tmp/alive & wait $!
"""
# The launcher starts it by `exec`, since the node would log the streams of process 1.
_AGENT_SCRIPT = 'until [ -p /tmp/alive ]; do sleep 0.02; done; exec "$@" 9>/tmp/alive'
AGENT_COMMAND = ("/bin/sh", "-c", _AGENT_SCRIPT, "sh", *PYTHON, "hitch.sandbox.kubernetes.agent")
# It spares process 1, which then reports the command's end.
KILL_COMMAND = ("/bin/sh", "-c", "kill -9 -1")

PodSpec = dict[str, Any]


class ClusterAccess(Value):
    """The way to one namespace, and the images that every pod needs."""

    version: Literal[1] = 1
    server: str
    tls_server_name: str | None = None
    # In PEM form. Empty if the server's certificate is a public one.
    ca_certificate: str
    token: str
    # Marks this instance's pods. It is not the instance's id, which two machines can share.
    pod_label: str
    agent_image: str
    sandbox_image: str


class PushedBuild(Value):
    """What the registry has of one `hitch env build`."""

    version: Literal[1] = 1
    project: str
    # The registry, and the local image on which the others were made.
    source: tuple[str, str]
    environment: ProjectEnvironment
    dependencies_image: str | None = None

    @property
    def images(self) -> set[str]:
        services = (each.image for each in self.environment.services)
        return set(filter(None, [self.environment.image, self.dependencies_image, *services]))


@dataclass(frozen=True)
class ClusterFolder:
    """A part of the owner's state folder. The command line writes it, and the launcher reads it."""

    path: Path

    @property
    def access_file(self) -> Path:
        return self.path / "access.json"

    def build_file(self, name: str) -> Path:
        return self.path / f"build-{name}.json"

    def read_access(self) -> ClusterAccess:
        return ClusterAccess.model_validate_json(self.access_file.read_bytes())

    def read_build(self, name: str) -> PushedBuild | None:
        try:
            return PushedBuild.model_validate_json(self.build_file(name).read_bytes())
        except FileNotFoundError:
            return None


def max_waiting_pods(limits: SandboxPolicy) -> int:
    """Returns how many pods wait for commands, in all projects together."""
    return max(limits.running, limits.waiting) if limits.waiting else 0


def max_pods(limits: SandboxPolicy) -> int:
    """Returns an instance's most pods at once, with room for some that started in vain."""
    return 2 * limits.running + SESSION_COPIES + max_waiting_pods(limits)


@dataclass(frozen=True)
class PodContents:
    environment: ProjectEnvironment
    dependencies_image: str | None
    has_services: bool
    has_init_step: bool


def pod_spec(
    settings: Settings, access: ClusterAccess, name: str, contents: PodContents
) -> PodSpec:
    limits, uid = settings.policy.sandbox, secrets.choice(_USERS)
    user = f"{uid}:{uid}"
    on_engine = replace(sandbox_container_spec(settings, user, 0, ()), image=access.sandbox_image)
    sandbox = contents.environment.apply(on_engine)
    agent = ContainerSpec(
        *(
            settings.instance,
            "agent",
            access.agent_image,
            ("/bin/sh", "-c", _SUPERVISOR_SCRIPT),
            user,
        ),
        scratch={"/tmp": 16},
        memory_mb=AGENT_MEMORY_MB,
        cpus=2,
        processes=64,
    )
    volumes: list[PodSpec] = []
    starters = [
        _describe_first_step(agent, contents.has_init_step),
        _describe_files_step(settings, sandbox, contents.dependencies_image),
        *_describe_services(settings, contents, volumes),
        _describe_sandbox(settings, sandbox, volumes),
    ]
    # The project is there twice, as is its build output. The command may write as much again.
    disk = {"sizeLimit": f"{2 * limits.project_mb + 4 * limits.disk_mb}Mi"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {INSTANCE_LABEL: access.pod_label}},
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            # Nothing of the cluster: no token, and no variables that name its services.
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostname": HOSTNAME,
            "runtimeClassName": limits.kubernetes.runtime_class,
            "nodeSelector": limits.kubernetes.node_selector,
            "securityContext": {
                "runAsNonRoot": True,
                "seccompProfile": {"type": "RuntimeDefault"},
                # As on an engine, a test may listen on port 80 of its loopback.
                "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
            },
            "initContainers": starters,
            "containers": [_describe_agent(agent, volumes)],
            "volumes": [{"name": "disk", "emptyDir": disk}, *volumes],
        },
    }


def _describe_first_step(agent: ContainerSpec, may_remove_interface: bool) -> PodSpec:
    """It ends before anything of the project is in the pod. Its last line says why it failed."""
    action = "remove" if may_remove_interface else "prove"
    spec = replace(agent, command=(*PYTHON, "hitch.sandbox.kubernetes.network", action), scratch={})
    if may_remove_interface:
        found = _describe("network", replace(spec, user="0:0"), [])
        found["securityContext"] |= {"runAsNonRoot": False}
        found["securityContext"]["capabilities"]["add"] = ["NET_ADMIN"]
    else:
        found = _describe("proof", spec, []) | {"env": [_NODE_ADDRESS]}
    return found | {"terminationMessagePolicy": "FallbackToLogsOnError"}


def _describe_files_step(
    settings: Settings, sandbox: ContainerSpec, dependencies_image: str | None
) -> PodSpec:
    uid, zone = sandbox.user.partition(":")[0], settings.host.time_zone
    # The owner's entries come first, since a lookup takes the first that matches.
    script = f"""
        set -e; cd {POD_DISK}; mkdir io workspace
        (cd io; mkfifo -m 600 {" ".join(FIFOS)})
        (echo {USER}:x:{uid}:{uid}::{HOME}:/bin/sh; cat /etc/passwd || :) >passwd
        (echo {USER}:x:{uid}:; cat /etc/group || :) >group
        printf %s {shlex.quote(HOSTS_FILE)} >hosts
        printf %s {shlex.quote(NSSWITCH_FILE)} >nsswitch.conf
        : >resolv.conf
    """
    if zone and zone.tzif:
        script += f"echo {shlex.quote(zone.tzif)} | base64 -d >zone\n"
    if dependencies_image:
        script += f"cp -a {DEPENDENCIES}/. workspace\n"
    spec = replace(sandbox, image=dependencies_image or sandbox.image, scratch={}, environment={})
    found = _describe("files", replace(spec, command=("/bin/sh", "-c", script)), [])
    return found | {"volumeMounts": [{"name": "disk", "mountPath": str(POD_DISK)}]}


def _describe_services(
    settings: Settings, contents: PodContents, volumes: list[PodSpec]
) -> Iterator[PodSpec]:
    for number, service in enumerate(
        contents.environment.services if contents.has_services else ()
    ):
        spec = _prefix_command(":", service_spec(settings, "", service, ""))
        yield _describe(f"service-{number}", spec, volumes) | {
            "restartPolicy": "Always",
            "startupProbe": {
                "exec": {"command": _escape("/bin/sh", "-c", service.ready)},
                "periodSeconds": 1,
                "timeoutSeconds": 5,
                "failureThreshold": READY_SECONDS,
            },
        }


def _describe_sandbox(settings: Settings, spec: ContainerSpec, volumes: list[PodSpec]) -> PodSpec:
    limits, zone = settings.policy.sandbox, settings.host.time_zone
    # The kubelet restarts such a container when it dies, and it must not wait for a second command.
    # A pod's specification has no field for these limits. Shells differ on the one for processes.
    script = f"""
        [ ! -e {IO}/request ] || exit
        ulimit -u {limits.processes} || ulimit -p {limits.processes}
        ulimit -f {limits.file_mb * 2048}; ulimit -c 0
        for name in $(export -p); do case $name in KUBERNETES_*) unset "${{name%%=*}}"; esac; done
    """
    places = {"workspace": WORK_DIR, "io": IO}
    in_etc = ("passwd", "group", "hosts", "nsswitch.conf", "resolv.conf")
    places |= {name: f"/etc/{name}" for name in in_etc}
    places |= {"zone": f"{ZONEINFO}/{zone.name}"} if zone and zone.tzif else {}
    found = _describe("sandbox", _prefix_command(script, spec), volumes)
    found["volumeMounts"] += [
        {"name": "disk", "subPath": name, "mountPath": place, "readOnly": place != WORK_DIR}
        for name, place in places.items()
    ]
    return found | {"restartPolicy": "Always"}


def _describe_agent(spec: ContainerSpec, volumes: list[PodSpec]) -> PodSpec:
    found = _describe("agent", spec, volumes)
    found["volumeMounts"].append({"name": "disk", "mountPath": str(POD_DISK)})
    return found | {"env": [_NODE_ADDRESS]}


def _prefix_command(script: str, spec: ContainerSpec) -> ContainerSpec:
    """Puts `script` before the command, and keeps the output of both from the node's logs."""
    whole = f'exec >/dev/null 2>&1\n{script}\nexec "$@"'
    return replace(spec, command=("/bin/sh", "-c", whole, "sh", *spec.command))


def _describe(name: str, spec: ContainerSpec, volumes: list[PodSpec]) -> PodSpec:
    """Returns a container with the hardening that none can leave out, and adds its volumes."""
    uid, gid = map(int, spec.user.split(":"))
    scratch: Mapping[str, str] = {folder: f"{name}-{n}" for n, folder in enumerate(spec.scratch)}
    volumes += (
        {"name": volume, "emptyDir": {"medium": "Memory", "sizeLimit": f"{spec.scratch[at]}Mi"}}
        for at, volume in scratch.items()
    )
    return {
        "name": name,
        "image": spec.image,
        "command": _escape(*spec.command),
        "workingDir": "/",
        "env": [{"name": k, "value": _escape(v)[0]} for k, v in spec.environment.items()],
        "volumeMounts": [{"name": volume, "mountPath": at} for at, volume in scratch.items()],
        "securityContext": {
            "runAsUser": uid,
            "runAsGroup": gid,
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
        "resources": {
            "limits": {"memory": f"{spec.memory_mb}Mi", "cpu": f"{round(spec.cpus * 1000)}m"},
            "requests": {
                "memory": f"{spec.memory_mb // REQUESTED_MEMORY_SHARE}Mi",
                "cpu": f"{REQUESTED_MILLICPUS}m",
            },
        },
    }


def _escape(*words: str) -> list[str]:
    """The kubelet would replace `$(NAME)` by a variable, and `$$` by `$`."""
    return [word.replace("$", "$$") for word in words]
