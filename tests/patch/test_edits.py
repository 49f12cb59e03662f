import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.trees import snapshot, write


def update(path, old, new, **more):
    return {"path": path, "action": "update", "oldText": old, "newText": new, **more}


def create(path, text="new\n"):
    return {"path": path, "action": "create", "newText": text}


def delete(path, **more):
    return {"path": path, "action": "delete", **more}


def move(path, new_path, **more):
    return {"path": path, "action": "move", "newPath": new_path, **more}


def files(root):
    return {path: data for path, (_, data) in snapshot(root).items() if data is not None}


def test_each_action_lands_and_is_reported(tools, root):
    write(root, {"u": "one\ntwo\n", "d": "gone\n", "m": "moved\n"})
    edits = [update("u", "two", "2"), delete("d"), move("m", "x/m"), create("y/z/c")]
    result = tools("apply_patch", edits=edits)
    assert files(root) == {"u": b"one\n2\n", "x/m": b"moved\n", "y/z/c": b"new\n"}
    assert result["applied"] == [
        {"path": "u", "action": "update", "bytesWritten": 6},
        {"path": "d", "action": "delete", "bytesWritten": 0},
        {"path": "m", "action": "move", "bytesWritten": 6, "newPath": "x/m"},
        {"path": "y/z/c", "action": "create", "bytesWritten": 4},
    ]
    assert "@@ -1,2 +1,2 @@\n one\n-two\n+2\n" in result["diff"]


def test_each_edit_sees_the_ones_before(tools, root):
    edits = [create("a", "1\n"), update("a", "1", "2"), move("a", "b", oldText="2", newText="3")]
    tools("apply_patch", edits=[*edits, update("b", "3", "4")])
    assert files(root) == {"b": b"4\n"}


def test_two_files_swap_names(tools, root):
    write(root, {"a": "A", "b": "B"})
    tools("apply_patch", edits=[move("a", "t"), move("b", "a"), move("t", "b")])
    assert files(root) == {"a": b"B", "b": b"A"}


@pytest.mark.parametrize(
    "edits",
    [
        [delete("bin"), create("bin/run", "x")],
        [delete("./bin"), create("./bin/run", "x")],
        [move("bin", "bin/run")],
    ],
)
def test_a_file_becomes_a_folder(tools, root, edits):
    write(root, {"bin": "x"})
    tools("apply_patch", edits=edits)
    assert files(root) == {"bin/run": b"x"}


@pytest.mark.parametrize("paths", [("a", "a/b"), ("a/b", "a")])
def test_one_name_cannot_be_both_a_new_file_and_a_new_folder(refused, paths):
    refused("NOT_A_DIRECTORY", edits=[create(path) for path in paths])


def test_a_patch_that_changes_nothing_says_so(tools, root):
    write(root, {"a": "one\n"})
    result = tools("apply_patch", edits=[update("a", "one", "one")])
    assert (result["applied"], result["changeId"]) == ([], None)
    assert "changes nothing" in result["note"]


def test_a_dry_run_reports_the_same_and_writes_nothing(tools, root):
    before = snapshot(write(root, {"a": "one\n"}))
    edits = [update("a", "one", "1"), create("new/b")]
    dry = tools("apply_patch", edits=edits, dry_run=True)
    assert snapshot(root) == before
    assert (dry["dryRun"], dry["changeId"]) == (True, None)
    real = tools("apply_patch", edits=edits)
    assert (dry["applied"], dry["diff"]) == (real["applied"], real["diff"])


@pytest.mark.parametrize("data", [b"one\n", b"one\r\n\xe9", "one\n".encode("utf-16")])
def test_the_hash_from_read_file_holds_for_the_whole_patch(tools, root, data):
    write(root, {"a": data})
    sha256 = tools("read_file", path="a")["sha256"]
    edits = [update("a", *pair, expectedSha256=sha256) for pair in (("one", "1"), ("1", "2"))]
    tools("apply_patch", edits=edits)
    assert tools("read_file", path="a")["content"].startswith("2")


@pytest.mark.parametrize("edit", [update("a", "one", "1"), delete("a"), move("a", "b")])
def test_a_stale_hash_is_refused(refused, root, edit):
    write(root, {"a": "one\nmore\n"})
    stale = hashlib.sha256(b"one\n").hexdigest()
    error = refused("BASELINE_MISMATCH", edits=[{**edit, "expectedSha256": stale}])
    assert "expectedSha256" in error["message"]


def test_a_stale_last_edit_writes_nothing_and_shows_the_nearest_text(refused, root):
    write(root, {"a": "one\n", "b": "x\n" * 30 + "total = price * count\n"})
    edits = [update("a", "one", "1"), create("c"), update("b", "total = price * amount", "")]
    error = refused("BASELINE_MISMATCH", edits=edits)
    assert error["message"].startswith("edits[2] (b)")
    assert "31: total = price * count" in error["message"]


def test_an_ambiguous_last_edit_writes_nothing_and_shows_each_match(refused, root):
    write(root, {"a": "one\n", "b": "f\npass\ng\npass\n"})
    error = refused("BASELINE_MISMATCH", edits=[update("a", "one", "1"), update("b", "pass", "")])
    assert "At line 2:" in error["message"]
    assert "At line 4:" in error["message"]


@pytest.mark.parametrize(
    ("code", "edit"),
    [
        ("BASELINE_MISMATCH", update("a", "aa", "overlapping matches count")),
        ("BASELINE_MISMATCH", update("a", "aaa ", "spaces count")),
        ("BASELINE_MISMATCH", delete("a", oldText="aaa")),
        ("FILE_EXISTS", create("a")),
        ("FILE_EXISTS", create("folder")),
        ("FILE_EXISTS", move("a", "folder/b")),
        ("FILE_NOT_FOUND", update("missing", "a", "b")),
        ("FILE_NOT_FOUND", delete("missing")),
        ("FILE_NOT_FOUND", move("missing", "b")),
        ("NOT_A_FILE", delete("folder")),
        ("NOT_A_DIRECTORY", create("a/b")),
        ("BINARY_FILE", update("folder/b", "x", "y")),
        ("INVALID_PATH", create("")),
        ("INVALID_PATH", create("new/")),
        ("INVALID_PATCH", update("a", "", "b")),
        ("INVALID_PATCH", update("a", "b", "c", newPath="c")),
        ("INVALID_PATCH", delete("a", newText="b")),
        ("INVALID_PATCH", {"path": "a", "action": "move"}),
        ("INVALID_PATCH", {**create("c"), "oldText": "a"}),
        ("INVALID_ARGUMENTS", {"path": "a", "action": "append"}),
        ("INVALID_ARGUMENTS", {"path": "a", "action": "update", "oldText": "b", "text": "c"}),
    ],
)
def test_refusals(refused, root, code, edit):
    write(root, {"a": "aaa\nb\n", "folder/b": b"x\0"})
    refused(code, edits=[create("first"), edit])


@pytest.mark.parametrize("arguments", [{}, {"edits": [create("a")], "patch": "--- a/a"}])
def test_exactly_one_form_is_given(refused, arguments):
    refused("INVALID_PATCH", **arguments)


def test_a_binary_file_can_be_moved_and_deleted(tools, root):
    write(root, {"a": b"\0\xff", "b": b"\0"})
    tools("apply_patch", edits=[move("a", "c"), delete("b")])
    assert files(root) == {"c": b"\0\xff"}


def test_twenty_edits_at_once_are_all_kept(tools, root):
    write(root, {"a": "".join(f"<{n}>\n" for n in range(20))})

    def edit(n):
        return tools("apply_patch", edits=[update("a", f"<{n}>", f"[{n}]")])["changeId"]

    with ThreadPoolExecutor(20) as pool:
        assert len(set(pool.map(edit, range(20)))) == 20
    assert (root / "a").read_text() == "".join(f"[{n}]\n" for n in range(20))


def test_replace_all_changes_each_occurrence_once(tools, root):
    write(root, {"a": b"aaa\r\n\xe9 aa\r\nb\n"})
    tools("apply_patch", edits=[update("a", "aa", "aa\naa", replaceAll=True)])
    assert files(root) == {"a": b"aa\r\naaa\r\n\xe9 aa\r\naa\r\nb\n"}


@pytest.mark.parametrize(
    ("code", "text", "edit"),
    [
        ("BASELINE_MISMATCH", "b\n", update("a", "a", "b")),
        ("INVALID_PATCH", "a\n", delete("a", oldText="a\n")),
        ("TOO_MANY_EDITS", "a\n" * 5001, update("a", "a", "b")),
        ("TOO_LARGE", "a\n" * 5000, update("a", "a", "b" * 100_000)),
    ],
    ids=["absent", "delete", "many", "large"],
)
def test_replace_all_refusals(refused, root, code, text, edit):
    write(root, {"a": text})
    refused(code, edits=[{**edit, "replaceAll": True}])
