"""All or nothing: a real process dies at each system call that alters anything, in turn."""

import errno
import itertools
import os
import shutil
from functools import partial

import pytest

from hitch.common.errors import Code, HitchError
from hitch.workspace.changeset import FolderContent, LinkContent
from support import crashes
from support.trees import snapshot, write

NEW = b"new"
WANTED = {
    "kept/edited": NEW,
    "kept/deleted": None,
    "made/deep": LinkContent("../kept"),
    "was-file": FolderContent(),
    "was-file/inner": NEW,
    "was-folder/inner": None,
    "was-folder": NEW,
}


class Scene:
    def __init__(self, folder):
        self.root, self.state = folder / "root", folder / "state"
        self.root.mkdir()
        self.apply = partial(crashes.prepare_apply, self.state, self.root, WANTED)
        self.recover = partial(crashes.prepare_recovery, self.state, self.root)
        self.replaced = {}
        self.reset()
        self.before = snapshot(self.root)

    def reset(self):
        for entry in self.root.iterdir():
            (shutil.rmtree if entry.is_dir() else os.unlink)(entry)
        shutil.rmtree(self.state, ignore_errors=True)
        self.state.mkdir()
        names = ["kept/edited", "kept/deleted", "was-file", "was-folder/inner"]
        write(self.root, {name: name for name in names})
        (self.root / "kept/edited").chmod(0o640)
        (self.root / "was-folder").chmod(0o770)

    def dies(self, prepare, at=0, when=None):
        return crashes.dies(prepare, at, when, self.replaced)

    def die_with_everything_written(self):
        assert self.dies(self.apply, when=(self.root / "was-file/inner").exists)

    def restart(self):
        assert not self.dies(self.recover, at=-1)
        return snapshot(self.root)


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def test_a_crash_at_any_point_leaves_all_or_nothing(scene):
    crashed, recovered = [], []
    while scene.dies(scene.apply, at=len(crashed)):
        crashed.append(snapshot(scene.root))
        recovered.append(scene.restart())
        scene.reset()
    after = snapshot(scene.root)
    assert after["was-file/inner"] == (0o100755, b"new")
    assert sum(tree not in (scene.before, after) for tree in crashed) > 10
    landed = recovered.index(after)
    assert recovered == [scene.before] * landed + [after] * (len(recovered) - landed)


def test_a_second_crash_at_any_point_of_the_recovery(scene):
    for at in itertools.count():
        scene.die_with_everything_written()
        died = scene.dies(scene.recover, at)
        assert scene.restart() == scene.before, at
        if not died:
            break
    assert at > 10


def test_recovery_keeps_what_the_owner_has_written_since(scene):
    scene.die_with_everything_written()
    write(scene.root, {"kept/edited": "mine", "made/mine": "mine"})
    tree = scene.restart()
    assert tree["kept/edited"][1] == tree["made/mine"][1] == b"mine"
    assert set(tree) == {*scene.before, "made", "made/mine"}


def test_recovery_does_without_a_folder_that_the_owner_has_removed_since(scene):
    scene.die_with_everything_written()
    shutil.rmtree(scene.root / "kept")
    assert scene.restart() == {p: e for p, e in scene.before.items() if not p.startswith("kept")}


def test_the_next_write_recovers_first_and_clears_the_journals_litter(scene):
    assert scene.dies(scene.apply, at=5)
    scene.die_with_everything_written()
    record = crashes.prepare_apply(scene.state, scene.root, {"next": NEW})()
    assert snapshot(scene.root) == scene.before | {"next": (0o100755, b"new")}
    assert os.listdir(scene.state / "changes") == [record.id]


@pytest.mark.parametrize("name", ["mkdir", "rename", "symlink", "fchmod", "unlink", "rmdir"])
def test_a_failing_call_changes_nothing(scene, monkeypatch, name):
    apply, real, failures = scene.apply(), getattr(os, name), []

    def failing(*arguments, **options):
        if next(calls) == len(failures):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments, **options)

    monkeypatch.setattr(os, name, failing)
    while True:
        calls = itertools.count()
        try:
            apply()
            break
        except HitchError as error:
            failures.append(error.code)
        assert snapshot(scene.root) == scene.before
    assert set(failures) == {Code.WRITE_FAILED}


@pytest.fixture
def in_place(scene, monkeypatch):
    """Makes the gate overwrite `kept/edited`, whose attribute it cannot give to a new file."""
    reset = scene.reset

    def reset_with_attribute():
        reset()
        os.setxattr(scene.root / "kept/edited", "user.tag", b"red")

    monkeypatch.setattr(scene, "reset", reset_with_attribute)
    scene.replaced = {"setxattr": crashes.refuse}
    scene.reset()
    return scene.root / "kept/edited"


def test_an_overwrite_that_is_cut_off_is_rolled_back_through_any_second_crash(scene, in_place):
    for at in itertools.count():
        assert scene.dies(scene.apply, when=partial(crashes.holds, in_place, b""))
        died = scene.dies(scene.recover, at)
        assert scene.restart() == scene.before, at
        assert os.getxattr(in_place, "user.tag") == b"red"
        if not died:
            break


def test_the_owners_edit_to_a_half_written_file_stays(scene, in_place):
    assert scene.dies(scene.apply, when=partial(crashes.holds, in_place, b""))
    in_place.write_text("mine")
    assert scene.restart()["kept/edited"][1] == b"mine"
