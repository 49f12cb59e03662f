import os
import signal
import socket
from contextlib import suppress

import pytest
from docker.errors import DockerException
from playwright.sync_api import sync_playwright
from testcontainers.core.docker_client import DockerClient

from hitch_cli.deploy import host
from support import cluster
from support.appliance import CHROMIUM, Hitch
from support.local import Tools

# Started in the background, pytest would ignore Ctrl+C, and so would every program that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


# A test gets a marker from the fixtures that it uses, directly or through others.
MARKERS = {"engine": "engine", "chromium_path": "browser", "end_to_end": "e2e"}


@pytest.hookimpl(tryfirst=True)
def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="Also run the tests marked `extended`.")


def pytest_ignore_collect(collection_path):
    """`scripts/cluster` runs the tests that need its cluster. A pod's port cannot be forwarded."""
    on_cluster = cluster.VARIABLE in os.environ
    ignored = "conformance/test_forward.py" if on_cluster else "e2e/kubernetes"
    return collection_path.match(ignored) or None


def pytest_generate_tests(metafunc):
    # Only with --all: a parameter of the session makes pytest regroup the tests of every file.
    if "markup" in metafunc.fixturenames and metafunc.config.getoption("--all"):
        older = pytest.param("older", marks=pytest.mark.extended)
        metafunc.parametrize("markup", ["current", older], indirect=True, scope="session")


def pytest_collection_modifyitems(config, items):
    for item in items:
        for fixture in MARKERS.keys() & set(item.fixturenames):
            item.add_marker(MARKERS[fixture])
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("extended")])
        items[:] = [item for item in items if not item.get_closest_marker("extended")]
    # The slow files start first, and the quick ones fill the gaps at the end.
    items.sort(key=lambda item: "end_to_end" not in item.fixturenames)


def pytest_configure(config):
    config.addinivalue_line("markers", "engine: needs a container engine and hitch's images")
    config.addinivalue_line("markers", "browser: drives a Chromium on this machine")
    config.addinivalue_line("markers", "e2e: drives hitch through its commands, as a user does")
    config.addinivalue_line("markers", "extended: too slow for CI, and run only with --all")
    # Left free, the usual port would be taken by one test's instance while another's is stopped.
    with suppress(OSError):
        config.add_cleanup(socket.create_server(("127.0.0.1", host.DEFAULT_PORT)).close)


@pytest.fixture(scope="session")
def markup(request):
    """The markup that the stand-in for ChatGPT serves."""
    return getattr(request, "param", "current")


@pytest.fixture
def root(tmp_path):
    """An empty workspace. Its name is awkward on purpose."""
    folder = tmp_path / "My Prüf, v1:x"
    folder.mkdir()
    return folder


@pytest.fixture
def tools(tmp_path, root):
    return Tools(tmp_path / "state", root)


@pytest.fixture(scope="session")
def engine():
    try:
        client = DockerClient().client
        client.ping()
    except (DockerException, OSError) as error:
        pytest.skip(f"No Docker engine: {error}")
    return client


@pytest.fixture(scope="session")
def chromium_path():
    return CHROMIUM


@pytest.fixture(scope="module")
def chromium(chromium_path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path)
        yield browser
        browser.close()


@pytest.fixture
def hitch(tmp_path, engine):
    """A new instance that is not up yet."""
    instance = Hitch(tmp_path / "hitch", engine)
    yield instance
    instance.purge()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report
