"""A project that is too large to copy loses its largest untracked entries, or is refused."""

import shutil

import pytest

from hitch.policy.load import builtin_policy
from hitch.snapshots import disk
from support.plain_sandbox import plain_sandbox_tools
from support.trees import git, repository, write

KB = b"x" * 1024


@pytest.fixture
def tools(tmp_path, root):
    policy = builtin_policy()
    limits = policy.sandbox.model_copy(update={"project_mb": 1})
    policy = policy.model_copy(update={"sandbox": limits})
    repository(root, {"src/main": "main"})
    with plain_sandbox_tools(tmp_path / "bridge", root, policy=policy) as tools:
        yield tools


def listed(tools):
    return tools.sh("ls")["stdout"].split()


def test_the_largest_untracked_entry_is_left_out_and_named(tools, root):
    write(root, {"data/a": 400 * KB, "data/b": 400 * KB, "small": 300 * KB})
    result = tools.sh("ls")
    assert result["stdout"].split() == ["small", "src"]
    assert "do not see data:" in result["hint"]


def test_a_command_can_neither_replace_nor_remove_what_is_left_out(tools, root):
    write(root, {"src/big": 2000 * KB})
    result = tools.sh("echo x > src/big")
    assert [each["reason"] for each in result["withheld"]] == ["conflict"]
    assert "meanwhile" not in result["hint"]
    tools.sh("rm -r src")
    assert [path.name for path in (root / "src").iterdir()] == ["big"]
    assert (root / "src/big").read_bytes() == 2000 * KB


def test_tracked_files_over_the_limit_are_refused_until_they_fit(tools, root):
    git(write(root, {"src/big": 2000 * KB}), "add", "-A")
    error = tools.error("run_command", command=["ls"])
    assert (error["error"], "src (1 MB)" in error["message"]) == ("TOO_LARGE", True)
    write(root, {".c2cignore": "big"})
    assert listed(tools) == ["src"]


@pytest.mark.usefixtures("either_way")
def test_an_entry_comes_back_when_there_is_room(tools, root):
    write(root, {"data/a": 700 * KB, "other/a": 600 * KB})
    assert listed(tools) == listed(tools) == ["other", "src"]
    shutil.rmtree(root / "other")
    result = tools.sh("ls data")
    assert (result["stdout"], result["hint"]) == ("a\n", None)


@pytest.mark.usefixtures("either_way")
def test_a_file_is_left_out_when_it_grows_and_comes_back_when_it_shrinks(tools, root):
    for size, names in ((1, ["log", "src"]), (2000, ["src"]), (1, ["log", "src"])):
        write(root, {"log": size * KB})
        assert listed(tools) == names


def test_a_folder_comes_back_when_its_large_files_go(tools, root):
    write(root, {"data/deep/a": 2000 * KB, "data/deep/b": 2000 * KB, "data/small": KB})
    for name, names in (("a", ["src"]), ("b", ["data", "src"])):
        assert listed(tools) == ["src"]
        (root / "data/deep" / name).unlink()
        assert listed(tools) == names


def test_a_folder_whose_small_files_go_comes_back_after_the_idle_poll(tools, root):
    write(root, {f"data/large/{n}": 10 * KB for n in range(20)})
    write(root, {f"data/small/{n}": KB for n in range(300)})
    assert listed(tools) == ["src"]
    shutil.rmtree(root / "data/small")
    (files,) = tools.pool._projects.values()
    files.look_for_missed_changes()
    assert listed(tools) == ["data", "src"]


def test_nothing_that_git_tracks_stays_left_out(tools, root):
    write(root, {"data/big": 2000 * KB, "data/load.py": ""})
    assert listed(tools) == ["src"]
    git(root, "add", "data/load.py")
    assert tools.sh("ls data")["stdout"] == "load.py\n"
    git(root, "add", "data/big")
    assert tools.error("run_command", command=["ls"])["error"] == "TOO_LARGE"


def test_no_command_runs_on_a_copy_that_a_full_disk_cut_short(tools, root, monkeypatch):
    listed(tools)
    tools.wait_for_resets()
    write(root, {"new/file": ""})
    with monkeypatch.context() as patch:
        patch.setattr(disk, "RESERVE_BYTES", 2**60)
        assert "No space left" in tools.error("run_command", command=["ls"])["message"]
        tools.wait_for_resets()
    assert tools.sh("ls new")["stdout"] == "file\n"
