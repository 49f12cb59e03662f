"""A small settings file that git ignores is hidden, whatever the model does to .gitignore."""

import pytest

from hitch.git.hidden_files import MAX_SETTINGS_BYTES
from hitch.git.repository import discover_registration
from hitch.policy.settings import Host
from hitch.reading.hidden import summarize_hidden
from hitch.workspace import watching, write_history
from hitch.workspace.scanning import Scanner
from support.local import Tools
from support.trees import SECRET, git, repository, write

DATABASE = "config/database.yml"


def visible(tools, path):
    by_tool = not tools.outcome("read_file", path=path).is_error
    by_command = Scanner().scan(tools.workspace.top()).kind(path) == "file"
    assert by_tool == by_command
    return by_tool


def replace(tools, path, text):
    exists = tools.workspace.resolve(path).kind == "file"
    edits = [{"path": path, "action": "delete"}] * exists
    edits += [{"path": path, "action": "create", "newText": text}] * (text is not None)
    return tools("apply_patch", edits=edits)


@pytest.fixture
def project(root):
    repository(root, {".gitignore": f"/{DATABASE}\n", "config/app.yml": "x"})
    return write(root, {DATABASE: SECRET})


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        (DATABASE, DATABASE),
        (DATABASE, f"{DATABASE}.bak"),
        ("*.local.*", "web/app.local.json"),
        ("my-project-1a2b3c.json", "api/my-project-1a2b3c.json"),
        ("config.py", "app/config.py"),
        (".deployrc", ".deployrc"),
        ("instance/", "instance/app.cfg"),
        ("private/*", "private/eu/db.toml"),
        (".tool/", ".tool/config.json"),
        ("target/\napplication-local.yml", "target/classes/application-local.yml"),
    ],
)
def test_hidden(tools, root, pattern, path):
    write(repository(root, {".gitignore": pattern}), {path: SECRET})
    assert not visible(tools, path)


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("*.log", "config.log"),
        ("*.json", "coverage.json"),
        ("*.json", "package-lock.json"),
        ("data/*.json", "data/users.json"),
        ("dist/", "dist/config.json"),
        ("experiments/", "experiments/run1/params.yml"),
        ("generated/*", "generated/api.json"),
        ("_version.py", "app/_version.py"),
        ("config.h", "config.h"),
        ("*.yml\n!new.yml", "new.yml"),
        ("other", "new.yml"),
    ],
)
def test_logs_data_output_and_new_source_are_visible(tools, root, pattern, path):
    write(repository(root, {".gitignore": pattern}), {path: "x"})
    assert visible(tools, path)


def test_a_tracked_or_a_large_file_is_visible(tools, root):
    repository(root, {".gitignore": "*.yml", "a.yml": "x"})
    write(root, {"b.yml": "x" * (MAX_SETTINGS_BYTES + 1), "c.yml": "x" * MAX_SETTINGS_BYTES})
    assert [visible(tools, name) for name in ("a.yml", "b.yml", "c.yml")] == [True, True, False]


def test_no_tool_shows_or_replaces_it(tools, project):
    replies = [
        tools.outcome("list_directory", path="config", include_ignored=True),
        tools.outcome("search_workspace", query=SECRET[:8], include_ignored=True),
    ]
    assert not any("database" in reply.text or SECRET in reply.text for reply in replies)
    for edit in ({"action": "delete"}, {"action": "move", "newPath": "a.txt"}):
        error = tools.error("apply_patch", edits=[{"path": DATABASE, **edit}])
        assert error["error"] == "ACCESS_DENIED_SENSITIVE_FILE"


def test_gits_other_ignore_files_count(tmp_path, root):
    repository(root, {".gitignore": "app/a.ini", "app/main.py": "x"})
    write(root, {".git/info/exclude": "b.ini"} | {f"app/{n}.ini": SECRET for n in "abcd"})
    tools = Tools(
        tmp_path / "state", discover_registration(root / "app"), host=Host(git_excludes="c.ini")
    )
    assert [visible(tools, f"{n}.ini") for n in "abcd"] == [False, False, False, True]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".gitignore", "\n"),
        (".gitignore", None),
        (".gitignore", f"/{DATABASE}\n!*.yml\n"),
        ("config/.gitignore", "!database.yml\n"),
    ],
)
def test_the_model_cannot_reveal_it_even_across_a_restart(tmp_path, tools, project, path, text):
    replace(tools, path, text)
    for each in (tools, Tools(tmp_path / "state", project)):
        assert not visible(each, DATABASE)
        for name, arguments in (("git_status", {}), ("git_diff", {"mode": "head"})):
            assert SECRET not in each.outcome(name, **arguments).text


def test_nor_by_committing_everything(tools, project):
    git(project, "config", "user.name", "Test")
    git(project, "config", "user.email", "test@example.com")
    replace(tools, ".gitignore", "\n")
    tools("git_commit", message="Tidy", paths=["."])
    assert DATABASE not in git(project, "ls-files")
    assert not visible(tools, DATABASE)


def test_nor_by_making_it_look_like_output(tools, root):
    write(repository(root, {".gitignore": "api/prod.yml\n"}), {"api/prod.yml": SECRET})
    replace(tools, ".gitignore", "api/prod.yml\napi/\n")
    assert not visible(tools, "api/prod.yml")


def test_nor_one_that_the_owner_makes_later(tools, project):
    (project / DATABASE).unlink()
    replace(tools, ".gitignore", "\n")
    write(project, {DATABASE: SECRET})
    assert not visible(tools, DATABASE)


def test_nor_by_more_versions_than_are_kept(tools, project, monkeypatch):
    monkeypatch.setattr(write_history, "MAX_IGNORE_VERSIONS", 2)
    for text in ("a", "b", "later.yml", "c"):
        replace(tools, ".gitignore", text)
    write(project, {"later.yml": SECRET})
    assert [visible(tools, p) for p in (DATABASE, "later.yml", "config/app.yml")] == [0, 0, 1]


def test_the_owner_reveals_it_by_tracking_it_or_by_an_edit_of_their_own(tools, project):
    write(project, {".gitignore": ""})
    assert visible(tools, DATABASE)
    write(project, {".gitignore": "*.yml"})
    git(project, "add", "-f", DATABASE)
    assert visible(tools, DATABASE)


def test_what_hitch_wrote_is_visible_until_the_owner_fills_it_in(tmp_path, tools, project):
    (project / DATABASE).unlink()
    replace(tools, DATABASE, "password: TODO\n")
    assert visible(Tools(tmp_path / "state", project), DATABASE)
    write(project, {DATABASE: f"password: {SECRET}\n"})
    assert not visible(tools, DATABASE)


def test_a_kept_scan_follows_edits_that_change_no_folder(tools, project, monkeypatch):
    monkeypatch.setattr(watching, "SETTLED_NS", 0)
    write(project, {"config/b.yml": "x"})
    scanner = Scanner()

    def hidden():
        return scanner.scan(tools.workspace.top()).hidden_for_content

    assert hidden() == hidden() == {DATABASE}
    write(project, {".gitignore": "*.yml"})
    assert hidden() == {DATABASE, "config/b.yml"}
    write(project, {"config/b.yml": "x" * (MAX_SETTINGS_BYTES + 1)})
    assert hidden() == {DATABASE}
    git(project, "add", "-f", DATABASE)
    assert hidden() == set()


def test_the_summary_for_the_owner_has_each_hidden_file_once(tools, project):
    write(project, {".aws/config": "x", "certs/test.pem": "x", "prod.env": SECRET})
    git(project, "add", "certs")
    found = summarize_hidden(tools.workspace)
    assert (found.tracked, found.ignored) == (["certs/test.pem"], [DATABASE])
    assert found.secrets == [".aws", "prod.env"]
