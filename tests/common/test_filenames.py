"""A name that is not UTF-8 is escaped wherever it is shown, and the escaped name is a path."""

import os

import pytest

from support.trees import SECRET, repository, write

NAME, SHOWN = os.fsdecode(b"caf\xe9.txt"), r"caf\xe9.txt"


def test_the_reading_tools_show_the_name_and_take_it_back(tools, root):
    write(root, {NAME: "needle\n", f"d{NAME}/AGENTS.md": "needle\n"})
    assert [e["path"] for e in tools("list_directory")["entries"]] == [f"d{SHOWN}/", SHOWN]
    assert SHOWN in tools("workspace_info")["tree"]
    inner = f"d{SHOWN}/AGENTS.md"
    assert tools("workspace_info", path=f"d{SHOWN}")["instructions"][0]["path"] == inner
    matches = tools("search_workspace", query="needle")["matches"]
    assert [match["path"] for match in matches] == [SHOWN, inner]
    assert tools("search_workspace", query="needle", path=SHOWN)["matchCount"] == 1
    files = tools("read_files", paths=[SHOWN, inner])["files"]
    assert [(f["path"], f["content"]) for f in files] == [(SHOWN, "needle\n"), (inner, "needle\n")]
    assert tools.error("list_directory", path=SHOWN)["message"].startswith(SHOWN)


def test_escaped_names_fit_in_a_reply(tools, root):
    write(root, {os.fsdecode(b"\xe9" * 200) + str(n): "needle\n" for n in range(60)})
    assert tools("list_directory")["hasMore"]
    assert tools("search_workspace", query="needle")["truncated"]
    assert tools("workspace_info")["tree"]


def test_a_patch_moves_and_edits_the_file_and_is_undone(tools, root):
    write(root, {NAME: "a\n"})
    patch = f"*** Update File: {SHOWN}\n*** Move to: new/{SHOWN}\n-a\n+b\n*** End Patch"
    result = tools("apply_patch", patch=patch)
    assert result["applied"][0]["newPath"] == f"new/{SHOWN}"
    assert (root / "new" / NAME).read_text() == "b\n"
    assert SHOWN in tools.gate.journal.find(result["changeId"]).summary
    assert tools("undo_change", change_id=result["changeId"])["changes"][0]["path"] == SHOWN
    assert os.listdir(root) == [NAME]


def test_a_protected_name_waits_for_the_owner(tools):
    edits = [{"path": f".vscode/{SHOWN}", "action": "create", "newText": "a\n"}]
    error = tools.error("apply_patch", edits=edits)
    assert (error["error"], SHOWN in error["message"]) == ("APPROVAL_REQUIRED", True)
    assert tools("approval_status", approval_id=error["approvalId"])["status"] == "waiting"


def test_git_shows_the_name(tools, root):
    write(repository(root, {NAME: "a\n"}), {NAME: "b\n"})
    assert SHOWN.replace("\\", "\\\\") in tools.outcome("git_status").text
    assert "+b" in tools("git_diff", path=SHOWN)["diff"]


def test_a_real_backslash_and_a_windows_path_keep_their_meaning(tools, root):
    write(root, {NAME: "bytes", SHOWN: "literal", "src/xdata.py": "windows"})
    assert tools("read_file", path=SHOWN)["content"] == "literal"
    assert tools("read_file", path=r"src\xdata.py")["content"] == "windows"


@pytest.mark.parametrize("path", [r"cl\xc3\xa9.txt", "cl\udcc3\udca9.txt ", r"caf\xe9.pem"])
def test_escapes_do_not_get_past_policy(tools, root, path):
    write(root, dict.fromkeys(["clé.txt", "clé.txt ", "caf\udce9.pem"], SECRET))
    write(root, {".c2cignore": "clé*\n"})
    assert tools.error("read_file", path=path)["error"] == "ACCESS_DENIED_SENSITIVE_FILE"
