"""Which of a command's changes reach the host."""

import os
import stat

import pytest

from support.projects import RUNTIME
from support.trees import SECRET, git, snapshot, write


def test_ordinary_changes_land_whatever_the_exit_code(served):
    project = served.project({"a.txt": "a\n", "b.txt": "b\n", "old/c.txt": "c\n", "same": "s"})
    result = project.sh(
        "echo more >>a.txt; rm b.txt; mv old new; mkdir empty; ln -s a.txt link; : >>same;"
        "echo true >run.sh; chmod 4755 run.sh; exit 3"
    )
    assert result["exitCode"] == 3
    assert project.changes(result) == {
        "a.txt": "update",
        "b.txt": "delete",
        "old/c.txt": "delete",
        "new/c.txt": "create",
        "empty": "create",
        "link": "create",
        "run.sh": "create",
    }
    assert (project / "link").read_text() == "a\nmore\n"
    assert not (project / "old").exists()
    assert stat.S_IMODE((project / "run.sh").stat().st_mode) == 0o755
    assert (project / "run.sh").stat().st_uid == served.uid


def test_nothing_lands_without_keep_changes(served):
    project = served.project()
    before = snapshot(project.root)
    result = project.sh("echo b >a.txt; cat a.txt", keep_changes=False)
    assert result["stdout"] == "b\n"
    assert project.withheld(result) == {"a.txt": "keep_changes is false"}
    assert snapshot(project.root) == before


@pytest.mark.parametrize(
    "script", ["mv config x; ls -A x", "rm -r config", "rm -r config; mkdir config"]
)
def test_a_hidden_file_outlives_its_folder(served, script):
    files = {"config/prod.yml": SECRET, "config/dev.yml": "dev", ".c2cignore": "config/prod.yml\n"}
    project = served.project(files)
    assert "prod" not in project.out(script)
    assert os.listdir(project / "config") == ["prod.yml"]
    assert (project / "config/prod.yml").read_text() == SECRET
    assert not (project / "x/prod.yml").exists()


def test_what_the_host_would_obey_is_withheld_and_named(served):
    project = served.project({".env": SECRET, "sub/a.txt": "a"})
    git(project.root, "config", "core.hooksPath", "tools/hooks")
    before = snapshot(project.root)
    result = project.sh(
        "for f in .git/hooks/pre-commit sub/.git/config .vscode/tasks.json .env"
        " tools/hooks/pre-push fine.txt; do mkdir -p $(dirname $f); echo x >$f; done;"
        "mkfifo pipe; ln -s /etc/passwd out; ln -s ../.. sub/up"
    )
    assert project.withheld(result) == {
        ".git/hooks/pre-commit": "denied",
        "sub/.git/config": "denied",
        ".env": "denied",
        ".vscode/tasks.json": "protected",
        "tools/hooks/pre-push": "protected",
        # gVisor keeps a new FIFO in its own memory.
        **({} if RUNTIME else {"pipe": "special file"}),
        "out": "symlink leaves the project",
        "sub/up": "symlink leaves the project",
    }
    assert project.changes(result) == {"fine.txt": "create"}
    (project / "fine.txt").unlink()
    assert snapshot(project.root) == before


def test_caches_and_build_output_stay_off_the_host(served):
    project = served.project(
        {
            ".gitignore": "build/\n",
            "main.c": 'int main() { __builtin_puts("built"); }\n',
            "Makefile": "build/app: main.c\n\tmkdir -p build && cc -o $@ $<\n",
            "test_a.py": "def test_a(): pass\n",
        }
    )
    before = snapshot(project.root)
    result = project.sh("make -s && build/app && pytest -q")
    assert "built" in result["stdout"]
    assert "1 passed" in result["stdout"]
    assert (result["changes"], result["withheld"], result["changeId"]) == ([], [], None)
    assert snapshot(project.root) == before


def test_the_hosts_environment_is_neither_used_nor_changed(served):
    project = served.project({"test_a.py": "def test_a(): pass\n"})
    write(project.root, {".venv/pyvenv.cfg": "home = /nowhere\n", ".venv/bin/pytest": "host"})
    (project / ".venv/bin/python").symlink_to("/nowhere/python")
    before = snapshot(project.root)
    assert "1 passed" in project.out("pytest -q; mkdir -p .venv/bin; echo x >.venv/bin/pytest")
    assert snapshot(project.root) == before


def test_git_loses_none_of_the_owners_work(served):
    project = served.project({"clean": "1\n", "edited": "1\n"})
    git(write(project.root, {"clean": "2\n"}), "commit", "-am", "Second")
    before = snapshot(write(project.root, {"edited": "owner\n", "notes/new": "owner\n"}))
    for script, advice in {
        "git reset --hard HEAD~1": "git restore --source",
        "git stash": "git stash pop",
        "git stash; rm -r .git": "leave .git alone",
    }.items():
        result = project.sh(script)
        assert (result["changes"], project.withheld(result)["edited"]) == ([], "git")
        assert advice in result["hint"]
    result = project.sh("git restore --source=HEAD~1 .")
    assert project.changes(result) == {"clean": "update"}
    assert project.withheld(result) == {"edited": "git"}
    project.client("undo_change", change_id=result["changeId"])
    result = project.sh("git switch -c x; git stash -u; echo mine | tee clean made; git stash pop")
    assert project.changes(result) == {"clean": "update", "made": "create"}
    job_id = project.sh("git reset --hard; git clean -fd", wait_ms=0)["jobId"]
    result = project.client("read_job", job_id=job_id)
    assert project.changes(result) == {"clean": "update", "made": "delete"}
    assert snapshot(project.root) == before
    waiting = {each["approvalId"] for each in result["withheld"] if each["reason"] == "git"}
    served.hitch.ok("approve", *waiting, "--yes")
    assert git(project.root, "status", "--porcelain") == ""
    assert not (project / "notes").exists()


def test_a_command_that_does_nothing_or_is_killed_leaves_no_trace(served):
    project = served.project({"a.txt": "a\n", "keys/k.pem": SECRET})
    before = snapshot(project.root)
    project.run("true")
    killed = project.sh("echo so far; echo b >a.txt; sleep 30", timeout_ms=1500)
    assert (killed["timedOut"], killed["exitCode"], killed["stdout"]) == (True, None, "so far\n")
    assert project.withheld(killed) == {"a.txt": "command did not finish"}
    assert snapshot(project.root) == before
