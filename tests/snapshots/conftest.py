import time

import pytest

from hitch.workspace import watching
from support.plain_sandbox import plain_sandbox_tools


@pytest.fixture
def tools(tmp_path, root):
    with plain_sandbox_tools(tmp_path / "bridge", root) as tools:
        yield tools


@pytest.fixture(params=["events", "polling"])
def either_way(request, monkeypatch):
    """Runs a test with events, and again with no allowance of watches."""
    if request.param == "polling":
        monkeypatch.setattr(watching, "max_watches", lambda: 0)


@pytest.fixture
def settled(monkeypatch):
    """Returns a function that waits until the stamps of what was written so far are trusted."""
    monkeypatch.setattr(watching, "SETTLED_NS", 20_000_000)
    return lambda: time.sleep(0.04)
