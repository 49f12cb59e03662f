import pytest

from hitch.git.repository import discover_registration
from hitch.git.status import summarize_repository
from hitch.policy.settings import Registration
from support.local import Tools
from support.trees import git, repository, write


def test_a_plain_folder_or_a_whole_repository_needs_nothing_more(root):
    assert discover_registration(root) == Registration(root=str(root))
    assert discover_registration(repository(root, {".gitignore": ""})) == Registration(
        root=str(root)
    )


def test_a_subfolder_gets_gits_data_and_no_sibling(root):
    repository(root, {".gitignore": "", "a/.gitattributes": "", "a/b/.gitignore": "", "c/x": ""})
    (root / "a/.gitignore").symlink_to("../c/x")
    found = discover_registration(root / "a/b")
    assert found.git_folders == (f"{root}/.git",)
    assert set(found.git_files) == {f"{root}/.gitignore", f"{root}/a/.gitattributes"}


def test_a_subfolder_of_a_linked_worktree_gets_the_pointer_too(tmp_path, root):
    git(repository(root, {"app/a": ""}), "worktree", "add", "-q", tmp_path / "linked")
    found = discover_registration(tmp_path / "linked/app")
    assert (found.git_folders, found.git_files) == ((f"{root}/.git",), (f"{tmp_path}/linked/.git",))
    tools = Tools(tmp_path / "state", found)
    assert summarize_repository(tools.workspace, tools.workspace.top()).branch == "linked"


def test_a_submodule_gets_only_its_own_data(tmp_path, root):
    git(repository(root, {}), "submodule", "add", repository(tmp_path / "lib", {"a": ""}), "lib")
    assert discover_registration(root / "lib").git_folders == (f"{root}/.git/modules/lib",)


@pytest.mark.parametrize("target", [".git", ".git/worktrees/linked", "."])
def test_a_pointer_is_not_believed_unless_it_is_returned(tmp_path, root, target):
    other = repository(tmp_path / "other", {})
    git(other, "worktree", "add", "-q", tmp_path / "linked")
    write(root, {".git": f"gitdir: {other / target}\n"})
    assert discover_registration(root) == Registration(root=str(root))


def test_a_repository_of_dotfiles_is_not_adopted(root, monkeypatch):
    repository(root, {"code/app/a": ""})
    assert discover_registration(root / "code/app").git_folders
    monkeypatch.setenv("HOME", str(root))
    assert discover_registration(root / "code/app") == Registration(root=f"{root}/code/app")


def test_summary(tools, root):
    def now():
        return summarize_repository(tools.workspace, tools.workspace.top())

    assert not now().is_repo
    git(root, "init", "-qb", "main")
    assert now().model_dump() == {"isRepo": True, "branch": "main", "commit": None, "dirty": False}
    write(root, {"a": ""})
    assert now().dirty
    repository(root, {})
    assert git(root, "rev-parse", "HEAD").startswith(now().commit)
    assert not now().dirty
