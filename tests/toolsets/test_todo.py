import sqlite3
from contextlib import closing

import pytest

from hitch.toolsets.todo.store import open_todo_store
from support.local import Tools, with_toolsets


@pytest.fixture
def start(tmp_path, root):
    return lambda: Tools(tmp_path / "state", root, policy=with_toolsets("todo"))


@pytest.fixture
def tools(start):
    return start()


def titles(tools, **filters):
    return [each["title"] for each in tools("todo_list", **filters)["todos"]]


def test_todos_are_filtered_and_the_latest_change_comes_first(tools):
    first = tools("todo_add", title=" Größe 100% ", tags=["ui"], due_at="2030-01-31")["todo"]
    tools("todo_add", title="Second", description="it's _here_")
    assert (first["status"], first["priority"], first["dueAt"]) == ("open", "normal", "2030-01-31")
    assert titles(tools) == ["Second", "Größe 100%"]
    changed = tools("todo_update", id=first["id"], status="done", due_at="")["todo"]
    assert changed == first | {"status": "done", "dueAt": None, "updatedAt": changed["updatedAt"]}
    assert titles(tools) == ["Größe 100%", "Second"]
    for only_first in ({"status": "done"}, {"tag": "ui"}, {"query": "GRÖSSE"}, {"query": "%"}):
        assert titles(tools, **only_first) == ["Größe 100%"]
    assert titles(tools, query="'s _") == ["Second"]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"title": " "},
        {"title": "x" * 4001},
        {"title": "\ud800"},
        {"title": "x", "priority": "soon"},
        {"title": "x", "due_at": "tomorrow"},
        {"title": "x", "tags": ["t"] * 21},
        {"title": "x", "description": "\0" * 8000},
    ],
)
def test_a_bad_todo_is_refused_and_not_kept(tools, arguments):
    assert tools.error("todo_add", **arguments)["error"] in ("INVALID_ARGUMENTS", "TOO_LARGE")
    assert titles(tools) == []


def test_an_update_needs_a_todo_and_a_change(tools):
    assert tools.error("todo_update", id="todo_1", status="done")["error"] == "NOT_FOUND"
    added = tools("todo_add", title="One")["todo"]
    assert tools.error("todo_update", id=added["id"])["error"] == "INVALID_ARGUMENTS"


def test_long_todos_come_in_pages(tools):
    for number in range(5):
        tools("todo_add", title=str(number), description="é" * 8000)
    seen, page = [], {"nextOffset": 0}
    while "nextOffset" in page:
        page = tools("todo_list", offset=page["nextOffset"])
        seen += [each["title"] for each in page["todos"]]
    assert seen == list("43210")


def test_a_full_list_refuses_until_the_owner_clears_what_is_finished(tools, monkeypatch):
    monkeypatch.setattr("hitch.toolsets.todo.store.MAX_TODOS", 2)
    _, second = (tools("todo_add", title=title)["todo"] for title in ("One", "Two"))
    tools("todo_update", id=second["id"], status="cancelled")
    assert tools.error("todo_add", title="Three")["error"] == "TOO_LARGE"
    assert open_todo_store(tools.services, tools.workspace).clear_finished() == 1
    tools("todo_add", title="Three")
    assert titles(tools) == ["Three", "One"]


@pytest.mark.parametrize(
    "damage", ["PRAGMA user_version=99", "UPDATE todos SET todo = '{}'", b"no database" * 999]
)
def test_damage_is_reported_and_kept(tmp_path, tools, start, damage):
    tools("todo_add", title="One")
    (file,) = (tmp_path / "state").rglob("todos.db")
    open_todo_store(tools.services, tools.workspace)._database.close()
    if isinstance(damage, bytes):
        file.write_bytes(damage)
    else:
        with closing(sqlite3.connect(file)) as database:
            database.executescript(damage)
    before, again = file.read_bytes(), start()
    assert again.error("todo_list")["error"] == "STATE_UNREADABLE"
    assert file.read_bytes() == before
    assert again("list_workspaces")
