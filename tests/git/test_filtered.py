"""The filtered repository: its index, settings and cache. test_filtered_history.py has the rest."""

import os
import shutil
import subprocess

import pytest

from hitch.git.filtered import build, history, segments
from hitch.policy.settings import Host
from support.filtered import STATUS, Copies, assert_alike, commit, everything
from support.trees import SECRET, git, repository, snapshot, write

HAS_REFTABLE = git("/", "version").split()[2] >= "2.45"


@pytest.fixture
def copies(tmp_path, root):
    with Copies(tmp_path, root) as copies:
        yield copies


def pack_inodes(copies):
    """The largest pack's comes first."""
    packs = [file.stat() for file in copies.cache.layer.glob(".git/objects/pack/*.pack")]
    return [status.st_ino for status in sorted(packs, key=lambda status: -status.st_size)]


def test_status_and_diff_read_as_on_the_host(copies, root):
    names = [
        "a",
        "a.b",
        "a-b/c",
        "b/c/d",
        "b.c",
        "gone",
        "old",
        "设计.md",
        'q"\n\t.txt',
        "-rf",
        "s",
        "u",
    ]
    repository(root, {name: f"{name}\n" for name in names} | {"empty": "", "caf\udce9": "x"})
    (root / "link").symlink_to("a")
    (root / "a.b").chmod(0o755)
    commit(root, {})
    git(write(root, {"a": "staged\n", "added": "1\n"}), "add", "a", "added")
    git(write(root, {"a": "unstaged\n", "new": "2\n", "meant": "3\n"}), "add", "-N", "meant")
    git(root, "mv", "old", "moved")
    git(root, "update-index", "--skip-worktree", "s")
    git(root, "update-index", "--assume-unchanged", "u")
    write(root, {"s": "local\n", "u": "local\n"})
    (root / "gone").unlink()
    before = snapshot(root)
    copy = copies()
    assert snapshot(root) == before
    assert_alike(copy, root, ("rev-parse", "HEAD^{tree}"), ("log", "--format=%cI"))


def test_an_unchanged_file_need_not_be_read_but_a_quick_edit_is_seen(copies, root):
    write(root, {"old": "1\n", "quick": "2\n"})
    os.utime(root / "old", (1000, 1000))
    repository(root, {})
    times = (root / "quick").stat()
    write(root, {"quick": "3\n"})
    for file in ("quick", ".git/index"):
        os.utime(root / file, ns=(times.st_atime_ns, times.st_mtime_ns))
    copy = copies()
    assert (copy / ".git/index").stat().st_mtime_ns == times.st_mtime_ns
    assert git(copy, "diff-files", "--name-only") == "quick\n"


def test_a_conflict_shows(copies, root):
    git(repository(root, {"a": "1\n"}), "branch", "other")
    commit(root, {"a": "2\n"})
    git(root, "switch", "other")
    commit(root, {"a": "3\n"})
    with pytest.raises(subprocess.CalledProcessError):
        git(root, "merge", "main")
    copy = copies()
    assert "UU a" in git(copy, *STATUS)
    assert git(copy, "ls-files", "-s") == git(root, "ls-files", "-s")


def test_installed_folders_are_neither_deleted_nor_new(tmp_path, root):
    repository(root, {"a": "", "node_modules/x/i.js": "1"})
    write(root, {".git/info/exclude": "*.own\n!kept.mine\n"})
    copy = Copies(tmp_path, root, Host(git_excludes="*.mine"))()
    write(copy, dict.fromkeys([".hitch-env/x", "b/.venv/x", "x.own", "x.mine", "kept.mine"], ""))
    assert git(copy, *STATUS) == "## main\n?? kept.mine\n"


@pytest.mark.parametrize(
    "change",
    [
        "switch -c other",
        "switch --detach",
        "switch --orphan unborn",
        "reset --soft HEAD~",
        "rm --cached a",
        "config core.filemode false",
        "update-index --split-index",
        "sparse-checkout set --sparse-index x",
    ],
)
def test_it_follows_the_repository(copies, root, change):
    commit(repository(root, {"a": "1\n", "far/b": "2\n"}), {"c": "3\n"})
    (root / "c").chmod(0o755 if "filemode" in change else 0o644)
    copies()
    git(root, *change.split())
    assert_alike(copies(), root)


def test_before_the_first_commit(copies, root):
    assert not (copies() / ".git").exists()
    git(root, "init", "-b", "main")
    assert_alike(copies(), root)
    git(write(root, {"a": "1\n"}), "add", "a")
    assert_alike(copies(), root)


@pytest.mark.parametrize(
    "option", ["--object-format=sha256", *["--ref-format=reftable"] * HAS_REFTABLE]
)
def test_other_formats_and_a_linked_worktree(tmp_path, root, option):
    git(root, "init", "-b", "main", option)
    git(repository(root, {"d/a": "1\n"}), "worktree", "add", linked := tmp_path / "linked")
    copies = Copies(tmp_path, linked)
    copies()
    commit(linked, {"b": "2\n"})
    git(linked, "tag", "-am", "One", "v1")
    assert_alike(copies(), linked, ("describe",), ("branch", "--show-current"))


def test_a_subfolder_is_the_top_and_has_the_patterns_from_above(tmp_path, root):
    ignore = "*.log\n/x/app/out/\n/top\n**/app/deep\nx/*/star\n/sibling/z\n!keep.log\n"
    files = {".gitignore": ignore, "x/.gitignore": "app/near\n", "x/app/a": "1\n"}
    repository(root, files | {".gitattributes": "x/app/*.t text\n", "sibling/s": SECRET})
    new = ["b.log", "keep.log", "out/o", "top", "deep", "star", "near", "sub/near"]
    write(root / "x/app", dict.fromkeys(new, "") | {"a": "2\n"})
    copy = Copies(tmp_path, root / "x/app")()
    assert git(copy, *STATUS) == git(root, *STATUS).replace("x/app/", "")
    assert git(copy, "check-attr", "text", "a.t") == "a.t: text: set\n"
    assert b"sibling" not in everything(copy)
    assert SECRET.encode() not in everything(copy)


@pytest.mark.parametrize("damage", ["index", "HEAD", "config", "commit", "bytes", "files"])
def test_a_damaged_or_oversized_repository_gets_none(copies, root, damage, monkeypatch, caplog):
    repository(root, {"a": "12345"})
    if damage == "commit":
        name = git(root, "rev-parse", "HEAD").strip()
        (root / ".git/objects" / name[:2] / name[2:]).unlink()
    elif damage == "bytes":
        monkeypatch.setattr(segments, "MAX_BYTES", 4)
    elif damage == "files":
        monkeypatch.setattr(build, "MAX_FILES", 0)
    else:
        write(root, {f".git/{damage}": "[nonsense"})
    assert os.listdir(copies()) == ["a"]
    assert copies.repository.roots == set()
    assert "get no git repository" in caplog.text


def test_a_warm_cache_starts_no_process(copies, root, monkeypatch):
    repository(root, {"a": "1\n"})
    first = copies.update()
    monkeypatch.delattr(subprocess, "Popen")
    write(root, {"a": "2\n", "new": ""})
    assert copies.update() is first


def test_the_big_pack_outlasts_the_owners_work_and_a_restart(copies, root, monkeypatch):
    monkeypatch.setattr(history, "MAX_SEGMENTS", 3)
    repository(root, {".env": SECRET, "big": os.urandom(50_000)})
    copies.update()
    big = pack_inodes(copies)[0]
    for number in range(5):
        commit(root, {"a": f"{number}\n", ".env": f"{SECRET} {number}"})
        copies.update()
    for change in ("commit --amend -m x", "switch -c b HEAD~2", "rm --cached a", "tag -am t v1"):
        git(root, *change.split())
        copies.update()
    assert pack_inodes(copies)[0] == big
    assert len(pack_inodes(copies)) <= 4
    before = {file: file.stat().st_ino for file in copies.cache.layer.rglob("*")}
    copies.restart()
    assert git(copies(), "log", "--format=%s", "main") == git(root, "log", "--format=%s", "main")
    assert {file: file.stat().st_ino for file in copies.cache.layer.rglob("*")} == before


@pytest.mark.parametrize("pattern", ["*.pack", "*.db"])
def test_a_damaged_cache_is_built_again(copies, root, pattern):
    commit(repository(root, {"a": "1\n"}), {"b": ""})
    copies.update()
    for file in copies.folder.glob(f"cache/*/stores/**/{pattern}"):
        file.unlink()
        if pattern == "*.db":
            file.write_text("nonsense" * 100)
    copies.restart()
    assert_alike(copies(), root, ("log", "-p"))
    assert copies.repository.note is None


def test_a_repository_that_is_removed_leaves_the_layer(copies, root):
    repository(root, {"a": "1\n"})
    copies.update()
    shutil.rmtree(root / ".git")
    assert copies.update().roots == set()
    assert os.listdir(copies.cache.layer) == []
