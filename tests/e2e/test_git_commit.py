"""git_commit in the bridge, with a command that verifies the tree in a sandbox."""

import pytest

from support.trees import SECRET, git, snapshot, write


@pytest.fixture
def project(served):
    project = served.project({"a": "1\n", "b": "1\n", ".env": SECRET, ".gitignore": "out\n"})
    git(project.root, "config", "user.name", "Owner")
    git(project.root, "config", "user.email", "owner@example.com")
    write(project.root, {"a": "2\n", "b": "2\n", "untracked": ""})
    return project


def call(project, script, **more):
    verify = ["bash", "-c", script]
    return {"message": "Change", "paths": [project.path("a")], "verify": verify, **more}


def subjects(project):
    return git(project.root, "log", "--format=%s").split()


def test_verify_sees_exactly_the_tree_and_changes_nothing(served, project):
    project.out("echo built >out")
    git(project.root, "add", "b")
    script = "ls -A | xargs; cat a b; echo 3 >a; touch litter"
    done = served.client("git_commit", **call(project, script))
    assert (done["commit"], subjects(project)) == (
        git(project.root, "rev-parse", "HEAD").strip(),
        ["Change", "First"],
    )
    seen = served.client("read_job", job_id=done["jobId"])["stdout"]
    assert seen == ".git .gitignore a b\n2\n1\n"
    assert git(project.root, "show", "HEAD:a", "HEAD:.env") == f"2\n{SECRET}"
    assert git(project.root, "status", "-s") == "M  b\n?? untracked\n"
    assert project.out("git status -s; cat out b") == "M  b\n?? untracked\nbuilt\n2\n"
    (bridge,) = served.hitch.containers("bridge")
    assert bridge.exec_run("ls -A /hitch/layers/private/scratch").output == b""


def test_a_failed_or_stopped_verify_commits_nothing(served, project):
    index = snapshot(project / ".git")["index"]
    error = served.client.error("git_commit", **call(project, "cat untracked"))
    assert error["error"] == "VERIFY_FAILED"
    assert "untracked: No such file" in error["message"]
    job = served.client("git_commit", **call(project, "sleep 60", wait_ms=0))["jobId"]
    stopped = served.client("control_job", job_id=job, action="stop")
    assert stopped["sequel"]["error"] == "VERIFY_FAILED"
    assert (subjects(project), snapshot(project / ".git")["index"]) == (["First"], index)


def test_a_slow_verify_is_one_job_that_commits_what_it_saw(served, project):
    slow = call(project, "sleep 3", wait_ms=0)
    first, again = served.client("git_commit", **slow), served.client("git_commit", **slow)
    assert (first["status"], first["jobId"]) == ("running", again["jobId"])
    write(project.root, {"a": "3\n"})
    ended = served.client("read_job", job_id=first["jobId"])
    assert ended["sequel"]["commit"] == git(project.root, "rev-parse", "HEAD").strip()
    assert (subjects(project), git(project.root, "show", "HEAD:a")) == (["Change", "First"], "2\n")
    assert (project / "a").read_text() == "3\n"


def test_a_subfolder_of_a_linked_worktree(hitch, tmp_path, project):
    git(project.root, "worktree", "add", linked := tmp_path / "linked")
    git(write(linked, {"app/a": "1\n", "app/b": "1\n"}), "add", "app")
    git(write(linked, {"b": "staged\n"}), "commit", "-m", "App")
    git(write(linked, {"app/a": "2\n"}), "add", "b")
    hitch.up(linked / "app")
    client = hitch.connect()
    assert client.sh("touch out; git status -sb")["stdout"] == "## linked\n M a\n"
    done = client("git_commit", message="Change", paths=["."], verify=["grep", "2", "a"])
    assert (done["branch"], done["files"]) == ("linked", ["a"])
    assert git(linked, "status", "-s") == "M  b\n"
