"""The door, todos and worksheets, as a client and the owner meet them."""

import shlex
import subprocess

import pytest
from playwright.sync_api import expect

from support.trees import snapshot, write

STORE = "/hitch/state/private/toolsets/todo/*/todos.db"
TITLE = "Mend <img src=x onerror=alert(1)>"


@pytest.mark.extended
def test_a_client_plans_and_the_owner_sees_it(hitch, tmp_path, chromium):
    root = write(tmp_path / "app", {"a.txt": "a"})
    before = snapshot(root)
    hitch.ok("up", "--no-tunnel", "-w", root, "--toolset", "todo", "--toolset", "think")
    hitch.up()
    client = hitch.connect()
    hints = {each["name"]: each["annotations"] for each in client.rpc("tools/list")["tools"]}
    assert hints["read_capability"]["readOnlyHint"]
    assert not hints["call_capability"]["readOnlyHint"]
    assert not hints["call_capability"]["openWorldHint"]
    assert set(client("capability_registry")["groups"]) == {"todo", "think"}

    sheet = client("read_capability", name="think_analyze_problem", arguments={"problem": "Slow"})
    for title in (sheet["steps"]["goal"], TITLE):
        added = client("call_capability", name="todo_add", arguments={"title": title})["todo"]
    client("call_capability", name="todo_update", arguments={"id": added["id"], "status": "done"})
    hitch.ok("restart")
    assert client("read_capability", name="todo_list")["total"] == 2

    page = chromium.new_page()
    page.goto(hitch.ok("console")["url"])
    page.get_by_role("link", name="Todos").click()
    expect(page.get_by_role("heading", name=TITLE)).to_be_visible(timeout=60_000)
    expect(page.get_by_role("link", name="Flows")).to_have_count(0)
    page.get_by_role("button", name="Clear finished").click()
    page.get_by_role("button", name="Clear", exact=True).click()
    expect(page.get_by_text(TITLE)).to_have_count(0, timeout=60_000)
    (left,) = client("read_capability", name="todo_list")["todos"]
    assert left["title"] == sheet["steps"]["goal"]
    assert snapshot(root) == before
    assert b"use call_capability" in client.post("tools/call", {"name": "todo_add"})[1]

    (bridge,) = hitch.containers("bridge")
    bridge.exec_run(["sh", "-c", f"for f in {STORE}*; do echo junk > $f; done"])
    hitch.ok("restart")
    assert client.error("read_capability", name="todo_list")["error"] == "STATE_UNREADABLE"
    (failed,) = (each for each in hitch.json("doctor")["checks"] if not each["ok"])
    subprocess.run(shlex.split(str(failed["fix"]).split("`")[1]), check=True)
    assert client("read_capability", name="todo_list")["total"] == 0
