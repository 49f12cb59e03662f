"""`hitch policy allow` reveals what was named, in one workspace, and a fixture as committed."""

import pytest

from hitch.workspace.scanning import Scanner
from support.trees import SECRET, git, repository, write

FIXTURES = {"tests/.env": "A=1\n", "tests/certs/a.pem": "x", "tests/.ssh/id_rsa": "x"}


def readable(machine, path, root=None):
    tools = machine.tools(root)
    by_tool = not tools.outcome("read_file", path=path).is_error
    by_command = Scanner().scan(tools.workspace.top()).kind(path) == "file"
    assert by_tool == by_command
    return by_tool


@pytest.fixture
def other(machine, root):
    folder = write(machine.folder / "other", {".env": SECRET})
    machine.set(roots=(str(root), str(folder)))
    return folder


def test_it_holds_in_one_workspace_and_leaves_the_others_builds_current(machine, root, other):
    def digest():
        return Scanner().scan(machine.tools(other).workspace.top()).rules_digest

    before = digest()
    write(root, {".env": "x"})
    assert machine("policy", "allow", root / ".env")["workspace"] == str(root)
    assert readable(machine, ".env")
    assert not readable(machine, ".env", other)
    assert digest() == before


def test_everywhere_holds_in_all(machine, root, other):
    write(root, {".env": "x"})
    machine("policy", "allow", root / ".env", "--everywhere")
    assert readable(machine, ".env", other)


def test_a_folder_gives_the_hidden_files_that_it_has_now(machine, root):
    write(root, {"tests/certs/a.pem": "x", "tests/certs/ca/b.key": "x", "c.pem": SECRET})
    answer = machine("policy", "allow", root / "tests/certs")
    assert answer["allowed"] == ["tests/certs/a.pem", "tests/certs/ca/b.key"]
    write(root, {"tests/certs/later.pem": SECRET})
    paths = [*answer["allowed"], "tests/certs/later.pem", "c.pem"]
    assert [readable(machine, path) for path in paths] == [True, True, False, False]


def test_an_ignored_settings_file_can_be_allowed(machine, root):
    write(root, {".gitignore": "db.yml", "db.yml": "x"})
    assert not readable(machine, "db.yml")
    machine("policy", "allow", root / "db.yml")
    assert readable(machine, "db.yml")


def test_tracked_takes_the_committed_files_only(machine, root, monkeypatch):
    write(repository(root, FIXTURES), {".env": SECRET, "tests/.ssh/mine": SECRET})
    monkeypatch.chdir(root)
    assert machine("policy", "allow", "--tracked")["allowed"] == sorted(FIXTURES)
    assert all(readable(machine, path) for path in FIXTURES)
    assert not readable(machine, ".env")
    assert not readable(machine, "tests/.ssh/mine")


@pytest.mark.parametrize(
    "commands",
    [
        [],
        [("update-index", "--assume-unchanged", "tests/.env")],
        [("rm", "-q", "--cached", "-f", "tests/.env")],
        [("add", "tests/.env"), ("restore", "--source=HEAD", "tests/.env")],
    ],
)
def test_a_fixture_is_hidden_again_once_it_holds_something_else(machine, root, commands):
    repository(root, FIXTURES)
    machine("policy", "allow", root / "tests/.env")
    assert readable(machine, "tests/.env")
    write(root, {"tests/.env": SECRET})
    for command in commands:
        git(root, *command)
    assert not readable(machine, "tests/.env")
    assert SECRET not in machine.tools().outcome("git_diff", mode="staged").text
    assert "not the committed one" in machine.text("policy", "explain", root / "tests/.env")


def test_a_fixture_stays_allowed_with_crlf_after_a_commit_and_after_the_models_edit(machine, root):
    repository(root, FIXTURES)
    machine("policy", "allow", root / "tests/.env")
    write(root, {"tests/.env": "A=1\r\n"})
    assert readable(machine, "tests/.env")
    write(root, {"tests/.env": "A=2\n"})
    git(root, "commit", "-qam", "Another value")
    assert readable(machine, "tests/.env")
    machine("policy", "allow", root / "tests/certs")
    edit = {"path": "tests/certs/a.pem", "action": "update", "oldText": "x", "newText": "y"}
    machine.tools()("apply_patch", edits=[edit])
    assert readable(machine, "tests/certs/a.pem")


def test_a_fixture_that_differs_already_is_refused(machine, root):
    write(repository(root, FIXTURES), {"tests/.env": SECRET})
    error = machine("policy", "allow", root / "tests/.env")["error"]
    assert "Restore the committed content" in error["hint"]
    assert machine.instance.config().policy is None
