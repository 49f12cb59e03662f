"""What the gate lets through."""

import hashlib
import os
import sqlite3
from contextlib import closing

import pytest

from hitch.common.errors import Code, HitchError
from hitch.gate import apply as gate
from hitch.gate import journal
from hitch.gate.review import review_changes
from hitch.workspace.changeset import Change, FileContent, FolderContent, LinkContent
from support.trees import SECRET, git, repository, snapshot, write

NEW = FileContent.holding(b"new")
DENIED, PROTECTED = "ACCESS_DENIED_SENSITIVE_FILE", "PROTECTED_PATH"


def changes(tools, wanted):
    return [Change(tools.workspace.top().descend(p), after) for p, after in wanted.items()]


@pytest.fixture
def apply(tools):
    return lambda wanted: tools.gate.apply(tools.workspace, changes(tools, wanted), "test")


@pytest.fixture
def refusal(root, apply):
    """The code that refuses a changeset. Its innocent part must not land either."""

    def refusal(wanted):
        before = snapshot(root)
        with pytest.raises(HitchError) as caught:
            apply({"innocent": NEW, **wanted})
        assert snapshot(root) == before
        return caught.value.code

    return refusal


def test_files_folders_and_links_land(root, apply):
    write(root, {"old/a": "a"})
    script = FileContent(NEW.open, 3, 0o750, mtime_ns=10**18)
    apply(
        {
            "old/a": None,
            "old": None,
            "x/run": script,
            "x/l": LinkContent("run"),
            "e": FolderContent(0o700),
        }
    )
    found = snapshot(root)
    assert set(found) == {"x", "x/run", "x/l", "e"}
    assert (found["x/run"], found["e"]) == ((0o100750, b"new"), (0o40700, None))
    assert (root / "x/l").stat().st_mtime_ns == 10**18


def test_a_change_that_changes_nothing_is_not_recorded(tmp_path, apply):
    record = apply({"a": NEW})
    assert apply({"a": NEW, "gone": None}) is None
    assert os.listdir(tmp_path / "state/changes") == [record.id]


@pytest.mark.parametrize(
    ("wanted", "code"),
    [
        ({".env": NEW}, DENIED),
        ({".aws": FolderContent()}, DENIED),
        ({".aws": LinkContent("src")}, DENIED),
        ({"sub/.git": NEW}, DENIED),
        ({"sub/.GIT/config": NEW}, DENIED),
        ({"b/HEAD": NEW, "b/objects/x": NEW, "b/refs": FolderContent()}, DENIED),
        ({"b/head": NEW, "b/commondir": NEW}, DENIED),
        ({"HEAD": NEW, "objects": LinkContent("src"), "refs": LinkContent("src")}, DENIED),
        ({"almost/refs/x": NEW}, DENIED),
        ({"src/.vscode/tasks.json": NEW}, PROTECTED),
        ({".VSCode": LinkContent("src")}, PROTECTED),
        ({".mcp.json": None}, PROTECTED),
        ({"src/.c2cignore": NEW}, PROTECTED),
        ({".venv/bin/python": NEW}, PROTECTED),
        ({"node_modules": LinkContent("src")}, PROTECTED),
        ({"env/bin/python": NEW}, PROTECTED),
        ({"env/pyvenv.cfg": None}, PROTECTED),
        ({"src/a/b": NEW}, "NOT_A_DIRECTORY"),
        ({"src": NEW}, "NOT_A_FILE"),
        ({"pipe": NEW}, "NOT_A_FILE"),
    ],
)
def test_refused(root, refusal, wanted, code):
    names = ["src/a", ".mcp.json", "env/pyvenv.cfg", "almost/HEAD", "almost/objects/x"]
    os.mkfifo(write(root, dict.fromkeys(names, "")) / "pipe")
    assert refusal(wanted) == code


def test_their_ordinary_twins_land(root, apply):
    names = [".env.example", "cookies/a", ".gitignore", "b/HEAD", "b/refs/a", "target/a", "env/a"]
    apply(dict.fromkeys(names, NEW))
    assert {(root / name).read_bytes() for name in names} == {b"new"}


@pytest.mark.parametrize(
    "target", ["../../..", "../../other", "{}/app/a", "x/../../..", "../out", "../out/x"]
)
def test_a_link_cannot_leave_its_project(root, apply, refusal, target):
    repository(root / "app", {"a": "a"})
    (root / "app/out").symlink_to("../other")
    assert refusal({"app/d/l": LinkContent(target.format(root))}) == "PATH_OUTSIDE_WORKSPACE"
    apply({"app/d/l": LinkContent("../a")})
    assert (root / "app/d/l").read_text() == "a"


def test_links_cannot_leave_together_or_reach_a_secret(refusal):
    assert (
        refusal({"d/up": LinkContent(".."), "out": LinkContent("d/up/..")})
        == "PATH_OUTSIDE_WORKSPACE"
    )
    assert refusal({"l": LinkContent(".env")}) == DENIED


def test_the_folder_that_hooks_path_names_is_protected(root, apply, refusal):
    repository(root, {"a": ""})
    git(root, "config", "core.hooksPath", "tools/hooks")
    assert refusal({"Tools/Hooks/pre-commit": NEW}) == PROTECTED
    assert refusal({"tools": LinkContent("elsewhere")}) == PROTECTED
    assert apply({"tools/hooks.md": NEW})


def test_the_target_of_a_protected_link_is_protected(root, apply, refusal):
    (root / ".vscode").symlink_to("tools/editor")
    assert refusal({"tools/editor/tasks.json": NEW}) == PROTECTED
    assert apply({"tools/other": NEW})


def test_a_folder_that_holds_a_secret_outlives_its_removal(root, apply):
    write(root, {"config/.env": SECRET, "config/a": ""})
    apply({"config": None, "config/a": None})
    assert set(snapshot(root)) == {"config", "config/.env"}


def test_what_passes_is_complete_without_what_is_refused(tools):
    verdict = review_changes(tools.workspace, changes(tools, {"a/.idea/x": NEW, "b/c": NEW}))
    assert [str(change.path) for change in verdict.passed] == ["b", "b/c"]
    assert [str(refused.change.path) for refused in verdict.refused] == ["a/.idea/x"]


@pytest.mark.parametrize("name", ["edited", "created"])
def test_the_owners_newer_version_stays(root, tools, name):
    write(root, {"edited": "old"})
    basis = hashlib.sha256(b"old").hexdigest() if name == "edited" else None
    proposed = [*changes(tools, {"a": NEW}), Change(tools.workspace.resolve(name), NEW, basis)]
    before = snapshot(write(root, {name: "the owner's"}))
    with pytest.raises(HitchError) as caught:
        tools.gate.apply(tools.workspace, proposed, "test")
    assert (caught.value.code, snapshot(root)) == (Code.CONFLICT, before)


def test_a_symlink_swapped_in_after_the_check_takes_no_write(tmp_path, root, tools):
    (root / "d").mkdir()
    proposed = changes(tools, {"d/a": NEW})
    (root / "d").rename(tmp_path / "outside")
    (root / "d").symlink_to(tmp_path / "outside")
    with pytest.raises(HitchError):
        tools.gate.apply(tools.workspace, proposed, "test")
    assert snapshot(tmp_path / "outside") == {}


@pytest.mark.parametrize(("limit", "value"), [("MAX_CHANGES", 1), ("MAX_BYTES", 5)])
def test_limits(monkeypatch, apply, refusal, limit, value):
    monkeypatch.setattr(gate, limit, value)
    assert refusal({"a": NEW}) == "TOO_LARGE"
    assert apply({"a": NEW})


def test_the_journal_keeps_only_the_newest(tmp_path, monkeypatch, apply):
    monkeypatch.setattr(journal, "KEPT_CHANGESETS", 2)
    ids = [apply({name: NEW}).id for name in "abc"]
    assert set(os.listdir(tmp_path / "state/changes")) == set(ids[1:])


def test_a_newer_journal_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "changes.db")) as database:
        database.execute("PRAGMA user_version = 999")
    with pytest.raises(HitchError) as caught:
        journal.Journal(tmp_path)
    assert caught.value.code is Code.STATE_UNREADABLE
