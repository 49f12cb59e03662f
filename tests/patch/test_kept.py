"""What an edit must leave alone, whichever form it comes in."""

import codecs
import os
import unicodedata

import pytest

from hitch.policy.load import builtin_policy
from support.local import Tools
from support.trees import write


def body(old, new):
    sides = (("-", old), ("+", new))
    return "".join(f"{mark}{line}\n" for mark, text in sides for line in text.split("\n"))


def as_edits(path, old, new):
    return {"edits": [{"path": path, "action": "update", "oldText": old, "newText": new}]}


def as_envelope(path, old, new):
    return {"patch": f"*** Begin Patch\n*** Update File: {path}\n@@\n{body(old, new)}*** End Patch"}


def as_diff(path, old, new):
    return {"patch": f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n{body(old, new)}"}


@pytest.fixture(params=[as_edits, as_envelope, as_diff])
def edit(request, tools):
    """Replaces whole lines."""
    return lambda *change: tools("apply_patch", **request.param(*change))


CASES = {
    "literal": (b"a\n", "a", r"$& $$ \1 \g<0>", rb"$& $$ \1 \g<0>" + b"\n"),
    "crlf": (b"a\r\nb\r\nc\r\n", "a\nb", "1\n2\n3", b"1\r\n2\r\n3\r\nc\r\n"),
    "mixed, in crlf": (b"x\na\r\nb\r\ny\n", "a\nb", "a\n1\nb", b"x\na\r\n1\r\nb\r\ny\n"),
    "mixed, in lf": (b"x\r\na\nb\ny\r\n", "a\nb", "1\n2\n3", b"x\r\n1\n2\n3\ny\r\n"),
    "mixed, across": (b"a\r\nb\nc\r\n", "a\nb", "1\n2", b"1\r\n2\nc\r\n"),
    "crlf after non-ascii": ("é\r\nü\r\n".encode(), "é", "1\n2", "1\r\n2\r\nü\r\n".encode()),
    "bom": (b"\xef\xbb\xbfa\nb\n", "a", "1", b"\xef\xbb\xbf1\nb\n"),
    "bom sent again": (b"\xef\xbb\xbfa\n", "a", "\ufeff1", b"\xef\xbb\xbf1\n"),
    "e9 elsewhere": (b"caf\xe9\nb\n", "b", "1", b"caf\xe9\n1\n"),
    "e9 in the line": (b"caf\xe9 1\n", "caf\ufffd 1", "caf\ufffd 2", b"caf\xe9 2\n"),
    "no final newline": (b"a\nb", "b", "1\n2", b"a\n1\n2"),
    "no final newline, crlf": (b"a\r\nb", "b", "1\n2", b"a\r\n1\r\n2"),
    "form feed and lone cr": (b"x\x0cy\rz\nb\n", "b", "1", b"x\x0cy\rz\n1\n"),
    "looks like a secret": (b"token = get_token(request)\nb\n", "b", "1", None),
}


@pytest.mark.parametrize("case", CASES)
def test_other_bytes_stay(edit, root, case):
    before, old, new, after = CASES[case]
    write(root, {"f": before})
    edit("f", old, new)
    assert (root / "f").read_bytes() == (after or before.replace(old.encode(), new.encode()))


@pytest.mark.parametrize(
    ("bom", "codec"), [(codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")]
)
def test_utf16_stays(edit, root, bom, codec):
    write(root, {"f": bom + "a\r\n设计\r\n".encode(codec)})
    edit("f", "a", "😀\né")
    assert (root / "f").read_bytes() == bom + "😀\r\né\r\n设计\r\n".encode(codec)


def test_invalid_bytes_are_not_guessed_at(refused, root):
    write(root, {"f": b"\xe9 \xe8\n"})
    refused("INVALID_PATCH", **as_edits("f", "\ufffd \ufffd", "\ufffd"))


@pytest.mark.parametrize("mode", [0o755, 0o640, 0o444], ids=oct)
def test_the_mode_stays(edit, root, mode):
    (write(root, {"f": "a\n"}) / "f").chmod(mode)
    edit("f", "a", "1")
    assert ((root / "f").stat().st_mode & 0o777, (root / "f").read_text()) == (mode, "1\n")


def test_the_mode_stays_through_a_rewrite_and_a_move(tools, root):
    (write(root, {"f": "a\n"}) / "f").chmod(0o600)
    edits = [
        {"path": "f", "action": "delete"},
        {"path": "f", "action": "create", "newText": "1\n"},
        {"path": "f", "action": "move", "newPath": "g"},
    ]
    tools("apply_patch", edits=edits)
    assert (root / "g").stat().st_mode & 0o777 == 0o600


def test_the_rest_of_a_large_file_is_identical(edit, root):
    rest = b"some text\r\ncaf\xe9 and more\n" * 420_000
    write(root, {"f": b"first\n" + rest})
    result = edit("f", "first", "1")
    assert (root / "f").read_bytes() == b"1\n" + rest
    assert not result["truncated"]


@pytest.mark.parametrize(
    "name",
    [
        "-rf",
        'a"b.txt',
        "设计.md",
        "two words.txt",
        "log 2024-01-02 10:30.txt",
        "src/build/main.py",
        "cookies/jar.py",
    ],
)
def test_odd_names(edit, root, name):
    write(root, {name: "a\n", ".gitignore": "build/\n"})
    assert edit(name, "a", "1")["applied"][0]["path"] == name
    assert (root / name).read_text() == "1\n"


@pytest.mark.parametrize("form", [as_edits, as_envelope, as_diff])
def test_two_leading_dots_are_a_name_and_not_a_way_out(tools, tmp_path, root, form):
    """Like any dot entry it is protected, until policy lists it as inert."""
    write(root, {"..notes.txt": "a\n"})
    patch = form("..notes.txt", "a", "1")
    assert tools.error("apply_patch", **patch)["error"] == "APPROVAL_REQUIRED"
    policy = builtin_policy()
    paths = policy.paths.model_copy(update={"protect": (*policy.paths.protect, "!..notes.txt")})
    lenient = Tools(tmp_path / "lenient", root, policy=policy.model_copy(update={"paths": paths}))
    assert lenient("apply_patch", **patch)["applied"][0]["path"] == "..notes.txt"
    assert (root / "..notes.txt").read_text() == "1\n"


def test_a_decomposed_name_is_found_and_kept(edit, root):
    stored, asked = (unicodedata.normalize(form, "café.txt") for form in ("NFD", "NFC"))
    write(root, {stored: "a\n"})
    edit(asked, "a", "1")
    assert os.listdir(root) == [stored]
    assert (root / stored).read_text() == "1\n"


def test_a_symlink_is_edited_through(edit, root):
    (write(root, {"docs/real": "a\n"}) / "link").symlink_to("docs/real")
    edit("link", "a", "1")
    assert os.readlink(root / "link") == "docs/real"
    assert (root / "docs/real").read_text() == "1\n"


def test_deleting_a_symlink_keeps_its_target(tools, root):
    (write(root, {"real": "a\n"}) / "link").symlink_to("real")
    tools("apply_patch", edits=[{"path": "link", "action": "delete"}])
    assert os.listdir(root) == ["real"]


def test_a_split_hard_link_is_noted_also_in_a_repeat(edit, root):
    os.link(write(root, {"f": "a\n"}) / "f", root / "g")
    assert ["hard link" in edit("f", "a", "1")["note"] for _ in range(2)] == [True, True]


def test_a_file_that_is_moved_and_edited_keeps_its_attributes(tools, root):
    os.setxattr(write(root, {"f": "a\n"}) / "f", "user.tag", b"kept")
    edit = {"path": "f", "action": "move", "newPath": "g", "oldText": "a", "newText": "1"}
    tools("apply_patch", edits=[edit])
    assert os.getxattr(root / "g", "user.tag") == b"kept"
