"""No edit leaves a file in two encodings, and none is guessed."""

import codecs

import pytest

from support.trees import write

CP1252 = "café = 1\nend\n".encode("cp1252")


def update(old, new, **more):
    return [{"path": "f", "action": "update", "oldText": old, "newText": new, **more}]


def create(text, path="f"):
    return [{"path": path, "action": "create", "newText": text}]


def rewrite(text):
    return [{"path": "f", "action": "delete"}, *create(text)]


MIXING = {
    "edit": {"edits": update("end", "não")},
    "envelope": {"patch": "*** Update File: f\n@@\n end\n+não\n*** End Patch"},
    "diff": {"patch": "--- a/f\n+++ b/f\n@@ -2 +2 @@\n-end\n+não\n"},
    "said to be UTF-8": {"edits": update("end", "não"), "encoding": "utf-8"},
    "the only invalid byte replaced": {"edits": update("caf\ufffd", "café")},
    "U+FFFD copied": {"edits": update("end", "caf\ufffd")},
    "rewritten": {"edits": rewrite("não\n")},
    "rewritten from a read": {"edits": rewrite("caf\ufffd\n"), "encoding": "utf-8"},
    "copied from a read": {"edits": create("caf\ufffd\n", "g")},
}


@pytest.mark.parametrize("case", MIXING)
def test_utf8_is_not_mixed_into_another_encoding(refused, root, case):
    write(root, {"f": CP1252})
    assert "`encoding`" in refused("INVALID_PATCH", **MIXING[case])["hint"]


def test_a_mismatch_in_another_encoding_names_the_argument(refused, root):
    write(root, {"f": CP1252})
    assert "`encoding`" in refused("BASELINE_MISMATCH", edits=update("café", "tea"))["hint"]


def test_the_second_byte_of_a_character_is_not_taken_for_ascii(tools, refused, root):
    write(root, {"f": "表 a\\b\n".encode("shift_jis")})
    edits = update("\\", "/", replaceAll=True)
    refused("INVALID_PATCH", edits=edits)
    tools("apply_patch", edits=edits, encoding="shift_jis")
    assert (root / "f").read_bytes() == "表 a/b\n".encode("shift_jis")


@pytest.mark.parametrize(
    ("encoding", "old", "new"),
    [
        ("Windows-1252", "café", "não €"),
        ("cp1252", "ascii", "não"),
        ("shift_jis", "表示", "ソース"),
        ("iso-2022-jp", "表示", "ソース"),
        ("utf-16-le", "ascii", "设计"),
        ("utf-16-be", "é", "😀"),
        ("utf-16", "é", "😀"),
        ("utf-32", "é", "😀"),
        ("utf-8-sig", "é", "\ufffd"),
    ],
)
def test_a_named_encoding_is_read_and_written(tools, root, encoding, old, new):
    write(root, {"f": f"x\r\n{old}\r\n".encode(encoding)})
    page = tools("read_file", path="f", encoding=encoding)
    assert (page["content"], page.get("note")) == (f"x\r\n{old}\r\n", None)
    edits = [*update(old, new, expectedSha256=page["sha256"]), *create(new, "g")]
    assert f"-{old}\r\n+{new}\r\n" in tools("apply_patch", edits=edits, encoding=encoding)["diff"]
    assert (root / "f").read_bytes() == f"x\r\n{new}\r\n".encode(encoding)
    assert (root / "g").read_bytes() == new.encode(encoding)


@pytest.mark.parametrize(
    ("before", "edits", "encoding", "after"),
    [
        (b"a\n", update("a", "não"), None, "não\n".encode()),
        (CP1252, rewrite("plain\n"), None, b"plain\n"),
        (CP1252, rewrite("não\n"), "cp1252", b"n\xe3o\n"),
        (CP1252, rewrite("não\n"), "utf-8", "não\n".encode()),
        (CP1252, update("caf\ufffd", "café"), "utf-8", "café = 1\nend\n".encode()),
        ("a".encode("utf-16"), rewrite("é"), None, "é".encode("utf-16")),
        (codecs.BOM_UTF8 + b"a", rewrite("é"), None, "é".encode("utf-8-sig")),
        (codecs.BOM_UTF8 + b"a", rewrite("é"), "utf-8", "é".encode()),
    ],
)
def test_only_a_named_encoding_converts_a_file(tools, root, before, edits, encoding, after):
    write(root, {"f": before})
    tools("apply_patch", edits=edits, encoding=encoding)
    assert (root / "f").read_bytes() == after


@pytest.mark.parametrize(
    ("data", "encoding", "code", "problem"),
    [
        (CP1252, "cp1252", "INVALID_PATCH", "cp1252 has no '表' (U+8868)"),
        (CP1252, "shift_jis", "INVALID_PATCH", "not valid shift_jis at byte 3"),
        ("é end".encode(), "shift_jis", "INVALID_PATCH", "it is UTF-8"),
        (b"end\n", "utf-16-le", "INVALID_PATCH", "it is UTF-8"),
        (b"\x87\x90 end", "cp932", "INVALID_PATCH", "would change bytes"),
        ("end".encode("utf-16"), "cp1252", "INVALID_ARGUMENTS", "byte order mark says"),
        ("end".encode("utf-16-le"), "utf-16", "INVALID_ARGUMENTS", "no byte order mark"),
        ("end".encode("utf-16-le"), None, "BINARY_FILE", "not text"),
    ],
)
def test_an_encoding_that_does_not_fit_is_refused(refused, root, data, encoding, code, problem):
    write(root, {"f": data})
    assert problem in refused(code, edits=update("end", "表"), encoding=encoding)["message"]


@pytest.mark.parametrize("name", ["klingon", "base64", "rot13", "idna", "undefined", "a\0b"])
def test_only_text_encodings_are_taken(tools, refused, root, name):
    write(root, {"f": "a\n"})
    error = refused("INVALID_ARGUMENTS", edits=update("a", "b"), encoding=name)
    assert "not a known text encoding" in error["message"]
    assert tools.error("read_file", path="f", encoding=name) == error


def test_a_read_says_when_the_encoding_looks_wrong(tools, root):
    write(root, {"old": CP1252, "new": "café\n"})
    assert "`encoding`" in tools("read_file", path="old")["note"]
    assert "valid UTF-8" in tools("read_file", path="new", encoding="cp1252")["note"]
