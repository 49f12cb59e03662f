import pytest

from support.trees import git, repository, write


def commit(root, message, files):
    git(write(root, files), "add", "-A")
    git(root, "commit", "--allow-empty", "-m", message)


def subjects(reply):
    return [each["subject"] for each in reply["commits"]]


def test_the_list_by_pages_and_by_path(tools, root):
    git(root, "init")
    assert tools("git_log")["commits"] == []
    for message, files in (("One", {"a": "1"}), ("Two", {"b": "2"}), ("Three", {})):
        commit(root, message, files)
    first = tools("git_log", limit=2)
    rest = tools("git_log", limit=2, offset=first["nextOffset"])
    assert (subjects(first), subjects(rest), rest["hasMore"]) == (["Three", "Two"], ["One"], False)
    assert subjects(tools("git_log", path="a")) == ["One"]


def test_one_commit(tools, root):
    repository(root, {"a": "1\n"})
    commit(root, "Second\n\nThe reason.", {"a": "2\n"})
    git(root, "tag", "-am", "A tag", "v1.0")
    for ref in ("HEAD", "main", "v1.0", git(root, "rev-parse", "--short", "HEAD").strip()):
        shown = tools("git_log", ref=ref)
        assert (shown["commit"]["subject"], shown["commit"]["body"]) == ("Second", "The reason.")
        assert shown["diff"] == git(root, "diff", "HEAD~", "HEAD")
    assert "+1\n" in tools("git_log", ref="HEAD~1")["diff"]


def test_a_merge_is_compared_with_its_first_parent(tools, root):
    git(repository(root, {}), "checkout", "-b", "side")
    commit(root, "Side", {"side": "side\n"})
    git(root, "checkout", "main")
    commit(root, "Main", {"main": "main\n"})
    git(root, "merge", "side", "-m", "Merge")
    assert tools("git_log", ref="HEAD")["diff"] == git(root, "diff", "HEAD^", "HEAD")


def test_long_messages_and_diffs_fit_a_reply(tools, root):
    repository(root, {})
    for number in range(70):
        git(root, "commit", "--allow-empty", "-m", f"{number} {'s' * 400}")
    commit(root, "s" * 30_000 + "\n\n" + '"' * 30_000, {"a": "line\n" * 5000})
    listed = tools("git_log", limit=100)
    assert listed["nextOffset"] == len(listed["commits"]) < 72
    first = tools("git_log", ref="HEAD")
    rest = tools("git_log", ref="HEAD", offset=first["nextOffset"])
    last = tools("git_log", ref="HEAD", offset=rest["nextOffset"] or rest["totalBytes"])
    assert first["diff"] + rest["diff"] + last["diff"] == git(root, "diff", "HEAD~", "HEAD")


@pytest.mark.parametrize(
    "ref", ["--output=x", "-p", "HEAD:a", ":/First", "HEAD^{tree}", "..-p", "^HEAD", "a\0"]
)
def test_a_ref_that_is_not_one_commits_name_is_refused(tools, root, ref):
    repository(root, {"a": ""})
    assert tools.error("git_log", ref=ref)["error"] == "INVALID_ARGUMENTS"
    assert not (root / "x").exists()


@pytest.mark.parametrize("ref", ["nowhere", "HEAD~9", "f" * 40])
def test_an_unknown_ref(tools, root, ref):
    repository(root, {})
    assert "No commit is called" in tools.error("git_log", ref=ref)["message"]
