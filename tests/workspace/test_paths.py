"""Checked paths, projects, and choosing a workspace."""

import os

import pytest

from hitch.common.errors import HitchError
from hitch.workspace.paths import MAX_DEPTH
from hitch.workspace.projects import installed_folder, project_of
from hitch.workspace.root import FileKind
from support.local import Tools
from support.trees import SECRET, git, write

DENIED, OUTSIDE = "ACCESS_DENIED_SENSITIVE_FILE", "PATH_OUTSIDE_WORKSPACE"


def refusal(function, *arguments):
    with pytest.raises(HitchError) as caught:
        function(*arguments)
    return caught.value.code


@pytest.fixture
def workspace(tmp_path, root, tools):
    write(root, {"src/a.py": "a", ".env": SECRET, ".ssh/config": SECRET})
    write(tmp_path, {"outside/a.py": SECRET})
    return tools.workspace


@pytest.mark.parametrize(
    "text",
    ["./src//a.py", " src/a.py\n", "src\\a.py", "workspace:/src/a.py", "src/../src/a.py", "{}"],
)
def test_spellings_of_one_path(root, workspace, text):
    assert workspace.resolve(text.format(root / "src/a.py")).parts == ("src", "a.py")


@pytest.mark.parametrize("text", ["", ".", "/", "workspace:/", "src/.."])
def test_spellings_of_the_root(workspace, text):
    assert workspace.resolve(text) == workspace.top()


@pytest.mark.parametrize("name", ["..notes.txt", "-rf", 'a"b', "设计.md", "a\\b", "end "])
def test_awkward_names(root, workspace, name):
    write(root, {name: "x"})
    path = workspace.resolve(name)
    assert (path.name, path.kind) == (name, FileKind.FILE)


def test_a_name_is_found_in_the_other_normal_form(root, workspace):
    write(root, {"cafe\u0301": "x"})
    assert workspace.resolve("caf\u00e9").kind is FileKind.FILE


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("../outside/a.py", OUTSIDE),
        ("..\\outside", OUTSIDE),
        ("gone/../../outside", OUTSIDE),
        ("{}/../outside", OUTSIDE),
        ("{}-twin/a", OUTSIDE),
        ("src/../.env", DENIED),
        (".env/", DENIED),
        (".env/x", DENIED),
        (".env.absent", DENIED),
        (".ssh/../src", DENIED),
        ("src/a.py/x", "NOT_A_DIRECTORY"),
        ("a\0b", "INVALID_PATH"),
        ("\ud800", "INVALID_PATH"),
        pytest.param("é" * 128, "INVALID_PATH", id="long name"),
        pytest.param("./" * 2049, "INVALID_PATH", id="long path"),
    ],
)
def test_refused_paths(root, workspace, text, code):
    assert refusal(workspace.resolve, text.format(root)) == code


def test_the_depth_limit(workspace):
    assert len(workspace.resolve("d/" * MAX_DEPTH).parts) == MAX_DEPTH
    assert refusal(workspace.resolve, "d/" * (MAX_DEPTH + 1)) == "INVALID_PATH"


@pytest.mark.parametrize("target", ["src/a.py", "src/../src/a.py", "{}/src/a.py"])
def test_a_symlink_inside_is_followed(root, workspace, target):
    (root / "link").symlink_to(target.format(root))
    assert str(workspace.resolve("link")) == "src/a.py"
    assert workspace.resolve("link", follow=False).kind is FileKind.LINK


@pytest.mark.parametrize(
    ("target", "code"),
    [
        (".env", DENIED),
        (".ssh", DENIED),
        ("../outside", OUTSIDE),
        ("{}/outside/a.py", OUTSIDE),
        ("link", "INVALID_PATH"),
    ],
)
def test_refused_symlinks(tmp_path, root, workspace, target, code):
    (root / "link").symlink_to(target.format(tmp_path))
    assert refusal(workspace.resolve, "link") == code


@pytest.mark.parametrize("name", [".aws", ".npmrc"])
def test_a_symlink_with_a_denied_name_is_denied(root, workspace, name):
    (root / name).symlink_to("src")
    assert refusal(workspace.resolve, name) == DENIED


@pytest.mark.parametrize(("name", "target"), [("src/a.py", "../.env"), ("src", "../outside")])
def test_a_symlink_swapped_in_after_the_check_leads_nowhere(root, workspace, name, target):
    path = workspace.resolve("src/a.py")
    with path.open() as stream:
        assert stream.read() == b"a"
    (root / name).rename(root / "aside")
    (root / name).symlink_to(target)
    assert refusal(path.open) == "FILE_NOT_FOUND"


def test_a_fifo_swapped_in_after_the_check_does_not_hang(root, workspace):
    path = workspace.resolve("src/a.py")
    (root / "src/a.py").unlink()
    os.mkfifo(root / "src/a.py")
    assert refusal(path.open) == "FILE_NOT_FOUND"


def test_a_bare_repository_is_denied_under_any_name(root, workspace):
    git(root, "init", "-q", "--bare", "backup")
    write(root, {"linked/HEAD": "", "linked/commondir": "", "twin/HEAD": "", "twin/refs/a": ""})
    assert refusal(workspace.resolve, "backup/config") == DENIED
    assert {child.name for child in workspace.top().children()} == {"src", "twin"}


def test_a_path_is_checked_again_by_the_present_rules(root, workspace):
    path = workspace.resolve("src/a.py")
    assert workspace.recheck(path) == path
    write(root, {".c2cignore": "src/"})
    assert refusal(workspace.recheck, path) == DENIED


def test_a_replaced_root_is_unavailable(tmp_path, root, workspace):
    root.rename(tmp_path / "moved")
    root.mkdir()
    assert refusal(workspace.top) == "WORKSPACE_UNAVAILABLE"


def test_a_project_is_the_nearest_folder_with_git(root, workspace):
    write(root, {"a/.git/HEAD": "", "a/b/.git": "gitdir: x", "a/b/c/d": "", "a/e": ""})
    found = [str(project_of(workspace.resolve(p))) for p in ("a/b/c/d", "a/e", "a", "src/new")]
    assert found == ["a/b", "a", "a", "."]


@pytest.mark.parametrize(
    ("folder", "mark", "is_installed"),
    [
        (".venv", "x", True),
        ("web/Node_Modules", "x", True),
        ("env", "env/pyvenv.cfg", True),
        ("env", "x", False),
        ("target", "Cargo.toml", True),
        ("target", "target/CACHEDIR.TAG", True),
        ("src/target", "Cargo.toml", False),
    ],
)
def test_installed_folders(root, workspace, folder, mark, is_installed):
    write(root, {f"{folder}/lib/a": "", mark: ""})
    expected = workspace.resolve(folder) if is_installed else None
    assert installed_folder(workspace.resolve(f"{folder}/lib/a")) == expected


def test_choosing_among_workspaces(tmp_path):
    write(tmp_path, {"a/app/x": "", "b/app/x": "", "c/.c2c.json": '{"name": "Site"}'})
    roots = [tmp_path / name for name in ("a/app", "b/app", "c")]
    workspaces = Tools(tmp_path / "state", *roots).services.workspaces
    first, second, third = workspaces
    assert workspaces.select("SITE") is third
    assert workspaces.select(second.id) is workspaces.select(str(roots[1])) is second
    assert refusal(workspaces.select, None) == "AMBIGUOUS_WORKSPACE"
    assert refusal(workspaces.select, "app") == "AMBIGUOUS_WORKSPACE"
    assert refusal(workspaces.select, "other") == "UNKNOWN_WORKSPACE"
    write(tmp_path, {"c/.c2c.json": f'{{"name": "{first.id}"}}'})
    assert workspaces.select(first.id) is first


def test_with_no_workspace_the_hint_says_how_to_add_one(tmp_path):
    assert "hitch workspace add" in Tools(tmp_path / "state").error("workspace_info")["hint"]
