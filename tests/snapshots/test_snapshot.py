"""The snapshot holds the permitted files, whatever the owner does and whichever events arrive."""

import errno
import os
import shutil
from contextlib import closing

import pytest

from hitch.common.errors import HitchError
from hitch.policy.load import builtin_policy
from hitch.snapshots import disk
from hitch.snapshots import snapshot as snapshots
from hitch.snapshots.snapshot import Snapshot
from hitch.workspace import scanning, watching
from hitch.workspace.root import Root
from hitch.workspace.watching import FolderWatcher
from support import trees
from support.local import Tools
from support.trees import SECRET, repository, write

REGISTRY = "save-exact=true\n"
TOKEN = f"//registry.example/:_authToken={SECRET}\n"


@pytest.fixture
def snapshot(tools, tmp_path):
    with closing(Snapshot(tools.workspace, tools.workspace.top(), tmp_path / "files")) as snapshot:
        yield snapshot


def held(snapshot, poll=True):
    snapshot.update(poll)
    found = trees.snapshot(snapshot.folder).items()
    return {path: content.decode() for path, (_, content) in found if content is not None}


def lose_events(snapshot, keep=()):
    events = {event for event in snapshot._watcher.read() if event.path in keep}
    read = snapshot._watcher.read

    def read_once():
        snapshot._watcher.read = read
        return events

    snapshot._watcher.read = read_once


def around_next_copy(monkeypatch, before, after=lambda: None):
    """Acts between the scan and the copy, and between the copy and the check."""
    copy_files = Snapshot._copy_files

    def copy_once(snapshot, scan, paths):
        monkeypatch.setattr(Snapshot, "_copy_files", copy_files)
        before()
        copy_files(snapshot, scan, paths)
        after()

    monkeypatch.setattr(Snapshot, "_copy_files", copy_once)


def swap(root, one, other):
    for old, new in ((one, "spare"), (other, one), ("spare", other)):
        (root / old).rename(root / new)


def test_with_events_an_unchanged_project_is_not_read(snapshot, root, settled, monkeypatch):
    write(root, {"a/b/c": "c", "d": "d"})
    settled()
    snapshot.update()
    for module, name in ((snapshots, "read_stamp"), (snapshots, "_copy_file"), (os, "scandir")):
        monkeypatch.setattr(module, name, None)
    snapshot.update()
    monkeypatch.undo()


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("rules", [".c2cignore", "a/.c2cignore"])
def test_a_rule_and_a_secret_that_come_after_the_scan(snapshot, root, monkeypatch, settled, rules):
    write(root, {"a/notes": "plain", "a/other": "other"})
    settled()
    around_next_copy(monkeypatch, lambda: write(root, {rules: "notes", "a/notes": SECRET}))
    assert held(snapshot).keys() - {rules} == {"a/other"}


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("swaps_back", [False, True])
def test_a_folder_swapped_in_for_the_copy(snapshot, root, monkeypatch, settled, swaps_back):
    write(root, {"a/notes": "old", "b/notes": SECRET, "b/.c2cignore": "notes"})
    settled()
    snapshot.update()
    write(root, {"a/notes": "plain"})
    back = (lambda: swap(root, "a", "b")) if swaps_back else lambda: None
    around_next_copy(monkeypatch, lambda: swap(root, "a", "b"), back)
    found = held(snapshot)
    assert SECRET not in found.values()
    assert found["a/notes" if swaps_back else "b/notes"] == "plain"


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("name", ["a", "a/notes"])
def test_a_symlink_swapped_in_for_the_copy(snapshot, root, tmp_path, monkeypatch, name):
    outside = write(tmp_path / "outside", {"a/notes": SECRET})
    write(root, {"a/notes": "plain"})

    def replace():
        (root / name).rename(tmp_path / "old")
        (root / name).symlink_to(outside / name)

    around_next_copy(monkeypatch, replace)
    snapshot.update()
    snapshot.update()
    assert trees.snapshot(snapshot.folder) == trees.snapshot(root)


def test_a_file_that_is_replaced_at_every_copy_stays(snapshot, root, tmp_path, monkeypatch):
    write(root, {"a": "text"})
    copy_file = snapshots._copy_file

    def copy_and_replace(*arguments):
        copied = copy_file(*arguments)
        (write(tmp_path, {"new": "text"}) / "new").rename(root / "a")
        return copied

    monkeypatch.setattr(snapshots, "_copy_file", copy_and_replace)
    assert held(snapshot) == {"a": "text"}


class TestAFileThatIsAllowedAsCommitted:
    @pytest.fixture
    def tools(self, tmp_path, root):
        policy = builtin_policy()
        paths = policy.paths.model_copy(update={"allow_committed_in": {str(root): (".npmrc",)}})
        repository(root, {".npmrc": REGISTRY})
        return Tools(tmp_path / "state", root, policy=policy.model_copy(update={"paths": paths}))

    @pytest.mark.usefixtures("either_way")
    def test_a_secret_that_is_there_only_for_the_copy(self, snapshot, root, monkeypatch):
        def put(text):
            return lambda: write(root, {".npmrc": text})

        around_next_copy(monkeypatch, put(TOKEN), put(REGISTRY))
        assert held(snapshot) == {".npmrc": REGISTRY}

    def test_a_secret_written_through_another_name(self, snapshot, root, tmp_path, settled):
        os.link(root / ".npmrc", tmp_path / "npmrc")
        settled()
        assert held(snapshot) == {".npmrc": REGISTRY}
        write(tmp_path, {"npmrc": TOKEN})
        assert held(snapshot) == {}
        assert snapshot.hidden_count == 0


@pytest.mark.parametrize("had_rules", [False, True])
def test_a_rule_whose_event_is_lost_hides_a_new_secret(snapshot, root, settled, had_rules):
    write(root, {"a/b/notes": "plain"} | ({"a/.c2cignore": "other"} if had_rules else {}))
    settled()
    snapshot.update()
    write(root, {"a/.c2cignore": "notes", "a/b/notes": SECRET})
    lose_events(snapshot, keep={"a/b/notes"})
    assert "a/b/notes" not in held(snapshot)


def test_a_rule_written_through_another_name_counts_at_once(snapshot, root, tmp_path, settled):
    write(root, {"a/notes": "plain", "a/.c2cignore": "other"})
    settled()
    snapshot.update()
    os.link(root / "a/.c2cignore", tmp_path / "rules")
    write(tmp_path, {"rules": "notes"})
    assert "a/notes" not in held(snapshot)


def test_a_write_through_a_new_hard_link_reaches_the_old_name(snapshot, root, settled):
    write(root, {"a/old": "one", "b/other": ""})
    settled()
    snapshot.update()
    os.link(root / "a/old", root / "b/new")
    write(root, {"b/new": "two"})
    assert held(snapshot) == {"a/old": "two", "b/new": "two", "b/other": ""}


def test_a_poll_finds_what_lost_events_missed(snapshot, root, settled):
    write(root, {"a/edited": "one", "a/gone": ""})
    settled()
    before = held(snapshot)
    (write(root, {"a/edited": "two", "b/new": ""}) / "a/gone").unlink()
    lose_events(snapshot)
    assert held(snapshot) == before
    snapshot.poll(list(snapshot.files))
    assert held(snapshot) == {"a/edited": "two", "b/new": ""}


def test_folders_beyond_the_allowance_of_watches_are_polled(snapshot, root, monkeypatch, settled):
    in_use = sum(len(each._paths) for each in watching._watchers)
    monkeypatch.setattr(watching, "max_watches", lambda: in_use + 3)
    names = [f"{number}/file" for number in range(6)]
    write(root, dict.fromkeys(names, "one"))
    settled()
    snapshot.update()
    assert len(snapshot._watcher._paths) == 3
    write(root, files := dict.fromkeys([*names, *(f"{name}2" for name in names)], "two"))
    assert held(snapshot) == files


def test_it_works_when_the_kernel_gives_no_watcher(snapshot, root):
    snapshot._watcher.close()
    for text in ("one", "two"):
        write(root, {"a/b": text})
        assert held(snapshot) == {"a/b": text}


def test_a_queue_that_overflows_is_reported(root, monkeypatch):
    monkeypatch.setattr(watching, "_MAX_READS", 1)
    with closing(FolderWatcher()) as watcher, closing(Root(str(root))) as folder:
        assert watcher.watch(folder.descriptor, "")
        write(root, {"a": ""})
        assert watcher.read() is None


@pytest.mark.parametrize(
    ("edit", "counts"),
    [
        (lambda root: write(root, {".c2cignore": "notes"}), True),
        (lambda root: write(root, {".c2cignore": "a/"}), True),
        (lambda root: write(root, {"a/.c2cignore": "notes"}), True),
        (lambda root: write(root, {".c2cignore": "new", "a/new": SECRET}), False),
        (lambda root: write(root, {"a/.env": SECRET}), False),
        (lambda root: (root / "a/notes").unlink(), False),
    ],
)
def test_only_hiding_what_it_held_is_counted(snapshot, root, edit, counts):
    write(root, {"a/notes": "plain"})
    snapshot.update()
    edit(root)
    snapshot.update()
    assert bool(snapshot.hidden_count) is counts


def test_a_folder_removed_during_the_scan_is_not_counted_as_hidden(snapshot, root, monkeypatch):
    write(root, {"a/notes": "plain", "a/.c2cignore": "other"})
    snapshot.update()
    (root / "a/.c2cignore").unlink()
    list_folder = scanning.list_folder

    def remove_and_list(project, path, *rest):
        if path == "a":
            shutil.rmtree(root / "a")
        return list_folder(project, path, *rest)

    monkeypatch.setattr(scanning, "list_folder", remove_and_list)
    assert (held(snapshot), snapshot.hidden_count) == ({}, 0)


def test_it_catches_up_after_an_invalid_rule_file(snapshot, root):
    write(root, {"a/notes": "plain", "b": "one"})
    snapshot.update()
    write(root, {"a/.c2cignore": b"\xff", "b": "two"})
    with pytest.raises(HitchError):
        snapshot.update()
    write(root, {"a/.c2cignore": "notes"})
    assert held(snapshot) == {"a/.c2cignore": "notes", "b": "two"}


def test_it_catches_up_after_a_full_disk(snapshot, root, tmp_path, monkeypatch):
    write(root, {"a/b/c": "c"})
    snapshot.update()
    (root / "a").rename(tmp_path / "away")
    write(root, {"a.new/d": "d"})
    with monkeypatch.context() as patch:
        patch.setattr(disk, "RESERVE_BYTES", 2**60)
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            snapshot.update()
    (tmp_path / "away").rename(root / "a")
    assert held(snapshot) == {"a/b/c": "c", "a.new/d": "d"}
