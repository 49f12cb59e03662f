import subprocess

import pytest

from hitch.git.ignore import find_ignored
from hitch.git.repository import discover_registration
from hitch.policy.settings import Host
from support.local import Tools
from support.trees import git, repository, write


def ask(tools, *paths, folder="."):
    return find_ignored(tools.workspace, tools.workspace.resolve(folder), paths)


@pytest.mark.parametrize("make", [write, repository])
def test_gitignore_files_decide_with_or_without_a_repository(tools, root, make):
    make(root, {".gitignore": "*.o\nbuild/\n", "src/.gitignore": "/gen\n!keep.o\n"})
    yes = {"a.o", "build/", "build/x/y.c", "src/gen", "new/build/", ":(top)b.o", "-rf.o", "设*.o"}
    assert ask(tools, *yes, "a.c", "gen", "src/keep.o", "src/build", "new/", "../a.o") == yes
    assert ask(tools, "gen", "a.o", "keep.o", folder="src") == {"gen", "a.o"}


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize("patterns", ["logs/*\n!logs/a.c\n", "*\n!*/\n!*.c\n"])
def test_a_folder_is_not_ignored_for_what_is_in_it(tools, root, patterns, exists):
    write(root, {".gitignore": patterns, **({"logs/x": ""} if exists else {})})
    assert ask(tools, "logs/", "logs/x", "logs/a.c") == {"logs/x"}


def test_what_is_tracked_is_never_ignored(tools, root):
    repository(root, {".gitignore": "build/\n*.pem\n", "src/build/a.py": "", "a.pem": ""})
    asked = ("src/build/", "src/build/a.py", "src/build/b.py")
    assert ask(tools, *asked) == {"src/build/b.py"}
    git(root, "rm", "-q", "--cached", "src/build/a.py")
    assert ask(tools, *asked) == set(asked)


def test_a_path_beyond_a_symlink_is_judged_by_its_name(tools, root):
    repository(root, {".gitignore": "*.o\n", "real/.gitignore": "*.c\n"})
    (root / "link").symlink_to("real")
    assert ask(tools, "link/a.o", "link/a.c", "real/a.c") == {"link/a.o", "real/a.c"}


def test_a_nested_repository_has_its_own_rules(tools, root):
    repository(root, {".gitignore": "*.o\nvendor/\n"})
    for name in ("inner", "vendor/lib"):
        repository(root / name, {".gitignore": "*.tmp\n", "kept.tmp": ""})
    asked = ("inner/", "inner/a.o", "inner/a.tmp", "inner/kept.tmp", "vendor/lib/a.c")
    assert ask(tools, *asked) == {"inner/a.tmp", "vendor/lib/a.c"}
    assert ask(tools, "a.c", "a.tmp", folder="vendor/lib") == {"a.tmp"}


def test_a_stale_pointer_leaves_the_gitignore_files(tools, root):
    write(root, {"old/.git": "gitdir: ../gone\n", "old/.gitignore": "*.o\n"})
    assert ask(tools, "old/a.o", "old/a.c") == {"old/a.o"}


def test_the_owners_and_the_repositorys_excludes_count(tmp_path, root):
    write(repository(root, {}), {".git/info/exclude": "*.local\n!keep.swp\n"})
    tools = Tools(tmp_path / "state", root, host=Host(git_excludes="*.swp"))
    assert ask(tools, "a.swp", "keep.swp", "a.local", "a.c") == {"a.swp", "a.local"}


def test_a_subfolder_obeys_the_gitignore_above_it(tmp_path, root):
    repository(root, {".gitignore": "*.o\n/app/out/\n", "app/a.o": ""})
    tools = Tools(tmp_path / "state", discover_registration(root / "app"))
    assert ask(tools, "a.o", "b.o", "out/", "a.c") == {"b.o", "out/"}


def test_a_workspace_in_an_ignored_corner_is_not_all_ignored(tmp_path, root):
    write(repository(root, {".gitignore": "scratch/\n"}), {"scratch/app/.gitignore": "*.o\n"})
    tools = Tools(tmp_path / "state", discover_registration(root / "scratch/app"))
    assert ask(tools, "a.c", "a.o") == {"a.o"}


def test_git_is_started_only_for_what_is_not_tracked(tools, root, monkeypatch):
    repository(root, {".gitignore": "*.o\n", "src/a.c": ""})
    assert ask(tools, "src/a.c") == set()
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda a, **k: started.append(a[1]) or popen(a, **k))
    assert (ask(tools, "src/", "src/a.c"), started) == (set(), [])
    assert (ask(tools, "src/a.c", "src/a.o"), started) == ({"src/a.o"}, ["check-ignore"])
