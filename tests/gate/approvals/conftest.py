import pytest

from support.approving import Desk


@pytest.fixture
def desk(tmp_path, root):
    return Desk(tmp_path / "state", root)
