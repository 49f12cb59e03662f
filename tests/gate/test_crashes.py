"""All or nothing: a real process dies at each system call that alters anything, in turn."""

import errno
import itertools
import os
import shutil
import signal
import sys
import traceback

import pytest

from hitch.common.errors import Code, HitchError
from hitch.gate.apply import Gate
from hitch.gate.journal import Journal
from hitch.git.hidden_files import open_workspace
from hitch.policy.load import builtin_policy
from hitch.policy.settings import Host, Registration
from hitch.workspace.changeset import Change, FileContent, FolderContent, LinkContent
from support.trees import snapshot, write

ALTERING = {"mkdir", "rmdir", "rename", "unlink", "symlink", "fchmod", "write", "flush", "execute"}
NEW = FileContent.holding(b"new", 0o755)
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
        self.workspace = open_workspace(Registration(root=str(self.root)), builtin_policy(), Host())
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

    def apply(self, gate):
        top = self.workspace.top()
        gate.apply(self.workspace, [Change(top.descend(p), c) for p, c in WANTED.items()], "test")

    def recover(self, gate):
        gate.recover(self.workspace)

    def dies(self, action, at=0, when=lambda: True):
        """Whether a child doing `action` got as far as call number `at`, and was killed there."""
        calls = itertools.count()

        def watch(_frame, event, function):
            if event == "c_call" and function.__name__ in ALTERING and when() and next(calls) == at:
                os.kill(os.getpid(), signal.SIGKILL)

        if not (child := os.fork()):
            try:
                gate = Gate(Journal(self.state))
                sys.setprofile(watch)
                action(gate)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0

    def die_with_everything_written(self):
        assert self.dies(self.apply, when=(self.root / "was-file/inner").exists)

    def restart(self):
        assert not self.dies(self.recover, at=-1)
        return snapshot(self.root)


@pytest.fixture
def scene(tmp_path, monkeypatch):
    # It guards against a power cut, and changes nothing for a process that is killed.
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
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
    change = Change(scene.workspace.resolve("next"), NEW)
    record = Gate(Journal(scene.state)).apply(scene.workspace, [change], "test")
    assert snapshot(scene.root) == scene.before | {"next": (0o100755, b"new")}
    assert os.listdir(scene.state / "changes") == [record.id]


@pytest.mark.parametrize("name", ["mkdir", "rename", "symlink", "fchmod", "unlink", "rmdir"])
def test_a_failing_call_changes_nothing(scene, monkeypatch, name):
    gate, real, failures = Gate(Journal(scene.state)), getattr(os, name), []

    def failing(*arguments, **options):
        if next(calls) == len(failures):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments, **options)

    monkeypatch.setattr(os, name, failing)
    while True:
        calls = itertools.count()
        try:
            scene.apply(gate)
            break
        except HitchError as error:
            failures.append(error.code)
        assert snapshot(scene.root) == scene.before
    assert set(failures) == {Code.WRITE_FAILED}


@pytest.fixture
def in_place(scene, monkeypatch):
    """Makes the gate overwrite `kept/edited`, whose attribute it cannot give to a new file."""
    reset, setxattr = scene.reset, os.setxattr

    def reset_with_attribute():
        reset()
        setxattr(scene.root / "kept/edited", "user.tag", b"red")

    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(scene, "reset", reset_with_attribute)
    monkeypatch.setattr(os, "setxattr", refuse)
    scene.reset()
    return scene.root / "kept/edited"


def test_an_overwrite_that_is_cut_off_is_rolled_back_through_any_second_crash(scene, in_place):
    for at in itertools.count():
        assert scene.dies(scene.apply, when=lambda: not in_place.stat().st_size)
        died = scene.dies(scene.recover, at)
        assert scene.restart() == scene.before, at
        assert os.getxattr(in_place, "user.tag") == b"red"
        if not died:
            break


def test_the_owners_edit_to_a_half_written_file_stays(scene, in_place):
    assert scene.dies(scene.apply, when=lambda: not in_place.stat().st_size)
    in_place.write_text("mine")
    assert scene.restart()["kept/edited"][1] == b"mine"
