import os
import signal
import socket
from contextlib import suppress

import pytest
from docker.errors import DockerException
from playwright.sync_api import sync_playwright
from testcontainers.core.docker_client import DockerClient

from hitch_cli import ports
from support.appliance import CHROMIUM, Hitch
from support.slow import SLOW

# Started in the background, pytest would ignore Ctrl+C, and so would every program that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW.search(item.nodeid):
            item.add_marker("slow")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: listed in support/slow.py")
    # Left free, the usual port would be taken by one test's instance while another's is stopped.
    with suppress(OSError):
        config.add_cleanup(socket.create_server(("127.0.0.1", ports.USUAL)).close)


@pytest.fixture(scope="session")
def engine():
    try:
        client = DockerClient().client
        client.ping()
    except (DockerException, OSError) as error:
        pytest.skip(f"No Docker engine: {error}")
    return client


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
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
