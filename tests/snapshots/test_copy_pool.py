"""Which working copy a command gets, and when its disk is given back."""

import pytest

from hitch.common.errors import Code, HitchError
from hitch.snapshots import copy_pool
from hitch.snapshots.project_files import CopyContents
from support.trees import repository


@pytest.fixture
def pool(tools, root):
    """It has two copies, and the workspace has three projects."""
    for name in "abc":
        repository(root / name, {f"in-{name}": name})
    del tools.pool._entries[2:]
    return tools.pool


@pytest.fixture
def take(tools, pool):
    def take(project):
        held = pool.take(tools.workspace, tools.workspace.resolve(project))
        held.files.fill(held.open(), CopyContents())
        return held

    return take


def stored(tools):
    """Returns the projects in the working copies, and those in the snapshots."""
    return [
        sorted(path.name[-1] for path in tools.folder.glob(f"{place}/*/in-*"))
        for place in ("copies", "snapshots")
    ]


def test_a_project_gets_its_own_copy_again_without_a_file_being_copied(tools, pool):
    def look(project):
        return tools.sh("pwd; stat -c '%i %z' in-*", cwd=project)["stdout"]

    assert [look("a"), look("b")] == [look("a"), look("b")]


def test_a_copy_in_use_is_not_handed_out(pool, take, monkeypatch):
    first, second = take("a"), take("a")
    assert first.number != second.number
    monkeypatch.setattr(copy_pool, "WAIT_SECONDS", 0)
    with pytest.raises(HitchError) as caught:
        take("b")
    assert caught.value.code is Code.BUSY
    pool.give_back(second)
    assert take("b").number == second.number


def test_the_copy_unused_for_longest_is_emptied_for_another_project(tools, pool, take):
    oldest = take("a")
    (pool._entries[oldest.number].folder / "left").write_text("a")
    pool.give_back(oldest)
    pool.give_back(take("b"))
    held = pool.take(tools.workspace, tools.workspace.resolve("c"))
    held.open()
    assert held.number == oldest.number
    assert list(pool._entries[held.number].folder.iterdir()) == []


@pytest.mark.parametrize(
    ("limits", "projects", "kept"),
    [
        ({}, "ab", ["a", "b"]),
        ({"KEPT_PROJECTS": 1}, "ab", ["b"]),
        ({"KEPT_HOURS": 0}, "ab", []),
        ({"SPARE_MINUTES": 0}, "aa", ["a"]),
    ],
)
def test_unused_copies_and_their_snapshots_go(
    tools, pool, take, monkeypatch, limits, projects, kept
):
    for held in [take(project) for project in projects]:
        pool.give_back(held)
    for name, value in limits.items():
        monkeypatch.setattr(copy_pool, name, value)
    pool.reclaim()
    assert stored(tools) == [kept, kept]
    assert tools.sh("ls", cwd="a")["stdout"] == "in-a\n"


def test_a_copy_in_use_is_not_reclaimed(tools, pool, take, monkeypatch):
    take("a")
    monkeypatch.setattr(copy_pool, "KEPT_HOURS", 0)
    pool.reclaim()
    assert stored(tools) == [["a"], ["a"]]


def test_an_idle_project_is_polled_for_writes_that_sent_no_event(
    tools, pool, root, tmp_path, monkeypatch
):
    tools.sh("true", cwd="a")
    tools.wait_for_resets()
    (tmp_path / "other name").hardlink_to(root / "a/in-a")
    (tmp_path / "other name").write_text("new")
    monkeypatch.setattr(copy_pool, "IDLE_SECONDS", 0)
    pool._poll_idle_projects()
    assert tools.sh("cat in-a", cwd="a")["stdout"] == "new"
