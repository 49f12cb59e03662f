"""Ranges, searches, blame and old files, compared with what git itself answers."""

import os
import subprocess

import pytest

from hitch.common.errors import Code
from hitch.git import blame, pickaxe, reports, tree_files
from hitch.git.process import GitTimeoutError
from support.trees import commit_files, git, repository, write

LINES = "".join(f"line {number}\n" for number in range(12))


@pytest.fixture
def forked(root):
    """`main` has renamed a file and merged `side`, which has one more commit."""
    repository(root, {"old": LINES, "d/b": "b\n"})
    git(root, "switch", "-c", "side")
    commit_files(root, "Side", {"old": f"{LINES}needle\n"})
    git(root, "switch", "main")
    commit_files(root, "Main", {"old": None, "d/new": f"first\n{LINES}", "d/b": "--needle\n"})
    git(root, "merge", "side", "-m", "Merge")
    git(root, "tag", "-am", "A tag", "v1")
    git(root, "switch", "side")
    commit_files(root, "Later", {"c": "needle\n"})
    git(root, "switch", "main")
    return root


def pages(tools, **arguments):
    found = [tools("git_log", **arguments)]
    while found[-1]["hasMore"]:
        found.append(tools("git_log", **arguments, offset=found[-1]["nextOffset"]))
    return found


def logged(tools, **arguments):
    return [commit["id"] for page in pages(tools, **arguments) for commit in page["commits"]]


def git_log(root, *arguments):
    return git(root, "log", "--format=%H", *arguments).split()


def test_ranges(tools, forked):
    for ref in ("main..side", "side..v1", "main...side", "side...", "..side", "HEAD~2..HEAD^2"):
        assert logged(tools, ref=ref, limit=2) == git_log(forked, ref)
        assert tools("git_diff", ref=ref)["diff"] == git(forked, "diff", ref)
    assert logged(tools, ref="side..", path="d") == git_log(forked, "side..", "--", "d")
    assert tools("git_diff", ref="side..", path="d")["diff"] == git(forked, "diff", "side..", "d")


def test_one_revision_against_the_index_and_the_disk(tools, forked):
    git(write(forked, {"d/b": "staged\n"}), "add", "d/b")
    write(forked, {"d/b": "unstaged\n", "untracked": "u\n"})
    unstaged, staged, head = (
        tools("git_diff", ref="side", mode=mode)["diff"] for mode in ("unstaged", "staged", "head")
    )
    assert unstaged == git(forked, "diff", "side")
    assert staged == git(forked, "diff", "--cached", "side")
    git(forked, "add", "-A")
    assert head == git(forked, "diff", "side")


def test_three_dots_need_a_common_ancestor(tools, root):
    git(repository(root, {"a": "1\n"}), "switch", "--orphan", "other")
    assert tools("git_log", ref="main")["commit"]["subject"] == "First"
    commit_files(root, "Other", {})
    assert "common ancestor" in tools.error("git_diff", ref="main...other")["message"]


def test_an_old_commit_is_found_although_dates_are_out_of_order(tools, root):
    def commit(seconds):
        dated = os.environ | {"GIT_COMMITTER_DATE": f"{seconds} +0000"}
        identity = ("-c", "user.name=T", "-c", "user.email=t@example.com")
        command = ["git", *identity, "commit", "-qm", str(seconds), "--allow-empty"]
        subprocess.run(command, cwd=root, env=dated, check=True)

    git(root, "init")
    for seconds in (2_000_000_000, *range(1_000_000_000, 1_000_000_009)):
        commit(seconds)
    assert tools("git_log", ref=git_log(root)[-1])["commit"]["subject"] == "2000000000"


def test_the_branches(tools, forked, monkeypatch):
    git(forked, "update-ref", "refs/remotes/origin/x", "side")
    git(forked, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/x")
    status = tools("git_status")
    assert (status["branches"], status["remoteBranches"]) == (["main", "side"], ["origin/x"])
    monkeypatch.setattr(reports, "BRANCHES_CHARS", 11)
    status = tools("git_status")
    assert (len(status["branches"]), status["note"][:10]) == (1, "Of 2 local")


def test_a_search(tools, forked):
    for text in ("needle", "--needle", "line 3", "line 1\nline 2", "n.edle", "--output=x"):
        assert logged(tools, search=text, limit=1) == git_log(forked, f"-S{text}")
    assert logged(tools, search="needle", path="d") == git_log(forked, "-Sneedle", "--", "d")
    for ref in ("side", "main..side"):
        assert logged(tools, search="needle", ref=ref) == git_log(forked, "-Sneedle", ref)
    assert tools.error("git_log", search="a\0")["error"] == "INVALID_ARGUMENTS"
    assert tools.error("git_log", search="a", blame="d/b")["error"] == "INVALID_ARGUMENTS"


@pytest.mark.parametrize(("limit", "value"), [("SEARCH_SECONDS", 0), ("MAX_COMMITS", 1)])
def test_a_long_search_goes_on_where_it_ended(tools, forked, monkeypatch, limit, value):
    monkeypatch.setattr(pickaxe, "FIRST_BATCH", 1)
    monkeypatch.setattr(pickaxe, limit, value)
    assert "The latest 1 commits are searched" in tools("git_log", search="needle")["note"]
    assert logged(tools, search="needle") == git_log(forked, "-Sneedle")


def test_a_search_that_is_stopped_keeps_what_it_has(tools, forked, monkeypatch):
    real = pickaxe.find_withheld

    def run_out_of_time(private, path_filter, commits):
        if len(commits) > 2:
            raise GitTimeoutError(Code.GIT_FAILED, "Too slow.", "Ask for less.")
        return real(private, path_filter, commits)

    monkeypatch.setattr(pickaxe, "find_withheld", run_out_of_time)
    assert tools.error("git_log", search="needle")["message"] == "Too slow."
    commit_files(forked, "Newest", {"e": "needle\n"})
    monkeypatch.setattr(pickaxe, "FIRST_BATCH", 2)
    page = tools("git_log", search="needle")
    assert ([each["subject"] for each in page["commits"]], page["nextOffset"]) == (["Newest"], 2)


def assert_blames_as_git(tools, root, path, *ref):
    found = pages(tools, blame=path, ref=ref[0] if ref else None)
    hunks = [hunk for page in found for hunk in page["blame"]]
    ours = [h["commit"] or "0" * 40 for h in hunks for _ in range(h["startLine"], h["endLine"] + 1)]
    theirs = git(root, "blame", "-ls", "--root", *ref, "--", path).splitlines()
    assert ours == [line[:40] for line in theirs]
    for page in found:
        assert {c["id"] for c in page["commits"]} == {h["commit"] for h in page["blame"]} - {None}
    return "".join(hunk["content"] for hunk in hunks)


def test_blame_through_a_rename_a_merge_and_an_edit(tools, forked, monkeypatch):
    monkeypatch.setattr(blame, "PAGE_LINES", 5)
    edited = f"first\nmine\n{LINES}needle\n"
    write(forked, {"d/new": edited})
    assert assert_blames_as_git(tools, forked, "d/new") == edited
    assert assert_blames_as_git(tools, forked, "old", "side") == f"{LINES}needle\n"
    assert tools("git_log", blame="d/new", offset=99)["blame"] == []


@pytest.mark.parametrize("name", ["-L1", "*", ":(top)x", 'a"b\n设\\c/d'])
def test_awkward_names(tools, root, name):
    # In a path that is not on disk, a backslash is taken for Windows' separator.
    old = f"{name}.old".replace("\\", "")
    repository(root, {old: LINES, "x": "other\n"})
    commit_files(root, "Copy", {name: f"{LINES}end\n"})
    (root / old).unlink()
    git(root, "commit", "-qa", "--amend", "-m", "Rename")
    subjects = [each["subject"] for each in tools("git_log", blame=name)["commits"]]
    assert subjects == ["First", "Rename"]
    assert tools("read_file", path=old, ref="HEAD~1")["content"] == LINES


def test_blame_fits_a_reply_and_refuses_what_has_no_lines(tools, root):
    repository(root, {"long": ('"' * 1000 + "\n") * 100, "binary": b"\0", "empty": ""})
    assert assert_blames_as_git(tools, root, "long").count("…\n") == 100
    assert tools("git_log", blame="empty")["totalLines"] == 0
    write(root, {"new": "new\n"})
    errors = [tools.error("git_log", blame=path)["error"] for path in ("binary", "new", ".")]
    assert errors == ["BINARY_FILE", "FILE_NOT_FOUND", "NOT_A_FILE"]


def test_an_old_file_is_read_like_one_on_disk(tools, root, monkeypatch):
    files = {"d/a": LINES, "latin": b"caf\xe9\n", "i.png": b"\x89PNG\r\n\x1a\n\0\0"}
    repository(root, files)
    calls = [
        {"path": "d/a", "start_line": 3, "end_line": 4},
        {"path": f"{root}/d/a"},
        {"path": "latin", "encoding": "latin-1"},
        {"path": "i.png"},
    ]
    before = [tools("read_file", **call) for call in calls]
    commit_files(root, "Gone", dict.fromkeys(files))
    assert [tools("read_file", **call, ref="HEAD~1") for call in calls] == before
    assert tools.error("read_file", path="d/a", ref="HEAD")["error"] == "FILE_NOT_FOUND"
    assert tools.error("read_file", path="d", ref="HEAD~1")["error"] == "NOT_A_FILE"
    monkeypatch.setattr(tree_files, "MAX_BLOB_BYTES", 10)
    assert tools.error("read_file", path="d/a", ref="HEAD~1")["error"] == "TOO_LARGE"


@pytest.mark.parametrize("target", [None, "other", "/"])
def test_a_folder_that_became_a_file_or_a_symlink(tools, root, target):
    repository(root, {"d/a": "old\n", "other/a": "other\n"})
    commit_files(root, "Gone", {"d/a": None})
    (root / "d").symlink_to(target) if target else write(root, {"d": ""})
    assert tools("read_file", path="d/a", ref="HEAD~1")["content"] == "old\n"


def test_an_unknown_id_may_be_a_commands_own(tools, forked):
    assert "ids of its own" in tools.error("git_log", ref="82420a7")["hint"]
    assert "ids of its own" not in tools.error("git_log", ref="stable")["hint"]
