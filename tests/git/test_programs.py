"""Nothing in a repository starts a program. The planted one only touches a marker file."""

import os
import subprocess
from contextlib import suppress

import pytest

from hitch.common.errors import HitchError
from hitch.git import private, process
from hitch.git.ignore import find_ignored
from hitch.git.private import open_git
from hitch.git.repository import find_repository
from hitch.git.status import summarize_repository
from support.trees import git, repository, snapshot, write

FILES = {".gitattributes": "a filter=x diff=x\n", "a": "1\n", "b": "2\n"}


@pytest.fixture
def program(tmp_path):
    script = tmp_path / "hooks/post-index-change"
    write(tmp_path, {script: f"#!/bin/sh\n: > '{script}.ran'\n"})
    script.chmod(0o755)
    return script


def ran(program):
    return program.with_suffix(".ran").exists()


def edit(root):
    write(root, {"a": "3\n", "b": "4\n", "new": "5\n"})


def use_everything(tools):
    tools("git_status")
    for mode in ("unstaged", "staged", "head"):
        tools("git_diff", mode=mode)
    tools("git_log")
    tools("git_log", ref="HEAD")
    tools("git_log", search="1")
    tools("git_log", blame="a")
    tools("git_diff", ref="HEAD")
    tools("read_file", path="a", ref="HEAD")
    top = tools.workspace.top()
    summarize_repository(tools.workspace, top)
    find_ignored(tools.workspace, top, ["a"])


def assert_only_plain_git_runs_it(tools, root, program, command):
    use_everything(tools)
    assert not ran(program)
    with suppress(subprocess.CalledProcessError):
        git(root, *command.split())
    assert ran(program)


@pytest.mark.parametrize("file", ["config", "included", "config.worktree"])
@pytest.mark.parametrize(
    ("key", "command"),
    [
        ("core.fsmonitor", "status"),
        ("filter.x.clean", "diff"),
        ("filter.x.process", "diff"),
        ("diff.x.textconv", "diff"),
        ("diff.x.command", "diff"),
        ("diff.external", "diff"),
        ("core.hooksPath", "add b"),
    ],
)
def test_a_program_in_the_config(tools, root, program, file, key, command):
    repository(root, FILES)
    git(root, "config", "include.path", "included")
    git(root, "config", "extensions.worktreeConfig", "true")
    value = program.parent if key == "core.hooksPath" else program
    git(root, "config", "--file", f".git/{file}", key, value)
    edit(root)
    assert_only_plain_git_runs_it(tools, root, program, command)


def test_a_hook(tools, root, program):
    edit(repository(root, FILES))
    (root / ".git/hooks" / program.name).symlink_to(program)
    assert_only_plain_git_runs_it(tools, root, program, "add b")


def test_a_pager(tools, root, program):
    git(repository(root, FILES), "config", "core.pager", program)
    use_everything(tools)
    assert not ran(program)
    # Git pages only on a terminal.
    leader, terminal = os.openpty()
    environment = {"PATH": os.environ["PATH"]}
    subprocess.run(["git", "log"], cwd=root, env=environment, stdout=terminal, check=False)
    os.close(terminal)
    os.close(leader)
    assert ran(program)


def test_a_program_in_a_submodules_config(tmp_path, tools, root, program):
    git(repository(root, FILES), "submodule", "add", repository(tmp_path / "lib", FILES), "lib")
    git(root, "config", "--file", ".gitmodules", "submodule.lib.ignore", "none")
    git(root, "commit", "-am", "Second")
    git(root / "lib", "config", "core.fsmonitor", program)
    # Even told to look inside, git finds no second git to do it.
    found = find_repository(tools.workspace, tools.workspace.top())
    with open_git(found) as opened, pytest.raises(HitchError):
        opened("status")
    assert_only_plain_git_runs_it(tools, root, program, "status")


def test_a_partial_clone_fetches_nothing(tools, root, program):
    repository(root, FILES)
    blob = git(root, "rev-parse", "HEAD:b").strip()
    (root / ".git/objects" / blob[:2] / blob[2:]).unlink()
    # Git would take the content from a work tree that still has it.
    (root / "b").unlink()
    for key, value in {"url": root, "promisor": "true", "uploadpack": program}.items():
        git(root, "config", f"remote.origin.{key}", value)
    assert "partial" in tools.error("git_log", ref="HEAD")["hint"]
    assert not ran(program)
    with suppress(subprocess.CalledProcessError):
        git(root, "show")
    assert ran(program)


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_harmless_value_cannot_carry_another_key(tools, root, program, quote):
    value = f"x{quote}\n[core]\nfsmonitor = {program}\n#"
    git(repository(root, FILES), "config", "branch.other.merge", value)
    use_everything(tools)
    assert not ran(program)


def test_the_bridges_environment_is_not_inherited(tools, root, program, monkeypatch):
    repository(root, FILES)
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", f"'core.fsmonitor={program}'")
    use_everything(tools)
    assert not ran(program)
    subprocess.run(["git", "status"], cwd=root, capture_output=True, check=True)
    assert ran(program)


def test_reading_writes_nothing(tools, root):
    edit(repository(root, {**FILES, "touched": "6\n"}))
    os.utime(root / "touched", (1, 1))
    before = snapshot(root)
    use_everything(tools)
    assert snapshot(root) == before
    git(root, "status")
    assert snapshot(root) != before


def test_output_is_bounded(tools, root, monkeypatch):
    write(repository(root, {"a": "", "b": ""}), {"a": "line\n" * 1000, "b": "small\n"})
    monkeypatch.setattr(process, "MAX_OUTPUT_BYTES", 1000)
    assert "1000 bytes" in tools.error("git_diff")["message"]
    assert "+small" in tools("git_diff", path="b")["diff"]


def test_a_git_that_hangs_is_stopped(tools, root, monkeypatch):
    repository(root, {})
    tools("git_status")
    os.mkfifo(root / ".git/packed-refs")
    monkeypatch.setattr(process, "MAX_SECONDS", 0.2)
    assert "seconds" in tools.error("git_log", ref="other")["message"]


def test_the_processes_of_one_call_share_its_time(tools, root, monkeypatch):
    repository(root, FILES)
    monkeypatch.setattr(private, "MAX_SECONDS", 0)
    for question in ({"search": "1"}, {"blame": "a"}):
        assert "seconds" in tools.error("git_log", **question)["message"]
