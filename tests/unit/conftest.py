import pytest

from support.local import Tools


@pytest.fixture
def root(tmp_path):
    """An empty workspace. Its name is awkward on purpose."""
    folder = tmp_path / "My Prüf, v1:x"
    folder.mkdir()
    return folder


@pytest.fixture
def tools(tmp_path, root):
    return Tools(tmp_path / "state", root)
