"""Runs a project's tests without hitch, to tell hitch's failures from the project's own.

It is a plain container with no network. It has the whole checkout, hidden files and real history
included, and the image, dependencies and services that hitch built.
"""

import shlex
from dataclasses import replace

from requests import RequestException

from hitch.common.locations import LAYERS_VOLUME
from hitch.environments.installed import BuildRecord, InstalledDependencies
from hitch.launcher.containers import environment
from hitch.launcher.containers.databases import client_variables
from hitch.launcher.containers.services import resource_name
from hitch.launcher.protocol import ProjectStore
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.stack import Stack


def run_plain(hitch, root, command, cwd, seconds):
    """Returns the exit code, which is None after a timeout, and the output."""
    stack = Stack(hitch.engine.api, Instance(hitch.state_dir.resolve()))
    settings, built = stack.running_settings()[0], hitch.ok("env", "show", cwd=root)["built"]
    installed = InstalledDependencies(record=built and BuildRecord.model_validate(built))
    name, found = _find_environment(hitch, root)
    current = ProjectStore(str(root)).builds / "current"
    script = f"""
        mkdir /workspace && cp -a /checkout/. /workspace && cd /workspace || exit
        for folder in {current}/generated {current}/layer; do cp -an $folder/. . 2>/dev/null; done
        until [ -e /tmp/go ]; do sleep 0.1; done
        {installed.activation_script(cwd)}
        cd {shlex.quote(cwd)} && exec {shlex.join(command)}
    """
    volumes = [f"{root}:/checkout:ro", f"{resource_name(hitch.id, 'layers')}:{LAYERS_VOLUME}:ro"]
    if name:
        volumes += [f"{resource_name(hitch.id, 'toolchains')}:{environment.TOOLCHAINS}:ro"]
    containers = [
        hitch.engine.containers.run(
            found.image or settings.sandbox_image,
            ["sh", "-c", script],
            detach=True,
            network_mode="none",
            volumes=volumes,
            environment={"LANG": "C.UTF-8", **client_variables([s.name for s in found.services])},
            # Like a command, it cannot override a file's permissions.
            cap_drop=["ALL"],
        )
    ]
    try:
        for service in found.services:
            spec = environment.service_spec(settings, name, service, containers[0].id)
            containers.append(
                hitch.engine.containers.get(stack.create(replace(spec, role="plain"), {}))
            )
            containers[-1].start()
            environment.wait_for_service(stack.api, containers[-1].id, service)
        containers[0].exec_run(["touch", "/tmp/go"])
        try:
            code = containers[0].wait(timeout=seconds)["StatusCode"]
        except RequestException:
            code = None
        return code, containers[0].logs().decode(errors="replace")
    finally:
        for container in reversed(containers):
            container.remove(force=True, v=True)


def _find_environment(hitch, root):
    """Returns the name and the environment of the project's newest build that has one."""
    labels = {"label": [f"dev.hitch.instance={hitch.id}", f"dev.hitch.project={str(root)!a}"]}
    volumes = sorted(hitch.engine.volumes.list(filters=labels), key=lambda v: v.attrs["CreatedAt"])
    if not volumes:
        return None, environment.ProjectEnvironment()
    label = volumes[-1].attrs["Labels"][environment.ENVIRONMENT_LABEL]
    return volumes[-1].name[-16:], environment.ProjectEnvironment.model_validate_json(label)
