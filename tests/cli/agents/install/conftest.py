import pytest


@pytest.fixture(autouse=True)
def _empty_home(home):
    """No test here may touch the real agents' configuration."""
