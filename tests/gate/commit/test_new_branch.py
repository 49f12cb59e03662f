"""A commit that makes a branch and switches to it."""

import pytest

from hitch.common.errors import HitchError
from hitch.gate.commit import publish, writer
from hitch.gate.commit.prepare import prepare_commit
from hitch.git.repository import discover_registration
from hitch.policy.settings import Host
from support.local import Tools
from support.trees import git, repository, write

OWNER = Host(git_config={"user.name": "Owner", "user.email": "owner@example.com"})
CALL = {"message": "Change", "paths": ["a"]}


@pytest.fixture
def tools(tmp_path, root):
    write(repository(root, {"a": "1\n", "b": "1\n"}), {"a": "2\n", "b": "2\n"})
    return Tools(tmp_path / "state", root, host=OWNER)


def state(root):
    return git(root, "for-each-ref"), git(root, "status", "-sb")


@pytest.mark.parametrize("start", ["main", "detached", "worktree"])
def test_it_is_as_after_git_switch_and_git_commit(tmp_path, tools, root, start):
    if start == "detached":
        git(root, "switch", "--detach")
    if start == "worktree":
        git(root, "worktree", "add", root := tmp_path / "linked")
        write(root, {"a": "2\n", "b": "2\n"})
        tools = Tools(tmp_path / "other", discover_registration(root), host=OWNER)
    before = git(root, "rev-parse", "HEAD")
    git(root, "add", "b")
    done = tools("git_commit", **CALL, branch="fix/é")
    assert done["branch"] == "fix/é"
    assert git(root, "status", "-sb") == "## fix/é\nM  b\n"
    assert git(root, "rev-parse", "HEAD") == f"{done['commit']}\n"
    assert git(root, "rev-parse", "HEAD~1", "main", "@{-1}") == before * 3
    assert git(root, "reflog", "--format=%gs", "fix/é") == "commit (hitch): Change\n"


def test_the_first_commit(tmp_path, root):
    git(write(root, {"a": ""}), "init")
    Tools(tmp_path / "state", root, host=OWNER)("git_commit", **CALL, branch="new")
    assert git(root, "branch") == "* new\n"


def test_the_audit_log_has_both_branches(tools, monkeypatch):
    records = []
    monkeypatch.setattr(tools.services.audit, "record_first", lambda _, **f: records.append(f))
    tools("git_commit", **CALL, branch="new")
    assert [(r["details"]["switchedFrom"], r["details"]["branch"]) for r in records] == [
        ("main", "new")
    ]


def test_a_name_that_is_ill_formed_or_taken(tools, root):
    for ref in ("heads/fix/one", "tags/v1", "remotes/origin/old", "remotes/origin/HEAD"):
        git(root, "update-ref", f"refs/{ref}", "HEAD")
    before = state(root)
    ill_formed = [
        "-f",
        "a b",
        "a..b",
        "a.lock",
        "a/",
        "a//b",
        "a/.b",
        "@{-1}",
        "$(x)",
        "a\0",
        "a\n",
    ]
    reserved = ["HEAD", "@", "FETCH_HEAD", "refs/heads/x", "stash", "f" * 40, "é" * 200]
    taken = ["main", "MAIN", "main/x", "fix", "v1", "origin/old", "old", "origin"]
    for name in (*ill_formed, *reserved, *taken):
        code = "COMMIT_REFUSED" if name in taken else "INVALID_ARGUMENTS"
        assert tools.error("git_commit", **CALL, branch=name)["error"] == code, name
    assert state(root) == before


def test_a_name_that_is_taken_while_the_commit_is_verified(tools, root):
    prepared = prepare_commit(tools.workspace, ["a"], "Change", "new")
    git(root, "tag", "new")
    with pytest.raises(HitchError, match="exists"):
        publish.publish_commit(prepared, tools.services.audit)


def test_a_branch_made_at_the_last_moment_is_not_overwritten(tools, root, monkeypatch):
    create = writer.set_branch
    monkeypatch.setattr(
        writer, "set_branch", lambda *given: (git(root, "branch", "new"), create(*given))
    )
    assert tools.error("git_commit", **CALL, branch="new")["error"] == "CONFLICT"
    assert git(root, "log", "--all", "--format=%s") == "First\n"


def test_nothing_is_left_if_head_cannot_switch(tools, root):
    before = state(write(root, {".git/HEAD.lock": ""}))
    assert tools.error("git_commit", **CALL, branch="new")["error"] == "CONFLICT"
    assert state(root) == before
