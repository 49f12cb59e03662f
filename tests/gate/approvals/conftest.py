import pytest

from support.approving import ClientAndOwner


@pytest.fixture
def parties(tmp_path, root):
    return ClientAndOwner(tmp_path / "state", root)
