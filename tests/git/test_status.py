import os
import subprocess

import pytest

from support.trees import git, repository, write


def test_every_kind_of_change(tools, root):
    repository(root, {"a": "1\n", "b": "2\n", "c": "3\n", "old": "moved\n"})
    write(root, {"a": "staged\n", "added": "4\n"})
    git(root, "add", ".")
    git(root, "mv", "old", "new")
    write(root, {"a": "and again\n", "dir/untracked": ""})
    (root / "c").unlink()
    status = tools("git_status")
    assert status["staged"] == [
        {"path": "a", "change": "modified"},
        {"path": "added", "change": "added"},
        {"path": "new", "change": "renamed", "oldPath": "old"},
    ]
    assert status["unstaged"] == [
        {"path": "a", "change": "modified"},
        {"path": "c", "change": "deleted"},
    ]
    assert status["untracked"] == ["dir/untracked"]
    assert (status["isRepo"], status["branch"], status["note"]) == (True, "main", None)


def test_upstream_and_a_detached_head(tmp_path, tools, root):
    origin = repository(tmp_path / "origin", {})
    git(root, "clone", "-q", origin, ".")
    for folder in (origin, root, root):
        git(folder, "commit", "--allow-empty", "-m", folder.name)
    git(root, "fetch")
    git(root, "gc")
    status = tools("git_status")
    assert (status["upstream"], status["ahead"], status["behind"]) == ("origin/main", 2, 1)
    git(root, "checkout", "--detach")
    assert tools("git_status")["branch"] is None


def test_a_conflict_is_shown_unless_it_is_in_a_denied_file(tools, root):
    names = ("a.txt", "b.pem")
    repository(root, dict.fromkeys(names, "base\n"))
    for branch in ("theirs", "ours"):
        git(root, "checkout", "-b", branch, "main")
        git(write(root, {name: f"{branch} {name}\n" for name in names}), "commit", "-am", branch)
    with pytest.raises(subprocess.CalledProcessError):
        git(root, "merge", "theirs")
    git(write(root, {"a.new": "staged\n"}), "add", "a.new")
    assert tools("git_status")["conflicted"] == ["a.txt"]
    for mode in ("unstaged", "head", "staged"):
        diff = tools("git_diff", mode=mode)["diff"]
        assert ("+staged" if mode == "staged" else "+theirs a.txt") in diff
        assert "b.pem" not in diff


def test_a_long_status_comes_in_pages(tools, root):
    names = [f"{'n' * 100}{number:04}" for number in range(600)]
    write(repository(root, {"z": ""}), {"z": "edited", **dict.fromkeys(names, "")})
    pages = [tools("git_status")]
    assert pages[0]["unstaged"]
    while pages[-1]["hasMore"]:
        assert f"offset={pages[-1]['nextOffset']}" in pages[-1]["note"]
        pages.append(tools("git_status", offset=pages[-1]["nextOffset"]))
    assert [name for page in pages for name in page["untracked"]] == names


@pytest.mark.parametrize("name", ["git_status", "git_diff", "git_log"])
def test_no_repository_is_an_answer_and_a_broken_one_is_an_error(tools, root, name):
    assert tools(name)["isRepo"] is False
    write(repository(root, {}), {".git/HEAD": "nonsense"})
    assert tools.error(name)["error"] == "GIT_FAILED"


def test_the_repositorys_harmless_settings_count(tools, root):
    repository(root, {"a": "1\n"})
    os.chmod(root / "a", 0o755)
    assert tools("git_status")["unstaged"]
    git(root, "config", "core.fileMode", "false")
    assert not tools("git_status")["unstaged"]
