import pytest

from hitch.common.errors import HitchError
from hitch.git.owner_config import find_hooks_and_includes
from hitch.git.repository import discover_registration
from hitch.policy.settings import Host
from support.local import Tools
from support.trees import git, repository, write


def obeyed(tools, project="."):
    return find_hooks_and_includes(tools.workspace, tools.workspace.resolve(project))


def test_the_hooks_folder_counts_from_the_moment_it_is_named(tools, root):
    assert obeyed(tools) == []
    repository(root, {})
    assert obeyed(tools) == []
    git(root, "config", "core.hooksPath", "tools/hooks")
    assert obeyed(tools) == ["tools/hooks"]


def test_includes_are_followed_whatever_their_condition(tools, root):
    files = {"conf/a": '[includeIf "onbranch:x"]\npath = b\n', "conf/b": "[core]\nhooksPath = h\n"}
    repository(root, files)
    git(root, "config", "--add", "include.path", "../conf/a")
    git(root, "config", "--add", "include.path", "../not-yet")
    assert obeyed(tools) == ["conf/a", "conf/b", "h", "not-yet"]


def test_every_symlink_on_the_way_to_a_hook_counts(tools, root):
    repository(root, {"scripts/check": ""})
    (root / "bin").symlink_to("scripts")
    (root / ".git/hooks/pre-commit").symlink_to("../../bin/check")
    assert obeyed(tools) == ["bin", "scripts/check"]


@pytest.mark.parametrize("value", ["hooks", "~/{name}/hooks"])
def test_the_owners_global_hooks_path_counts(tmp_path, root, value):
    host = Host(home=str(tmp_path), git_config={"core.hooksPath": value.format(name=root.name)})
    assert obeyed(Tools(tmp_path / "state", repository(root, {}), host=host)) == ["hooks"]


def test_paths_are_relative_to_the_workspace(tmp_path, root, tools):
    git(repository(root / "inner", {"app/a": ""}), "config", "core.hooksPath", "app/hooks")
    assert obeyed(tools, "inner") == ["inner/app/hooks"]
    assert obeyed(Tools(tmp_path / "other", discover_registration(root / "inner/app"))) == ["hooks"]


@pytest.mark.parametrize("config", ["[broken", "[include]\npath = config", "[core]\nhooksPath = ."])
def test_it_fails_closed(tools, root, config):
    write(repository(root, {}), {".git/config": config})
    with pytest.raises(HitchError) as raised:
        obeyed(tools)
    assert raised.value.code == "GIT_FAILED"


@pytest.mark.parametrize(
    ("link", "target", "is_tracked"),
    [
        ("pkg/deep/CLAUDE.md", "../../docs/guide.md", True),
        ("docs/AGENTS.md", "guide.md", False),
        (".claude/skills/guide", "../../docs", False),
    ],
)
def test_the_target_of_a_protected_symlink_is_protected(tools, root, link, target, is_tracked):
    repository(root, {"docs/guide.md": "x", "main.py": "x"})
    (root / link).parent.mkdir(parents=True, exist_ok=True)
    (root / link).symlink_to(target)
    if is_tracked:
        git(root, "add", "-A")
    edit = {"action": "update", "oldText": "x", "newText": "y"}
    error = tools.error("apply_patch", edits=[edit | {"path": "docs/guide.md"}])
    assert error["error"] == "APPROVAL_REQUIRED"
    tools("apply_patch", edits=[edit | {"path": "main.py"}])


def test_a_virtual_environment_is_protected_under_any_name(tools, root):
    write(root, {"py311/pyvenv.cfg": "", "py311/bin/pytest": "x"})
    edit = {"path": "py311/bin/pytest", "action": "update", "oldText": "x", "newText": "y"}
    assert tools.error("apply_patch", edits=[edit])["error"] == "APPROVAL_REQUIRED"
