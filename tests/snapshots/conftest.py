import pytest

from support.plain_sandbox import plain_sandbox_tools


@pytest.fixture
def tools(tmp_path, root):
    with plain_sandbox_tools(tmp_path / "bridge", root) as tools:
        yield tools
