"""A commit beside the owner's own git, and across a crash."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hitch.common.errors import HitchError
from hitch.gate.commit import publish, writer
from hitch.gate.commit.prepare import prepare_commit
from support.trees import git, repository, write

CRASH = """
import os, sys
from pathlib import Path
from hitch.gate.commit import writer
from support.local import Tools

step, when, root, state, branch = sys.argv[1:]
real = getattr(writer, step)
setattr(writer, step, lambda *given: (when == "after" and real(*given), os._exit(9)))
Tools(Path(state), root)("git_commit", message="Change", paths=["a"], branch=branch)
"""


@pytest.fixture
def draft(tools, root):
    repository(root, {"a": "1\n", "b": "1\n"})
    git(root, "config", "user.name", "Owner")
    git(root, "config", "user.email", "owner@example.com")
    write(root, {"a": "2\n", "b": "2\n"})
    return prepare_commit(tools.workspace, ["a"], "Change")


def crash(tmp_path, root, step, when, branch=""):
    command = [sys.executable, "-c", CRASH, step, when, root, tmp_path / "crashed", branch]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    assert subprocess.run(command, env=environment).returncode == 9


def refusal(tools, draft, root):
    index = (root / ".git/index").read_bytes()
    with pytest.raises(HitchError) as caught:
        publish.publish_commit(draft, tools.services.audit)
    assert "Change" not in git(root, "log", "--all", "--format=%s")
    assert (root / ".git/index").read_bytes() == index
    return caught.value.code


def test_later_edits_and_staging_are_kept_out_and_kept(draft, root, tools):
    git(write(root, {"a": "3\n"}), "add", "b")
    publish.publish_commit(draft, tools.services.audit)
    assert git(root, "show", "HEAD:a", "HEAD:b") == "2\n1\n"
    assert git(root, "status", "-s") == " M a\nM  b\n"


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("commit -m Theirs b", "CONFLICT"),
        ("switch -c other", "CONFLICT"),
        ("add a", "CONFLICT"),
        ("bisect start", "COMMIT_REFUSED"),
        ("config commit.gpgsign true", "COMMIT_REFUSED"),
        ("prune", "GIT_FAILED"),
    ],
)
def test_the_owner_got_there_first(tools, draft, root, command, code):
    git(write(root, {"a": "3\n"}), *command.split())
    assert refusal(tools, draft, root) == code


def test_no_commit_refers_to_a_blob_that_was_pruned(tools, draft, root):
    blob = draft.after["a"].id
    (root / ".git/objects" / blob[:2] / blob[2:]).unlink()
    assert refusal(tools, draft, root) == "GIT_FAILED"


def test_a_path_that_was_denied_meanwhile(tools, draft, root):
    assert (
        refusal(tools, draft, write(root, {".c2cignore": "a\n"})) == "ACCESS_DENIED_SENSITIVE_FILE"
    )


def test_a_branch_that_moves_at_the_last_moment_is_not_overwritten(tools, draft, root, monkeypatch):
    theirs = git(root, "commit-tree", "-m", "Theirs", "HEAD^{tree}").strip()
    move_head = writer.move_head

    def overtaken(*given):
        git(root, "update-ref", "HEAD", theirs)
        move_head(*given)

    monkeypatch.setattr(writer, "move_head", overtaken)
    assert refusal(tools, draft, root) == "CONFLICT"
    assert git(root, "rev-parse", "HEAD").strip() == theirs


def test_each_respects_the_lock_of_the_other(tools, draft, root, monkeypatch):
    monkeypatch.setattr(writer, "WAIT_SECONDS", 0.05)
    with writer.lock_index(root / ".git"):
        writer.clear_stale_lock(root / ".git", root / ".git")
        with pytest.raises(subprocess.CalledProcessError):
            git(root, "add", "b")
    write(root, {".git/index.lock": "DIRC"})
    assert tools.error("git_commit", message="Change", paths=["a"])["error"] == "BUSY"
    assert (root / ".git/index.lock").read_text() == "DIRC"


def test_the_same_call_many_times_at_once(tools, draft, root):
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(tools.outcome, "git_commit", message="m", paths=["a"]) for _ in "1234"]
    errors = sorted(call.result().data.get("error", "") for call in calls)
    assert errors == ["", *["NOTHING_TO_COMMIT"] * 3]


@pytest.mark.parametrize(
    ("step", "when", "status"),
    [("_copy", "after", " M a\n"), ("move_head", "before", "M  a\n"), ("move_head", "after", "")],
)
def test_a_crash_leaves_a_state_that_git_could_have(
    tmp_path, tools, draft, root, step, when, status
):
    crash(tmp_path, root, step, when)
    assert git(root, "status", "-s") == f"{status} M b\n"
    assert (root / ".git/index.lock").exists()
    tools.outcome("git_commit", message="Change", paths=["a"])
    assert git(root, "log", "--format=%s") == "Change\nFirst\n"
    assert not list(root.glob(".git/index.*"))


def test_after_a_crash_the_owner_can_switch_to_the_new_branch(tmp_path, draft, root):
    crash(tmp_path, root, "switch_head", "before", "new")
    write(root, {".git/HEAD.lock": "ref: refs/heads/new\n"})
    writer.clear_stale_lock(root / ".git", root / ".git")
    assert git(root, "status", "-sb") == "## main\nM  a\n M b\n"
    git(root, "switch", "new")
    assert git(root, "status", "-s") + git(root, "log", "--format=%s") == " M b\nChange\nFirst\n"
