"""The stand-in repository, seen as in the copy view: beside a copy of the visible files."""

import itertools
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from hitch.git import index
from hitch.git.filtered import build, cache, objects
from hitch.git.repository import discover_registration
from hitch.policy.settings import Host
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scanner
from support.local import Tools
from support.trees import SECRET, git, repository, snapshot, write

STATUS = ("status", "--porcelain", "--branch", "--untracked-files=all")
HAS_REFTABLE = git("/", "version").split()[2] >= "2.45"


class Views:
    def __init__(self, folder, root, host=None):
        self.workspace = Tools(folder / "state", discover_registration(root), host=host).workspace
        self.root, self.cache = root, folder / "cache"
        self._numbers = itertools.count()

    def __call__(self):
        survey = Scanner().scan(self.workspace.top())
        view = self.cache.with_name(f"view{next(self._numbers)}")
        view.mkdir()
        for path in survey.below(""):
            if survey.kind(path) is FileKind.DIR:
                (view / path).mkdir()
            else:
                shutil.copy2(self.root / path, view / path, follow_symlinks=False)
        cache.link_filtered_repository(self.workspace, survey, self.cache, view / ".git")
        return view


@pytest.fixture
def views(tmp_path, root):
    return Views(tmp_path, root)


def everything(view):
    """Every object, reachable or not, and every file of the repository."""
    files = [str(content) for _, content in snapshot(view / ".git").values()]
    return git(view, "cat-file", "--batch-all-objects", "--batch") + "".join(files)


def commit(root, files, message="More"):
    git(write(root, files), "add", "-Af")
    git(root, "commit", "-qm", message, "--allow-empty")


def assert_alike(view, root, *commands):
    for command in (STATUS, ("diff",), ("diff", "--cached"), ("ls-files", "-stv"), *commands):
        assert git(view, *command) == git(root, *command)
    git(view, "fsck", "--strict")


def described(folder, *options):
    """Less the id."""
    return git(folder, "describe", "--long", *options).rpartition("-g")[0]


def test_status_and_diff_read_as_on_the_host(views, root):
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
    view = views()
    assert snapshot(root) == before
    assert_alike(view, root, ("rev-parse", "HEAD^{tree}"), ("log", "--format=%cI"))


def test_an_unchanged_file_need_not_be_read_but_a_quick_edit_is_seen(views, root):
    write(root, {"old": "1\n", "quick": "2\n"})
    os.utime(root / "old", (1000, 1000))
    repository(root, {})
    times = (root / "quick").stat()
    write(root, {"quick": "3\n"})
    for file in ("quick", ".git/index"):
        os.utime(root / file, ns=(times.st_atime_ns, times.st_mtime_ns))
    view = views()
    assert (view / ".git/index").stat().st_mtime_ns == times.st_mtime_ns
    assert git(view, "diff-files", "--name-only") == "quick\n"


def test_a_conflict_shows(views, root):
    git(repository(root, {"a": "1\n"}), "branch", "other")
    commit(root, {"a": "2\n"})
    git(root, "switch", "other")
    commit(root, {"a": "3\n"})
    with pytest.raises(subprocess.CalledProcessError):
        git(root, "merge", "main")
    view = views()
    assert "UU a" in git(view, *STATUS)
    assert git(view, "ls-files", "-s") == git(root, "ls-files", "-s")


def test_no_secret_is_in_it_and_no_hidden_file_is_named(views, root):
    repository(root, {"was": f"{SECRET} 1"})
    (root / "was").unlink()
    files = {".env": f"{SECRET} 2", ".aws/prod-keys": f"{SECRET} 3", ".npmrc": f"{SECRET} 4"}
    commit(root, files | {"a": "plain", "gone.pem": f"{SECRET} 5"}, f"About {SECRET}")
    git(root, "tag", "-am", SECRET, "v1")
    git(root, "remote", "add", "origin", f"https://me:{SECRET}@example.invalid/r")
    git(root, "config", "branch.main.remote", f"https://me:{SECRET}@example.invalid/r")
    git(write(root, {"id_rsa": f"{SECRET} 6", ".git/info/exclude": f"# {SECRET}"}), "add", "id_rsa")
    git(root, "mv", ".npmrc", "n.txt")
    git(root, "gc")
    for name in ("n.txt", "gone.pem"):
        (root / name).unlink()
    found = everything(view := views())
    assert "plain" in found
    for word in (SECRET, ".env", ".aws", "prod-keys", "npmrc", "id_rsa", "gone.pem", "example"):
        assert word not in found
    assert git(view, *STATUS) == "## main\n"


def test_nothing_lingers_that_is_denied_or_removed_later(views, root, monkeypatch):
    monkeypatch.setattr(objects, "MIN_PACK_BYTES", 1)
    repository(root, {"slip": "first-secret", "conf/prod": "second-secret", "a": "plain"})
    write(root, {".c2cignore": ""})
    shutil.rmtree(root / "conf")
    assert everything(views()).count("-secret") >= 2
    write(root, {".c2cignore": "prod\n"})
    assert "second-secret" not in everything(views())
    commit(root, {"slip": "mended"})
    assert "first-secret" not in everything(views())


def test_installed_folders_are_neither_deleted_nor_new(tmp_path, root):
    repository(root, {"a": "", "node_modules/x/i.js": "1"})
    write(root, {".git/info/exclude": "*.own\n!kept.mine\n"})
    view = Views(tmp_path, root, Host(git_excludes="*.mine"))()
    write(view, dict.fromkeys([".hitch-env/x", "b/.venv/x", "x.own", "x.mine", "kept.mine"], ""))
    assert git(view, *STATUS) == "## main\n?? kept.mine\n"


def test_describe_gives_the_tag_and_the_distance(views, root):
    git(repository(root, {"a": ""}), "tag", "-am", "One", "v1.0")
    assert git(views(), "describe") == "v1.0\n"
    git(root, "switch", "-c", "topic/x")
    commit(root, {"b": ""})
    git(root, "tag", "pkg/v2")
    git(root, "switch", "main")
    commit(root, {"c": ""})
    git(root, "merge", "topic/x", "-m", "Merge")
    assert described(views()) == "v1.0-3"
    for change in ("tag pkg/v3 HEAD^", "tag nightly", "pack-refs --all", "tag -d nightly"):
        git(root, *change.split())
        view = views()
        for options in ("--tags", "--tags --match=pkg/v3* --match=v*", "--first-parent"):
            assert described(view, *options.split()) == described(root, *options.split())
    assert git(view, "rev-list", "--count", "HEAD") == "4\n"
    assert git(root, "rev-parse", "HEAD")[:12] in git(view, "log", "-1")


def test_history_is_cut_at_its_limit(views, root, monkeypatch):
    monkeypatch.setattr(build, "MAX_COMMITS", 2)
    git(repository(root, {"a": ""}), "tag", "old")
    for tag in ("v1", "v2"):
        commit(root, {})
        git(root, "tag", tag)
    view = views()
    assert git(view, "tag") == "v1\nv2\n"
    assert_alike(view, root)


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
def test_it_follows_the_repository(views, root, change):
    commit(repository(root, {"a": "1\n", "far/b": "2\n"}), {"c": "3\n"})
    (root / "c").chmod(0o755 if "filemode" in change else 0o644)
    views()
    git(root, *change.split())
    assert_alike(views(), root)


def test_before_the_first_commit(views, root):
    assert not (views() / ".git").exists()
    git(root, "init", "-b", "main")
    assert_alike(views(), root)
    git(write(root, {"a": "1\n"}), "add", "a")
    assert_alike(views(), root)


@pytest.mark.parametrize(
    "option", ["--object-format=sha256", *["--ref-format=reftable"] * HAS_REFTABLE]
)
def test_other_formats_and_a_linked_worktree(tmp_path, root, option):
    git(root, "init", "-b", "main", option)
    git(repository(root, {"d/a": "1\n"}), "worktree", "add", linked := tmp_path / "linked")
    views = Views(tmp_path, linked)
    views()
    commit(linked, {"b": "2\n"})
    git(linked, "tag", "-am", "One", "v1")
    assert_alike(views(), linked, ("describe",), ("branch", "--show-current"))


def test_a_shallow_clone_with_a_submodule(tmp_path, views, root):
    origin = repository(repository(tmp_path / "origin", {}), {"a": "1\n"})
    git(root, "clone", "--depth=1", origin.as_uri(), ".")
    git(root, "remote", "remove", "origin")
    git(root, "submodule", "add", origin, "lib")
    commit(root, {})
    assert_alike(views(), root)
    (tmp_path / "inner").mkdir()
    assert git(Views(tmp_path / "inner", root / "lib")(), "ls-files") == "a\n"


def test_a_subfolder_is_the_top_and_has_the_patterns_from_above(tmp_path, root):
    ignore = "*.log\n/x/app/out/\n/top\n**/app/deep\nx/*/star\n/sibling/z\n!keep.log\n"
    files = {".gitignore": ignore, "x/.gitignore": "app/near\n", "x/app/a": "1\n"}
    repository(root, files | {".gitattributes": "x/app/*.t text\n", "sibling/s": SECRET})
    new = ["b.log", "keep.log", "out/o", "top", "deep", "star", "near", "sub/near"]
    write(root / "x/app", dict.fromkeys(new, "") | {"a": "2\n"})
    view = Views(tmp_path, root / "x/app")()
    assert git(view, *STATUS) == git(root, *STATUS).replace("x/app/", "")
    assert git(view, "check-attr", "text", "a.t") == "a.t: text: set\n"
    assert "sibling" not in everything(view)
    assert SECRET not in everything(view)


@pytest.mark.parametrize("damage", ["index", "HEAD", "config", "blob", "commit", "size"])
def test_a_damaged_or_oversized_repository_gets_none(views, root, damage, monkeypatch, caplog):
    repository(root, {"a": "12345"})
    if damage in ("blob", "commit"):
        name = git(root, "rev-parse", "HEAD:a" if damage == "blob" else "HEAD").strip()
        (root / ".git/objects" / name[:2] / name[2:]).unlink()
    elif damage == "size":
        monkeypatch.setattr(index, "MAX_BYTES", 4)
    else:
        write(root, {f".git/{damage}": "[nonsense"})
    assert os.listdir(views()) == ["a"]
    assert "get no git repository" in caplog.text
    assert not list(views.cache.glob("*/*"))


def test_a_warm_cache_starts_no_process(views, root, monkeypatch):
    repository(root, {"a": "1\n"})
    first = views()
    monkeypatch.delattr(subprocess, "Popen")
    write(root, {"a": "2\n", "new": ""})
    assert snapshot(views() / ".git") == snapshot(first / ".git") != {}


def test_a_change_keeps_most_packs_and_the_cache_does_not_grow(views, root, monkeypatch):
    def pack_inodes(view):
        return {file.stat().st_ino for file in view.glob(".git/objects/pack/*.pack")}

    monkeypatch.setattr(objects, "MIN_PACK_BYTES", 1)
    repository(root, {f"f{n:02}": f"{n}\n" for n in range(60)})
    before = pack_inodes(views())
    for n in range(0, 60, 7):
        commit(root, {f"f{n:02}": f"changed {n}\n", f"g{n}": f"new {n}\n"})
        after = pack_inodes(view := views())
        assert len(before & after) >= 3
        assert len(after) <= 12
        before = after
    assert len(list(views.cache.glob("*/*"))) == 1
    assert_alike(view, root)


def test_commands_at_once_and_a_cache_that_was_emptied(views, root):
    repository(root, {"a": "1\n"})
    for upset in (lambda: commit(root, {"b": ""}), lambda: shutil.rmtree(views.cache)):
        upset()
        with ThreadPoolExecutor(6) as pool:
            for view in [pool.submit(views) for _ in range(6)]:
                assert git(view.result(), "ls-tree", "--name-only", "HEAD") == "a\nb\n"
