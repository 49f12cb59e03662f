"""What the soak has found in git's tools, at the very moment at which it happens."""

import os
from contextlib import contextmanager

import pytest

from hitch.gate.commit import writer
from hitch.git import private, process
from hitch.reading import ripgrep
from support.local import Tools
from support.trees import SECRET, git, repository, write

COMMIT = "1" * 40


@pytest.fixture
def edited(root):
    repository(root, {"box/note": "1\n"})
    git(root, "config", "user.name", "Owner")
    git(root, "config", "user.email", "owner@example.com")
    return write(root, {"box/note": "plain\n", ".ssh/note": f"{SECRET}\n"})


@pytest.fixture
def restarted(tmp_path, edited):
    """Starts anew on the state of a bridge that has committed here."""
    Tools(tmp_path / "crashed", edited)("git_commit", message="Change", paths=["box"])
    return lambda: Tools(tmp_path / "crashed", edited)


def locks(root):
    return {path.name for path in root.rglob("*.lock")}


def crash(root, files, seconds_later=0):
    """Leaves hitch's lock as it is during a move, and `files` that were made after it."""
    index_lock = root / ".git/index.lock"
    with writer.lock_index(root / ".git") as held:
        writer.note_ref_update(held, "refs/heads/main", COMMIT)
        left = index_lock.read_bytes()
    write(root / ".git", files | {"index.lock": left})
    os.utime(index_lock, (1000, 1000))
    for name in files:
        os.utime(root / ".git" / name, (1000 + seconds_later,) * 2)


def test_a_start_clears_the_locks_of_a_move_that_was_cut_off(edited, restarted):
    crash(edited, {"HEAD.lock": "", "refs/heads/main.lock": f"{COMMIT}\n"})
    restarted()
    assert not locks(edited)


@pytest.mark.parametrize(("text", "seconds_later"), [("2" * 40, 0), ("", 60), ("", -1)])
def test_the_owners_lock_on_the_branch_stays(edited, restarted, text, seconds_later):
    crash(edited, {"refs/heads/main.lock": text}, seconds_later)
    restarted()
    assert locks(edited) == {"main.lock"}


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_lock_that_is_still_empty_is_known_by_its_mode(edited, restarted, is_ours):
    path = edited / ".git/index.lock"
    (writer._create_lock(path) if is_ours else path.open("x")).close()
    os.utime(path, (1000, 1000))
    restarted()
    assert path.exists() != is_ours


@contextmanager
def swapped(place, target):
    aside = place.rename(place.with_name("aside"))
    target.rename(place)
    yield
    place.rename(target)
    aside.rename(place)


@pytest.fixture(params=["box", "box/note"])
def swap_during(request, edited, monkeypatch):
    """Git meets the secret under a permitted name, as when it loses a race with a symlink."""
    real, place = private.run_git, edited / request.param
    secret = edited / request.param.replace("box", ".ssh")

    def arrange(word):
        def run(arguments, *rest):
            if word not in arguments:
                return real(arguments, *rest)
            with swapped(place, secret):
                return real(arguments, *rest)

        monkeypatch.setattr(private, "run_git", run)

    return arrange


@pytest.mark.parametrize("mode", ["head", "unstaged"])
def test_a_diff_shows_nothing_that_was_swapped_in(tools, swap_during, mode):
    assert "+plain" in tools("git_diff", mode=mode)["diff"]
    swap_during("--patch")
    shown = tools("git_diff", mode=mode)["diff"]
    assert SECRET not in shown
    assert "changed while git read it" in shown


def test_a_commit_holds_nothing_that_was_swapped_in(tools, edited, swap_during):
    swap_during("--replace")
    assert tools.error("git_commit", message="Change", paths=["box"])["error"] == "CONFLICT"
    swap_during("nothing")
    tools("git_commit", message="Change", paths=["box"])
    assert git(edited, "show", "HEAD:box/note") == "plain\n"


@pytest.mark.parametrize("leaves_a_file", [False, True])
@pytest.mark.parametrize(
    ("module", "function", "tool", "arguments"),
    [
        (ripgrep, "find_program", "search_workspace", {"query": "needle"}),
        (process, "find_program", "git_status", {}),
        (private, "read_excludes", "git_diff", {}),
    ],
)
def test_a_folder_that_moves_just_before_a_program_starts(
    tools, root, monkeypatch, module, function, tool, arguments, leaves_a_file
):
    repository(root / "app", {"a": "1\n"})
    real = getattr(module, function)

    def move_first(argument):
        if (root / "app").is_dir():
            (root / "app").rename(root / "moved")
            write(root, {"app": ""} if leaves_a_file else {})
        return real(argument)

    monkeypatch.setattr(module, function, move_first)
    assert tools.error(tool, path="app", **arguments)["error"] == "FILE_NOT_FOUND"
