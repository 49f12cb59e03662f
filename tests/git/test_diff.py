import os
import unicodedata

import pytest

from hitch.git import diff
from hitch.git.repository import discover_registration
from hitch.policy.settings import Host
from support.local import Tools
from support.trees import git, repository, write

NFD = unicodedata.normalize("NFD", "café.txt")
AWKWARD = ["..notes.txt", "-rf", 'a"b.txt', "设计.md", NFD, "*", ":(top)x", "a b/c\n\x01\\d"]


def pages(tools, name, **arguments):
    found = [tools(name, **arguments)]
    while found[-1]["hasMore"]:
        found.append(tools(name, **arguments, offset=found[-1]["nextOffset"]))
    return [page["diff"] for page in found]


def added(tools, **arguments):
    lines = tools("git_diff", **arguments)["diff"].splitlines()
    return {line[1:] for line in lines if line.startswith("+") and not line.startswith("+++")}


@pytest.mark.parametrize("committed", [True, False], ids=["with a commit", "no commit yet"])
def test_each_mode(tools, root, committed):
    git(root, "init")
    if committed:
        repository(root, {})
    write(root, {"new": "new\n", ".git/info/exclude": "*.o\n", "a.o": "ignored\n"})
    assert added(tools, mode="head") == {"new"}
    git(write(root, {"a": "staged\n"}), "add", "a")
    assert added(tools, mode="head") == {"new", "staged"}
    write(root, {"a": "staged\nunstaged\n"})
    assert added(tools) == {"unstaged"}
    assert added(tools, mode="staged") == {"staged"}
    assert added(tools, mode="head") == {"new", "staged", "unstaged"}


def test_it_is_what_git_itself_would_say(tools, root):
    repository(root, {"a": "1\n", "gone": "2\n", "old": "3\n" * 9, "kind": "4\n", "same": "5\n"})
    write(root, {"a": "one", "empty": "", "bin": b"\0\1", "same": "5\n", "run": "6\n"})
    (root / "run").chmod(0o755)
    (root / "old").rename(root / "new")
    for name in ("gone", "kind"):
        (root / name).unlink()
    for name in ("kind", "link"):
        (root / name).symlink_to(f"to-{name}")
    ours = tools("git_diff", mode="head")
    git(root, "add", "-A")
    assert (ours["diff"], ours["withheld"]) == (git(root, "diff", "HEAD"), 0)


def test_a_5_mb_diff_is_paged_whole(tools, root):
    repository(root, {"big": ""})
    write(root, {"big": "".join(f'{n} "设" {"x" * 990}\n' for n in range(5000))})
    found = pages(tools, "git_diff", max_bytes=262_144)
    assert "".join(found) == git(root, "diff")
    assert all(page.endswith("\n") for page in found)


@pytest.mark.parametrize(
    "content",
    [b"fatal: not a git repository\n", b"caf\xe9\n" * 500, "设" * 2000, "diff --git a/x b/x\n"],
    ids=["git's own words", "Latin-1", "one long line", "a header"],
)
def test_any_content_is_paged_whole(tools, root, content):
    write(repository(root, {"a": ""}), {"a": content})
    assert "".join(pages(tools, "git_diff", max_bytes=1024)) == git(root, "diff")


def test_a_page_of_control_characters_fits_a_reply(tools, root):
    write(repository(root, {"a": ""}), {"a": "\x01" * 30_000})
    assert "".join(pages(tools, "git_diff")) == git(root, "diff")


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_names(tools, root, name):
    asked = unicodedata.normalize("NFC", name)
    write(repository(root, {"other": ""}), {name: "mine\n", "other": "other\n"})
    assert tools("git_status")["untracked"] == [name]
    assert added(tools, mode="head", path=asked) == {"mine"}
    repository(root, {})
    assert len(tools("git_log", path=asked)["commits"]) == 1
    assert "+mine" in tools("git_log", ref="HEAD", path=asked)["diff"]


def test_a_name_that_is_not_utf_8(tools, root):
    write(repository(root, {}), {os.fsdecode(b"caf\xe9"): "mine\n"})
    assert added(tools, mode="head") == {"mine"}
    assert r"+++ b/caf\xe9" in tools("git_diff", mode="head")["diff"]


def test_a_filtered_file_is_not_compared_with_its_stored_form(tools, root):
    repository(root, {".gitattributes": "*.dat filter=crypt\n", "a.dat": "cipher\n", "b": ""})
    write(root, {"a.dat": "plain\n", "b": "text\n", "new.dat": "plain\n"})
    for mode in ("unstaged", "head"):
        assert added(tools, mode=mode) == {"text"}
        assert "a.dat\nNot compared" in tools("git_diff", mode=mode)["diff"]
    changes = [entry["change"] for entry in tools("git_status")["unstaged"]]
    assert changes == ["possibly modified", "modified"]


@pytest.mark.parametrize("place", ["above", "index", "info", "global", "macro", "linked"])
def test_a_filter_is_found_wherever_git_reads_attributes(tmp_path, root, place):
    rule = "*.dat filter=crypt\n"
    repository(root, {"app/d/a.dat": "cipher\n", "empty": ""})
    host = Host(git_attributes=rule) if place == "global" else None
    tools = Tools(tmp_path / "state", discover_registration(root / "app"), host=host)
    write(root, {"app/d/a.dat": "plain\n"})
    assert added(tools) == (set() if host else {"plain"})
    files = {
        "above": {".gitattributes": rule},
        "info": {".git/info/attributes": rule},
        "macro": {".gitattributes": "[attr]x filter=c\n", "app/d/.gitattributes": "*.dat x\n"},
    }
    write(root, files.get(place, {}))
    if place in ("index", "linked"):
        git(write(root, {"app/d/.gitattributes": rule}), "add", "app/d/.gitattributes")
        (root / "app/d/.gitattributes").unlink()
    if place == "linked":
        (root / "app/d/.gitattributes").symlink_to(root / "empty")
    assert "a.dat\nNot compared" in tools("git_diff", path="d/a.dat")["diff"]


def test_too_many_new_files(tools, root, monkeypatch):
    monkeypatch.setattr(diff, "MAX_NEW_FILES", 1)
    write(repository(root, {}), {"a": "1\n", "b": "2\n"})
    assert "`path`" in tools.error("git_diff", mode="head")["hint"]
    assert added(tools, mode="head", path="a") == {"1"}
