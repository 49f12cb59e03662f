import pytest

from support.appliance import Hitch
from support.projects import Served


@pytest.fixture(scope="module")
def serve(engine, tmp_path_factory):
    """Starts an instance that lasts for the module."""
    instances = []

    def start(policy=None):
        folder = tmp_path_factory.mktemp("served")
        instances.append(Hitch(folder / "hitch", engine))
        return Served(instances[-1], folder / "workspace", policy)

    yield start
    for instance in instances:
        instance.purge()


@pytest.fixture(scope="module")
def served(serve):
    return serve()
