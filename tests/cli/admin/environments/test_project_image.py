"""What is removed from the engine with a project's environment."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from docker.errors import APIError, NotFound

from hitch.launcher.containers.environment import environment_volume
from hitch_cli.admin.environments.project_image import remove_environments

OLD, NEW = (environment_volume("own", name) for name in ("old", "new"))


class FakeEngine:
    """Has two services beside each sandbox. Like an engine, it keeps a volume that is in use."""

    def __init__(self, sandboxes):
        self.volumes = {OLD, NEW}
        self.services = {f"{s}-{n}": (s, volume) for s, volume in sandboxes.items() for n in "12"}
        self.left = {*sandboxes, *self.services}

    def containers(self, all, filters):
        return [
            {"Id": name, "HostConfig": {"NetworkMode": f"container:{sandbox}"}}
            for name, (sandbox, volume) in self.services.items()
            if volume == filters["volume"] and name in self.left
        ]

    def get_archive(self, container, path):
        if container in (sizes := {"running": 40, "leased": 0}):
            return [b""], {"size": sizes[container]}
        raise APIError("busy") if container == "unreadable" else NotFound("no such file")

    def remove_container(self, container, v, force):
        self.left.remove(container)

    def remove_volume(self, name):
        if self.containers(True, {"volume": name}):
            raise APIError("in use")
        self.volumes.remove(name)


def remove_all_but_new(**sandboxes):
    api = FakeEngine(sandboxes)
    stack = SimpleNamespace(
        api=api,
        instance=SimpleNamespace(id="own", folder=Path("/nonexistent")),
        volumes=lambda _: list(api.volumes),
    )
    remove_environments(stack, "/project", ["new"])
    return api


def test_waiting_sandboxes_and_their_services_go_with_their_environment():
    api = remove_all_but_new(waiting=OLD, leased=OLD, current=NEW)
    assert (api.left, api.volumes) == ({"current", "current-1", "current-2"}, {NEW})


@pytest.mark.parametrize("name", ["running", "unreadable"])
def test_a_sandbox_that_may_have_a_job_keeps_its_services(name):
    api = remove_all_but_new(waiting=OLD, **{name: OLD})
    assert (api.left, api.volumes) == ({name, f"{name}-1", f"{name}-2"}, {OLD, NEW})
