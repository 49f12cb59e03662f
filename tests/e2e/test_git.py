"""Git inside a command."""

import re

from support.trees import SECRET, git, snapshot, write


def test_git_reads_as_on_the_host_and_holds_no_secret(served):
    project = served.project({".env": SECRET, "a": "1\n", "b": "plain\n"})
    git(project.root, "tag", "-am", SECRET, "v1.2")
    git(project.root, "remote", "add", "origin", f"https://me:{SECRET}@example.invalid/r")
    git(write(project.root, {"id_rsa": f"{SECRET}!"}), "add", "id_rsa")
    git(project.root, "commit", "-m", SECRET)
    describe = "git describe --dirty --tags --long --match '*[0-9]*'"
    assert re.fullmatch(r"v1\.2-1-g\w+\n", project.out(describe))
    git(write(project.root, {"staged": "2\n", "a": "3\n", "new": ""}), "add", "staged")
    result = project.sh(f"git status -sb; git diff; git ls-files; {describe}")
    assert result["stdout"].startswith("## main\n M a\nA  staged\n?? new\ndiff --git a/a b/a")
    assert re.search(r"\+3\na\nb\nstaged\nv1\.2-1-g\w+-dirty\n$", result["stdout"])
    assert (result["stderr"], result["changes"], result["withheld"]) == ("", [], [])
    assert "does not exist in 'HEAD'" in project.sh("git show HEAD:.env")["stderr"]
    scan = "git fsck && git cat-file --batch-all-objects --batch && grep -rah '' .git"
    found = project.out(f"({scan}) | tr -cd '[:print:]'")
    assert "plain" in found
    assert not re.search(rf"{SECRET}|\.env|id_rsa", found)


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
