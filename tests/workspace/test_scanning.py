"""The scan, which decides what a command may see."""

import os
from contextlib import closing

import pytest

from hitch.common.errors import HitchError
from hitch.workspace import folder_listing, paths, scanning, watching
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scanner
from hitch.workspace.watching import FolderWatcher
from support.trees import SECRET, git, snapshot, write


@pytest.fixture(params=["recently changed", "settled", "watched"])
def scan(request, monkeypatch, tools):
    """A settled folder's listing is remembered."""
    if request.param == "settled":
        monkeypatch.setattr(watching, "SETTLED_NS", -(10**12))
    with closing(FolderWatcher()) as watcher:
        scanner = Scanner(watcher if request.param == "watched" else None)
        yield lambda project=".": scanner.scan(tools.workspace.resolve(project))


def is_permitted(workspace, path):
    try:
        workspace.top().descend(path)
    except HitchError:
        return False
    return True


@pytest.mark.parametrize("project", ["", "app/"])
def test_it_agrees_with_the_checked_paths(root, tools, scan, project):
    names = ".env .env.example A.PEM .ssh/x cookies/x b/Cookies .git/HEAD .docker/config.json"
    names += " .docker/x dump.sql keep.sql private/x b/private/x b/own b/c/own twin/HEAD"
    write(root / "app", dict.fromkeys(names.split(), SECRET))
    write(root, {".c2cignore": "*.sql\n!keep.sql\n/app/private", "app/b/.c2cignore": "/own"})
    git(root, "init", "-q", "--bare", "--template=", "app/backup")
    (root / "app/.aws").symlink_to("b")
    (root / "app/link").symlink_to(".env")
    everything = snapshot(root / project)
    permitted = {path for path in everything if is_permitted(tools.workspace, project + path)}
    assert set(scan(project).below("")) == permitted
    assert 10 < len(permitted) < len(everything) - 10


def test_it_sees_a_secret_made_after_an_earlier_scan(root, scan):
    write(root, {"a/b/c.py": ""})
    os.utime(root / "a/b", (0, 0))
    assert scan().denied == scan().denied == set()
    write(root, {"a/b/.env": SECRET})
    assert scan().denied == {"a/b/.env"}


def test_it_lists_again_only_what_has_changed(root, tools, monkeypatch):
    monkeypatch.setattr(watching, "SETTLED_NS", -(10**12))
    write(root, {"a/b/c.py": "", "d/e.py": ""})
    os.utime(root / "a/b", (0, 0))
    scanner, listed, scandir = Scanner(), [], os.scandir
    first = scanner.scan(tools.workspace.top())
    monkeypatch.setattr(os, "scandir", lambda at: listed.append(os.fstat(at)) or scandir(at))
    second = scanner.scan(tools.workspace.top())
    assert (second.folders, listed) == (first.folders, [])
    write(root, {"a/b/.env": SECRET})
    assert scanner.scan(tools.workspace.top()).denied == {"a/b/.env"}
    assert [each.st_ino for each in listed] == [(root / "a/b").stat().st_ino]
    assert first.denied == second.denied == set()


def test_it_does_not_trust_the_times_of_a_folder_just_changed(root, tools, monkeypatch):
    monkeypatch.setattr(watching, "SETTLED_NS", 10**12)
    monkeypatch.setattr(folder_listing, "stamp_of", lambda status: (1, 0, now, now))
    monkeypatch.setattr(scanning, "read_stamp", lambda folder, path: (1, 0, now, now))
    write(root, {"a/c.py": ""})
    scanner, now = Scanner(), root.stat().st_ctime_ns
    assert scanner.scan(tools.workspace.top()).denied == set()
    write(root, {"a/.env": SECRET})
    assert scanner.scan(tools.workspace.top()).denied == {"a/.env"}


def test_it_sees_a_hidden_folder_become_an_ordinary_one(root, scan):
    write(root, {"a/HEAD": "", "a/commondir": ""})
    os.utime(root / "a", (0, 0))
    assert scan().denied == scan().denied == {"a"}
    (root / "a/commondir").unlink()
    assert scan().denied == set()


@pytest.mark.parametrize("file", [".c2cignore", "a/.c2cignore", "a/b/.c2cignore"])
def test_it_sees_an_ignore_file_edited_in_place(root, scan, file):
    write(root, {"a/b/one": "", "a/b/two": "", file: "one"})
    assert scan().denied == {"a/b/one"}
    write(root, {file: "two"})
    assert scan().denied == {"a/b/two"}


def test_it_agrees_where_the_file_system_ignores_case(root, tools, scan, monkeypatch):
    def blind(function):
        def call(folder, name):
            stored = {entry.lower(): entry for entry in os.listdir(folder)}
            return function(folder, stored.get(name.lower(), name))

        return call

    monkeypatch.setattr(paths, "stat_entry", blind(paths.stat_entry))
    monkeypatch.setattr(paths, "open_regular", blind(paths.open_regular))
    write(root, {"a/.C2Cignore": "own", "a/own": SECRET, "b/head": "", "b/commondir": ""})
    assert not any(is_permitted(tools.workspace, path) for path in ("a/own", "b"))
    assert scan().denied == {"a/own", "b"}


def test_special_files_and_installed_folders_are_hidden(root, scan):
    write(root, dict.fromkeys([".venv/x", "env/x", "r/Cargo.toml", "r/target/x", "target/x"], ""))
    os.mkfifo(root / "pipe")
    found = scan()
    assert (found.denied, found.hidden - found.denied) == ({"pipe"}, {".venv", "r/target"})
    assert [found.kind(p) for p in (".venv", ".venv/x", "env/x")] == [
        *[FileKind.MISSING] * 2,
        "file",
    ]


@pytest.mark.parametrize(
    ("name", "depth"), [("d", paths.MAX_DEPTH + 1), ("d" * 250, 18)], ids=["deep", "long"]
)
def test_a_folder_too_deep_to_look_into_is_hidden(root, scan, name, depth):
    folder = os.open(root, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir(name, dir_fd=folder)
        folder, above = os.open(name, os.O_RDONLY, dir_fd=folder), folder
        os.close(above)
    os.close(folder)
    found = scan()
    assert len(found.denied) == 1
    assert found.kind(name) is FileKind.DIR


def test_a_broken_narrowing_file_stops_it(root, scan):
    write(root, {"a/.c2cignore": b"\xff"})
    with pytest.raises(HitchError, match="UTF-8"):
        scan()


def test_too_many_folders_stop_it(root, scan, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_FOLDERS", 2)
    write(root, {"a/b/c": ""})
    assert scan("a").kind("b/c") is FileKind.FILE
    with pytest.raises(HitchError, match="more than 2 folders"):
        scan()
