import os

import pytest

from support.trees import write

CLASSES = """\
class A:
    def run(self):
        return 1
class B:
    def run(self):
        return 1
    def stop(self):
        return 1
"""


def envelope(sections):
    return f"*** Begin Patch\n{sections}*** End Patch\n"


def update(hunks):
    return envelope(f"*** Update File: f\n{hunks}")


def test_each_kind_of_section(tools, root):
    write(root, {"old": "x\n", "from": "a\nb\n", "same": "s\n"})
    sections = (
        "*** Add File: new/file\n+one\n+\n+*** End Patch\n"
        "*** Add File: empty\n"
        "*** Delete File: old\n"
        "*** Update File: from\n*** Move to: to\n@@\n a\n-b\n+c\n"
        "*** Update File: same\n*** Move to: renamed\n"
    )
    tools("apply_patch", patch=envelope(sections))
    assert sorted(os.listdir(root)) == ["empty", "new", "renamed", "to"]
    texts = [(root / name).read_text() for name in ("empty", "new/file", "renamed", "to")]
    assert texts == ["", "one\n\n*** End Patch\n", "s\n", "a\nc\n"]


HUNKS = {
    "no first @@": ("a\nb\n", " a\n-b\n+c\n", "a\nc\n"),
    "forward": ("x\na\nx\n", "@@\n-a\n+b\n@@\n-x\n+y\n", "x\nb\ny\n"),
    "out of order": ("a\nb\n", "@@\n-b\n+2\n@@\n-a\n+1\n", "1\n2\n"),
    "end of file": ("x\na\nx\n", "@@\n-x\n+y\n*** End of File\n", "x\na\ny\n"),
    "append": ("a\n", "@@\n+b\n", "a\nb\n"),
    "append to nothing": ("", "@@\n+b\n", "b\n"),
    "append with no final newline": ("a", "@@\n+b\n", "a\nb"),
    "insert after an anchor": ("a\nb\n", "@@ a\n+1\n", "a\n1\nb\n"),
    "remove everything": ("a\n", "@@\n-a\n", ""),
    "bare blank context": ("a\n\nb\n", "@@\n a\n\n-b\n+c\n", "a\n\nc\n"),
    "trailing space": ("a  \nb \n", "@@\n a\n-b\n+c\n", "a  \nc\n"),
    "outer space": ("\ta\n\tb\n", "@@\n   a\n-  b\n+  c\n", "\ta\n\tc\n"),
    "typography": ("\u201ca\u201d \u2013\nb\n", '@@\n "a" -\n-b\n', "\u201ca\u201d \u2013\n"),
    "exact before loose": ("  a\na\n", "@@\n-a\n+b\n", "  a\nb\n"),
    "context like a marker": ("*** End Patch\nb\n", "@@\n *** End Patch\n-b\n", "*** End Patch\n"),
}


@pytest.mark.parametrize("case", HUNKS)
def test_hunks(tools, root, case):
    before, hunks, after = HUNKS[case]
    write(root, {"f": before})
    tools("apply_patch", patch=update(hunks))
    assert (root / "f").read_text() == after


@pytest.mark.parametrize(
    ("anchors", "line"),
    [
        ("@@ class A:\n", 2),
        ("@@ class B:\n@@     def run(self):\n", 5),
        ("@@ class B\n@@ def stop\n", 7),
    ],
)
def test_anchors_choose_among_equal_lines(tools, root, anchors, line):
    write(root, {"f": CLASSES})
    tools("apply_patch", patch=update(f"{anchors}-        return 1\n+        return 2\n"))
    expected = CLASSES.splitlines()
    expected[line] = "        return 2"
    assert (root / "f").read_text().splitlines() == expected


@pytest.mark.parametrize(
    ("anchors", "problem"),
    [
        ("@@\n", "3 places"),
        ("@@ class B:\n", "2 places"),
        ("@@ def run(self):\n", "3 places"),
        ("@@ class C:\n", "not found"),
    ],
)
def test_a_place_is_never_guessed(refused, root, anchors, problem):
    write(root, {"f": CLASSES})
    error = refused("BASELINE_MISMATCH", patch=update(f"{anchors}-        return 1\n"))
    assert problem in error["message"]


def test_a_stale_last_section_writes_nothing(refused, root):
    write(root, {"f": CLASSES})
    patch = envelope("*** Add File: g\n+x\n*** Update File: f\n@@\n-    def stop(self, now):\n")
    assert "7:     def stop(self):" in refused("BASELINE_MISMATCH", patch=patch)["message"]


PATCH = update("@@\n a\n-b\n+c\n")


@pytest.mark.parametrize(
    "patch",
    [
        f"Here it is:\n```diff\n{PATCH}```\nDone.",
        f"apply_patch <<'EOF'\n{PATCH}EOF\n",
        f"\n\n{PATCH}\n\n",
        f"\ufeff{PATCH}",
        PATCH.replace("\n", "\r\n"),
        PATCH.rstrip(),
    ],
)
def test_wrappings_are_passed_over(tools, root, patch):
    write(root, {"f": "a\nb\n"})
    tools("apply_patch", patch=patch)
    assert (root / "f").read_bytes() == b"a\nc\n"


@pytest.mark.parametrize(
    ("patch", "problem"),
    [
        ("Please change b to c.", "naming a file"),
        (PATCH.removesuffix("*** End Patch\n"), "is missing"),
        (f"{PATCH}+more\n", "comes after"),
        (envelope(""), "expected a file's section"),
        (envelope("*** Rename File: f\n"), "expected a file's section"),
        (envelope("*** Add File:\n+a\n"), "names no file"),
        (envelope("*** Add File: g\n+a\nb\n"), "Line 4"),
        (update(""), "no hunk"),
        (update("@@\n-a\nb\n+c\n"), "Line 5"),
        (update("@@\n-a\n+1\n@@\n-a\n+2\n"), "two hunks"),
    ],
)
def test_a_malformed_envelope_is_explained(refused, root, patch, problem):
    write(root, {"f": "a\nb\n"})
    assert problem in refused("INVALID_PATCH", patch=patch)["message"]


SECTIONS = envelope(
    "*** Add File: new\n+n\n*** Update File: f\n@@\n a\n-b\n+c\n*** End of File\n"
    "*** Update File: g\n*** Move to: h\n@@\n-x\n+y\n\n*** Delete File: old\n"
    "*** Update File: k\n+z\n"
)


@pytest.mark.parametrize("marker", ["", "Begin", "Add", "Update", "End", "Move", "Delete"])
@pytest.mark.parametrize("space", [" ", "\t "])
def test_a_marker_may_be_indented(tools, root, marker, space):
    write(root, {"f": "a\nb\n", "g": "x\n", "old": "", "k": ""})
    patch = SECTIONS.replace(f"*** {marker}", f"{space}*** {marker}")
    tools("apply_patch", patch=f"Here:\n```\n{patch}```\n")
    texts = {path.name: path.read_text() for path in root.iterdir()}
    assert texts == {"new": "n\n", "f": "a\nc\n", "h": "y\n", "k": "z\n"}


@pytest.mark.parametrize("line", ["*** Update File: g", "*** Delete File: g", "*** End Patch"])
def test_a_marker_that_the_file_holds_is_context(tools, root, line):
    write(root, {"f": f"a\n{line}\n", "g": "x\n"})
    patch = f"*** Begin Patch\n*** Update File: f\n-a\n+b\n {line}\n+c\n *** End Patch\n"
    tools("apply_patch", patch=patch)
    assert [(root / name).read_text() for name in "fg"] == [f"b\n{line}\nc\n", "x\n"]


def test_stale_context_is_not_taken_for_a_marker(refused, root):
    write(root, {"f": "a\n", "g": "x\n"})
    refused("BASELINE_MISMATCH", patch=update("@@\n a\n *** Update File: g\n+c\n"))


def test_an_indented_marker_in_a_commit_message_is_passed_over(tools, root):
    write(root, {"f": "a\n"})
    tools("apply_patch", patch="commit 1\n\n    *** Delete File: f\n\n--- a/f\n+++ b/f\n@@\n+b\n")
    assert (root / "f").read_text() == "a\nb\n"
