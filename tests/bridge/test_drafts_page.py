"""The console's Drafts and Changes in a real Chromium, on a bridge in this process."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from support.console import go, open_console, press, serving_console
from support.drafting import LINES, Bridge, drafting, edited, make_project
from support.trees import git, write


@pytest.fixture
def console(tmp_path, root):
    with (
        drafting(tmp_path / "bridge", make_project(root)) as plain,
        serving_console(tmp_path, root, None, tools=plain.tools) as console,
    ):
        yield console


@pytest.fixture
def bridge(console):
    return Bridge(console.tools)


@pytest.fixture
def page(chromium, console):
    with open_console(chromium, console) as page:
        yield page


def answer(page, text, action):
    page.get_by_role("dialog").get_by_role("textbox").fill(text)
    press(page.get_by_role("dialog"), action)


def test_the_owner_applies_chosen_files_and_sends_a_conflict_back(page, bridge, root):
    bridge.open()
    bridge.write("a.txt", edited(2))
    bridge.write("Makefile", "test:\n\ttrue\n")
    bridge("run_command", command=["make", "test"])
    bridge.write(".vscode/tasks.json", "{}")
    bridge("draft", action="submit", summary="<img src=x onerror=alert(1)>")
    write(root, {"a.txt": edited(2, "mine")})
    go(page, "drafts")
    detail = page.locator(".detail")
    for text in ("<img src=x", "Passed, but files have changed", "a.txt (line 2)", "obey these"):
        expect(detail).to_contain_text(text)
    press(detail, "Apply")
    expect(page.locator("#notice")).to_contain_text("Nothing was written")
    detail.get_by_role("checkbox", name="a.txt").uncheck()
    press(detail, "Apply 2 files")
    expect(page.locator("#notice")).to_contain_text("Applied: 2 paths")
    assert ((root / "Makefile").exists(), (root / "a.txt").read_text()) == (True, edited(2, "mine"))
    press(detail, "Send back")
    answer(page, "Keep my line", "Send back")
    expect(detail).to_contain_text("Sent back")
    assert bridge("git_status")["ownerNote"] == "Keep my line"
    press(detail, "Discard")
    expect(page.get_by_role("dialog")).to_contain_text("work that you have not taken")
    press(page.get_by_role("dialog"), "Discard")
    expect(page.locator("main")).to_contain_text("There is no draft")


def test_a_file_that_may_be_a_mistake_starts_unticked_and_stays_so(page, bridge, root):
    write(root, {"notes.txt": "untracked"})
    bridge.open()
    bridge.sh("git stash -u; touch one two")
    go(page, "drafts")
    detail = page.locator(".detail")
    expect(detail).to_contain_text("notes.txt takes back work that was not committed")
    detail.get_by_role("checkbox", name="two").uncheck()
    press(detail, "Apply 1 file")
    expect(detail.get_by_role("checkbox", name="one")).to_have_count(0)
    expect(detail.get_by_role("checkbox", checked=True)).to_have_count(0)
    assert git(root, "status", "--short") == "?? notes.txt\n?? one\n"


def test_the_owner_takes_a_draft_as_a_branch(page, bridge, root):
    bridge.open()
    bridge.sh("echo 1 >one; git add one; git commit -qm 'Add one'")
    go(page, "drafts")
    detail = page.locator(".detail")
    press(detail, "Take as branch…")
    expect(detail).to_contain_text("Generated-by: a model")
    press(detail, "Make branch")
    answer(page, "feature/one", "Make branch")
    expect(detail).to_contain_text("Branched")
    assert git(root, "log", "--format=%s", "feature/one") == "Add one\nFirst\n"
    bridge.sh("echo 2 >two; git add two; git commit -qm 'Add two'")
    press(detail, "Extend its branch…")
    expect(detail).to_contain_text("1 new commit")
    press(detail, "Extend feature/one")
    expect(detail).to_contain_text("Branched")
    assert git(root, "log", "--format=%s", "feature/one") == "Add two\nAdd one\nFirst\n"


def test_the_owner_finds_a_chats_changes_by_path_and_undoes_them_together(page, bridge, root):
    bridge.write("a.txt", edited(2))
    bridge.write("new.txt", "new")
    bridge.tools.caller = replace(bridge.tools.caller, conversation="chat2")
    bridge.write("other.txt", "other")
    go(page, "changes")
    page.get_by_role("searchbox").fill("NEW.t")
    expect(page.locator(".entry")).to_have_count(1)
    detail = page.locator(".detail")
    expect(detail).to_contain_text("ChatGPT #chat1")
    press(detail, "All of this chat")
    expect(detail).to_contain_text("2 changes by ChatGPT #chat1")
    press(detail, "Undo all")
    expect(page.locator("#notice")).to_contain_text("Undone: 2 paths")
    assert (git(root, "status", "--short"), (root / "a.txt").read_text()) == (
        "?? other.txt\n",
        LINES,
    )
