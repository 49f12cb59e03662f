"""A denied file's name and content appear in no reply."""

import pytest

from support.trees import SECRET, git, repository, write

CONTENT = "".join(f"{SECRET} {number}\n" for number in range(20))


def shown(tools, name, withheld=1, **arguments):
    outcome = tools.outcome(name, **arguments)
    assert not any(word in outcome.text for word in (SECRET, ".env", ".npmrc", ".aws", "Cookies"))
    assert outcome.data["withheld"] == withheld
    assert f"withholds {withheld}" in outcome.data["note"]
    return outcome.text


@pytest.mark.parametrize("denied", [".env", "sub/.aws/config"])
def test_a_tracked_secret_that_changed(tools, root, denied):
    write(repository(root, {denied: "", "a": ""}), {denied: CONTENT, "a": "visible\n"})
    assert SECRET in git(root, "diff")
    shown(tools, "git_status")
    assert "+visible" in shown(tools, "git_diff")
    git(root, "add", ".")
    assert "+visible" in shown(tools, "git_diff", mode="staged")
    assert "+visible" in shown(tools, "git_diff", mode="head")
    git(root, "commit", "-m", "Second")
    assert "+visible" in shown(tools, "git_log", ref="HEAD")


def test_a_new_secret(tools, root):
    write(repository(root, {}), {".env": CONTENT, "a": "visible\n"})
    shown(tools, "git_status")
    assert "+visible" in shown(tools, "git_diff", mode="head")


@pytest.mark.parametrize("path", [".", "n.txt"])
def test_a_renamed_secret(tools, root, path):
    repository(root, {".npmrc": CONTENT})
    (root / ".npmrc").unlink()
    write(root, {"n.txt": f"{CONTENT}more\n"})
    shown(tools, "git_diff", mode="head", path=path)
    git(root, "add", "-A")
    shown(tools, "git_status")
    shown(tools, "git_diff", mode="staged", path=path)
    git(root, "commit", "-m", "Second")
    shown(tools, "git_log", ref="HEAD", path=path)


def test_a_copy_of_a_secret_that_changed(tools, root):
    write(repository(root, {".env": CONTENT}), {".env": f"{CONTENT}more\n", "copy": CONTENT})
    shown(tools, "git_diff", withheld=2, mode="head")


def test_a_file_that_became_a_folder_holding_a_secret(tools, root):
    git(repository(root, {"conf": "visible\n"}), "rm", "conf")
    git(write(root, {"conf/.env": CONTENT}), "add", ".")
    assert "-visible" in shown(tools, "git_diff", mode="staged", path="conf")


def test_a_folder_in_place_of_a_deleted_secret(tools, root):
    git(repository(root, {"Cookies": CONTENT}), "rm", "Cookies")
    (root / "Cookies").mkdir()
    shown(tools, "git_log", ref="HEAD")


def test_a_c2cignore_reaches_back_into_history(tools, root):
    repository(root, {"sub/notes": CONTENT})
    assert SECRET in tools("git_log", ref="HEAD")["diff"]
    write(root, {"sub/.c2cignore": "notes\n"})
    shown(tools, "git_log", ref="HEAD")


def test_a_replacement_object_is_not_used(tools, root):
    repository(root, {".env": CONTENT, "a": "visible\n"})
    git(root, "replace", *git(root, "rev-parse", "HEAD:a", "HEAD:.env").split())
    assert SECRET in git(root, "show", "HEAD:a")
    assert "+visible" in shown(tools, "git_log", ref="HEAD")


@pytest.mark.parametrize("target", ["HEAD:.env", "HEAD^{tree}"])
def test_a_blob_or_tree_cannot_be_named(tools, root, target):
    git(repository(root, {".env": CONTENT}), "tag", "tagged", target)
    for ref in ("tagged", git(root, "rev-parse", target).strip()):
        assert "No commit is called" in tools.error("git_log", ref=ref)["message"]


@pytest.mark.parametrize("name", ["git_status", "git_diff", "git_log"])
def test_a_denied_path_cannot_be_asked_for(tools, root, name):
    repository(root, {".env": CONTENT})
    assert tools.error(name, path=".env")["error"] == "ACCESS_DENIED_SENSITIVE_FILE"
