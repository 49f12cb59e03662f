"""Subfolders, linked worktrees, submodules and other ways to store a repository."""

import shutil

import pytest

from hitch.git.repository import discover_registration
from support.local import Tools
from support.trees import git, repository, write


def registered(tmp_path, root):
    return Tools(tmp_path / "state", discover_registration(root))


def assert_works(tools, folder, path=".", prefix=""):
    """`folder` has the committed file `a`."""
    write(folder, {"a": "edited\n", "new": "new\n"})
    status = tools("git_status", path=path)
    assert status["unstaged"] == [{"path": f"{prefix}a", "change": "modified"}]
    assert status["untracked"] == [f"{prefix}new"]
    diff = tools("git_diff", mode="head", path=path)["diff"]
    assert f"+++ b/{prefix}a\n" in diff
    assert f"+++ b/{prefix}new\n" in diff
    assert tools("git_log", path=path)["commits"][-1]["subject"] == "First"
    assert f"+++ b/{prefix}a\n" in tools("git_log", ref="HEAD", path=path)["diff"]
    assert f"+++ b/{prefix}a\n" in tools("git_diff", ref="HEAD", path=path)["diff"]
    assert tools("read_file", path=f"{prefix}a", ref="HEAD")["content"] == "1\n"
    (found,) = tools("git_log", search="1", path=path)["commits"]
    assert tools("git_log", blame=f"{prefix}a", ref="HEAD")["commits"] == [found]


@pytest.mark.parametrize("mounted_alone", [False, True])
def test_a_subfolder_never_shows_its_siblings(tmp_path, root, mounted_alone):
    repository(root, {"app/a": "1\n", "sibling/a": "2\n", "sibling/moved": "3\n"})
    tools = registered(tmp_path, root / "app")
    write(root, {"sibling/a": "sibling\n", "sibling/new": ""})
    assert_works(tools, root / "app")
    git(root, "commit", "-m", "About the sibling", "sibling/a")
    git(root, "mv", "sibling/moved", "app/moved")
    if mounted_alone:
        shutil.rmtree(root / "sibling")
    replies = [
        tools("git_status"),
        *(tools("git_diff", mode=mode) for mode in ("unstaged", "staged", "head")),
        tools("git_log"),
        tools("git_log", ref="HEAD~1"),
        tools.error("git_log", ref="HEAD"),
        tools("git_log", ref="HEAD~1..HEAD"),
        tools("git_log", search="sibling"),
        tools("git_diff", ref="HEAD~1..HEAD"),
        tools("git_diff", ref="HEAD~1"),
    ]
    assert "sibling" not in str(replies)
    assert replies[0]["staged"] == [{"path": "moved", "change": "added"}]
    assert tools.error("git_diff", path="../sibling")["error"] == "PATH_OUTSIDE_WORKSPACE"


def test_a_nested_repository_gives_workspace_paths(tools, root):
    repository(root, {})
    inner = repository(root / 'in "it', {"old": "moved\n"})
    git(inner, "mv", "old", "new")
    assert tools("git_status")["untracked"] == ['in "it/']
    assert tools("git_diff", mode="head")["diff"] == ""
    diff = tools("git_diff", mode="head", path='in "it')["diff"]
    assert 'rename from "in \\"it/old"\nrename to "in \\"it/new"\n' in diff


def test_a_linked_worktree(tmp_path, root):
    git(repository(root, {"a": "1\n"}), "worktree", "add", tmp_path / "linked")
    tools = registered(tmp_path, tmp_path / "linked")
    assert_works(tools, tmp_path / "linked")
    assert tools("git_status")["branch"] == "linked"


@pytest.mark.parametrize("as_workspace", [False, True])
def test_a_submodule(tmp_path, tools, root, as_workspace):
    git(repository(root, {}), "submodule", "add", repository(tmp_path / "l", {"a": "1\n"}), "lib")
    if as_workspace:
        assert_works(registered(tmp_path, root / "lib"), root / "lib")
    else:
        assert_works(tools, root / "lib", path="lib", prefix="lib/")
    git(root / "lib", "commit", "-am", "Second")
    assert "+Subproject commit" in tools("git_diff")["diff"]


def test_a_worktree_of_a_repository_that_was_not_granted(tmp_path, tools, root):
    git(repository(tmp_path / "other", {"a": ""}), "worktree", "add", root / "linked")
    assert "hitch up -w" in tools.error("git_log", path="linked")["hint"]


def test_a_separate_git_folder_works_once_it_points_back(tmp_path, root):
    git(root, "init", "--separate-git-dir", tmp_path / "data")
    repository(root, {"a": "1\n"})
    assert "core.worktree" in registered(tmp_path, root).error("git_status")["hint"]
    git(root, "config", "core.worktree", root)
    assert_works(registered(tmp_path, root), root)


@pytest.mark.parametrize(
    "command", ["update-index --split-index", "sparse-checkout set --sparse-index x", "gc"]
)
def test_other_ways_to_store_the_data(tools, root, command):
    git(repository(root, {"a": "1\n", "far/b": "2\n"}), *command.split())
    assert_works(tools, root)


HAS_REFTABLE = git("/", "version").split()[2] >= "2.45"


@pytest.mark.parametrize(
    "option", ["--object-format=sha256", *["--ref-format=reftable"] * HAS_REFTABLE]
)
def test_other_formats(tmp_path, tools, root, option):
    git(root, "init", option)
    assert_works(tools, repository(root, {"a": "1\n"}))
    git(root, "worktree", "add", tmp_path / "linked")
    linked = registered(tmp_path, tmp_path / "linked")
    assert_works(linked, tmp_path / "linked")
    assert linked("git_status")["branch"] == "linked"


def test_a_shallow_clone(tmp_path, tools, root):
    origin = repository(repository(tmp_path / "origin", {}), {"a": "1\n"})
    git(root, "clone", "--depth=1", origin.as_uri(), ".")
    assert_works(tools, root)
    assert "shallow" in tools("git_log", blame="a")["note"]
