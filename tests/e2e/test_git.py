"""Git inside a command has the real history, and nothing that is hidden."""

import re
import subprocess

import pytest

from support.trees import SECRET, commit_files, git, repository, snapshot, write

HISTORY = """
git blame -t a | cut -d' ' -f2-; git log -Sbug --format='%an %at %s'; git log --graph --format=%s
git show --format=%s HEAD~2; git diff stable main -- a d; git describe --dirty | sed 's/-g[^-]*//'
git branch -a; git tag; git status -sb; git diff; git diff --cached
"""


def on_host(root, script):
    done = subprocess.run(["bash", "-ec", script], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_alike(project, script):
    result = project.sh(f"set -e; {script}")
    assert (result["stdout"], result["stderr"]) == (on_host(project.root, script), "")
    assert (result["changes"], result["withheld"], result["hint"]) == ([], [], None)


@pytest.fixture
def project(served):
    project = served.project({"a": "one\n", "d/b": "1\n"})
    root = project.root
    git(root, "tag", "-am", "One", "v1.0")
    commit_files(root, "Two", {"a": "one\ntwo\n", ".env": SECRET, "keys/id_rsa": f"{SECRET}!"})
    git(root, "branch", "stable")
    git(root, "switch", "-c", "topic")
    commit_files(root, "Topic", {"d/b": "2\n", ".env": f"{SECRET}?"})
    git(root, "switch", "main")
    commit_files(root, "Break", {"a": "one\ntwo\nbug\n"})
    git(root, "merge", "topic", "-m", "Merge")
    commit_files(root, "Last", {"c": "3\n"})
    return project


def test_git_answers_as_on_the_host(project):
    git(write(project.root, {"staged": "2\n", "c": "4\n", "new": ""}), "add", "staged")
    assert_alike(project, HISTORY)
    first, real = git(project.root, "rev-parse", "v1.0^{}", "HEAD~").split()
    assert_alike(project, f"git rev-parse v1.0^{{}}; git log --format=%s {first}..{real[:8]}")


def test_a_bisection_runs_within_one_command(project):
    result = project.sh(
        "git bisect start HEAD v1.0 >&2; git bisect run sh -c '! grep -q bug a' >&2; "
        "git log -1 --format=%s refs/bisect/bad; git bisect reset >&2"
    )
    assert (result["stdout"], result["changes"], result["withheld"]) == ("Break\n", [], [])


def test_git_mv_moves_a_folder(project):
    result = project.sh("git mv d e; git status -s")
    assert (result["stdout"], result["withheld"]) == ("R  d/b -> e/b\n", [])
    assert ((project / "e/b").read_text(), (project / "d").exists()) == ("2\n", False)


def test_no_object_holds_a_hidden_name_content_or_blob_id(project):
    root = project.root
    git(root, "remote", "add", "origin", f"https://me:{SECRET}@example.invalid/r")
    git(write(root, {"c": SECRET}), "stash")
    git(write(root, {"staged.pem": f"{SECRET}."}), "add", "staged.pem")
    blobs = git(root, "rev-parse", ":.env", "stable:.env", ":keys/id_rsa", ":staged.pem").split()
    dump = (
        "git --no-replace-objects cat-file --batch-all-objects --batch; "
        "cat $(find .git -type f ! -name '*.pack')"
    )
    project.out(f"({dump}) >dump")
    found = (project / "dump").read_bytes()
    assert b"one\ntwo\nbug\n" in found
    assert not re.search(rf"{SECRET}|\.env|id_rsa|\.pem|{'|'.join(blobs)}".encode(), found)
    assert not any(bytes.fromhex(blob) in found for blob in blobs)
    assert project.out("git fsck --no-dangling 2>&1") == ""


def test_a_merge_in_progress_and_a_submodule(project, tmp_path):
    root, library = project.root, repository(tmp_path / "library", {"x": "1\n", ".env": SECRET})
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    commit_files(root, "Library", {"d/b": "ours\n"})
    git(root, "switch", "topic")
    git(write(root, {"d/b": "theirs\n"}), "commit", "-m", "Theirs", "d/b")
    git(root, "switch", "main")
    on_host(root, "! git -c user.name=x -c user.email=x merge topic")
    assert_alike(project, "git status -s; git diff; git show :3:d/b; git -C lib log --format=%s")
    assert_alike(project, "git log -1 --format=%s MERGE_HEAD; git log --merge --format=%s")
    assert project.out("git -C lib ls-tree --name-only HEAD") == "x\n"


def test_what_a_command_does_to_git_is_lost(served):
    project = served.project()
    before, state = snapshot(project / ".git"), "git log --oneline; git status -sb; git fsck"
    first = project.out(state)
    result = project.sh(
        "git -c user.name=x -c user.email=x commit --allow-empty -m Mine && chmod -R u+w .git "
        "&& for f in $(find .git -type f); do echo spoilt >$f; done"
    )
    assert result["exitCode"] == 0
    assert "git_commit" in result["hint"]
    assert project.out(state) == first
    assert snapshot(project / ".git") == before


def test_a_damaged_repository_does_not_stop_a_command(served):
    project = served.project()
    write(project.root, {".git/index": "damaged"})
    assert project.out("ls -A") == "a.txt\n"
