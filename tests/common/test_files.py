import os

import pytest

from hitch.common.files import write_atomically


@pytest.mark.parametrize(("keep_access", "mode"), [(False, 0o600), (True, 0o644)])
def test_a_file_is_private_unless_it_keeps_its_access(tmp_path, keep_access, mode):
    write_atomically(file := tmp_path / "a", "old", keep_access=keep_access)
    assert file.stat().st_mode & 0o777 == 0o600
    file.chmod(0o644)
    write_atomically(file, b"new", keep_access=keep_access)
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", mode)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fail(_):
        raise OSError("no space")

    write_atomically(file := tmp_path / "a", "old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="no space"):
        write_atomically(file, "new")
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "old")
