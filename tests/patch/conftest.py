import pytest

from support.trees import snapshot


@pytest.fixture
def refused(tools, root):
    """Makes a call that must fail with `code` and leave the workspace as it was."""

    def call(code, **arguments):
        before = snapshot(root)
        error = tools.error("apply_patch", **arguments)
        assert error["error"] == code, error
        assert snapshot(root) == before
        return error

    return call
