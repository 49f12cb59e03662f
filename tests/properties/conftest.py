import shutil

import pytest


@pytest.fixture
def emptied(root):
    """A test's examples share its workspace, so each begins by calling this."""

    def empty():
        for entry in root.iterdir():
            shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
        return root

    return empty
