"""New lines take the file's indentation, or the patch is refused."""

import difflib
import random
from collections import Counter

import pytest

from hitch.common.errors import HitchError
from hitch.patch.editing import revise_text
from hitch.patch.limits import MAX_SEARCHED_BYTES, ByteBudget
from hitch.patch.request import PatchRequest, parse_request
from support.trees import write

LOOP = "def f(xs):\n    for x in xs:\n        n += 1\n    return n\n"
MAKEFILE = "all:\n\tcc a.c\nclean:\n\trm a\n"


def envelope(hunks):
    return f"*** Begin Patch\n*** Update File: f\n{hunks}*** End Patch\n"


@pytest.fixture(params=["envelope", "diff"])
def as_patch(request):
    if request.param == "envelope":
        return lambda body: envelope(f"@@\n{body}")
    return lambda body: f"--- a/f\n+++ b/f\n@@ -90 +90 @@\n{body}"


# The file, the hunk, and the replacement in the file that it must amount to.
ADAPTED = {
    "loop": (LOOP, "-    n += 1\n+    n += 2\n", ("n += 1", "n += 2")),
    "tab": (MAKEFILE, " all:\n-    cc a.c\n+    cc b.c\n", ("a.c", "b.c")),
    "context only": (LOOP, "     n += 1\n+    m()\n", ("1\n", "1\n        m()\n")),
    "blank line": (LOOP, " n += 1\n+\n+m()\n", ("1\n", "1\n\n        m()\n")),
    "deeper, by a shift": (
        LOOP,
        " for x in xs:\n-    n += 1\n+    if x:\n+        n += 1\n",
        ("n += 1", "if x:\n            n += 1"),
    ),
    "deeper, by a ratio": (
        LOOP,
        "   for x in xs:\n-    n += 1\n+    if x:\n+      n += 1\n",
        ("n += 1", "if x:\n            n += 1"),
    ),
    "dedent": (LOOP, " for x in xs:\n     n += 1\n+m()\n", ("1\n", "1\n    m()\n")),
    "tabs and spaces": ("\ta(\n\t  b)\n", "     a(\n+      c,\n       b)\n", ("b", "c,\n\t  b")),
    "crlf": ("a:\r\n\tb\r\n", "-  b\n+  c\n+  d\n", ("b", "c\r\n\td")),
    "exact dedent": (LOOP, "-        n += 1\n+    n += 1\n", ("    n += 1", "n += 1")),
    "exact conversion": (MAKEFILE, "-\trm a\n+    rm a\n", ("\trm", "    rm")),
    "removal": (LOOP, " for x in xs:\n-n += 1\n", ("        n += 1\n", "")),
}


@pytest.mark.parametrize("case", ADAPTED)
def test_added_lines_take_the_files_indentation(tools, root, as_patch, case):
    before, body, change = ADAPTED[case]
    write(root, {"f": before})
    tools("apply_patch", patch=as_patch(body))
    assert (root / "f").read_bytes().decode() == before.replace(*change)


UNCLEAR = {
    "shift or ratio": (LOOP, "-    n += 1\n+    if x:\n+        n += 1\n"),
    "one depth for two": (LOOP, "     for x in xs:\n-    n += 1\n+    n += 2\n"),
    "only the first line is off": (LOOP, " for x in xs:\n         n += 1\n+g()\n"),
    "context without its mark": (LOOP, "    for x in xs:\n        n += 1\n+        m()\n"),
    "at the margin": ("\t\ta\n\t\t\tb\n", " \ta\n \t\tb\n+c\n"),
    "aligned, with a ratio": (LOOP, "   for x in xs:\n     n += 1\n+          m)\n"),
    "new depth among tabs and spaces": ("\ta(\n\t  b)\n", "     a(\n       b)\n+        c\n"),
    "applied already": ("    a\n        b\n", "-a\n-    b\n+    a\n+        b\n"),
    "spaces after a target": (MAKEFILE, " all:\n+    strip a\n"),
    "spaces after a tab": (MAKEFILE, " \tcc a.c\n+    strip a\n"),
    "tabs among spaces": (LOOP, " def f(xs):\n+\tn = 0\n"),
}


@pytest.mark.parametrize("case", UNCLEAR)
def test_unclear_indentation_is_refused_with_the_real_text(refused, root, as_patch, case):
    before, body = UNCLEAR[case]
    write(root, {"f": before})
    error = refused("BASELINE_MISMATCH", patch=as_patch(body))
    assert f"2: {before.splitlines()[1]}" in error["message"]


@pytest.mark.parametrize(
    ("before", "hunks"),
    [
        (LOOP, "@@ for x in xs:\n+    m()\n"),
        (LOOP, "@@         for x in xs:\n+        m()\n"),
        (MAKEFILE, "@@\n+test:\n+    ./a\n"),
        (LOOP, "@@\n def f(xs):\n+  n = 0\n@@\n-  return n\n+  return 1\n"),
        ("if a:\n        x\nif b:\n    x\n", "@@ if a:\n-    x\n+    y\n"),
    ],
)
def test_anchored_and_neighbouring_hunks_are_not_guessed_at(refused, root, before, hunks):
    write(root, {"f": before})
    refused("BASELINE_MISMATCH", patch=envelope(hunks))


@pytest.mark.parametrize("hunk", ["@@     n += 1\n+    m()\n", "@@ n += 1\n+        m()\n"])
def test_an_insertion_follows_its_anchor(tools, root, hunk):
    write(root, {"f": LOOP})
    tools("apply_patch", patch=envelope(hunk))
    assert (root / "f").read_text() == LOOP.replace("1\n", "1\n        m()\n")


def test_an_exact_match_elsewhere_does_not_beat_the_stated_line(refused, root):
    write(root, {"f": f"{LOOP}    n += 1\n"})
    patch = "--- a/f\n+++ b/f\n@@ -3 +3 @@\n-    n += 1\n+    n += 2\n"
    assert "2 places" in refused("BASELINE_MISMATCH", patch=patch)["message"]


def update(old, new):
    return [{"path": "f", "action": "update", "oldText": old, "newText": new}]


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("    n += 1", "    n += 1\n\n    m()", "        n += 1\n\n        m()\n"),
        ("    n += 1\n", "    m()\n    k()\n", "        m()\n        k()\n"),
        ("    n += 1", "    m()", "        m()\n"),
        ("n += 1", "n += 1\n        m()", "        n += 1\n        m()\n"),
        ("    n += 1\n", "", ""),
        ("n += 1\n", "", ""),
        ("    n += 1\n    return", "    m()\n    k()\n    return", "        m()\n    k()\n"),
    ],
)
def test_old_text_that_starts_inside_the_indentation(tools, root, old, new, lines):
    write(root, {"f": LOOP})
    tools("apply_patch", edits=update(old, new))
    assert (root / "f").read_text() == LOOP.replace("        n += 1\n", lines)


@pytest.mark.parametrize(
    ("old", "new"), [("    n += 1", "    if x:\n        n += 1"), ("n += 1", "n += 1\nm()")]
)
def test_new_text_of_unclear_depth_is_refused(refused, root, old, new):
    write(root, {"f": LOOP})
    assert "3:         n += 1" in refused("BASELINE_MISMATCH", edits=update(old, new))["message"]


def test_a_reindented_diff_gives_the_true_file_or_a_refusal():
    chance, outcomes = random.Random(1), Counter()

    def lines(name, count):
        return [(chance.randint(2, 5), f"{name}{n}") for n in range(count)]

    def spelt(rows, unit, shift=0):
        return [f"{unit * (depth + shift)}{text}\n" for depth, text in rows]

    for _ in range(1500):
        old = lines("old", 12)
        new = list(old)
        for name in "ab":
            at = chance.randrange(len(new))
            new[at : at + chance.randint(0, 2)] = lines(name, chance.randint(1, 3))
        unit, wrong = (chance.choice(["\t", "  ", "    "]) for _ in range(2))
        shift = chance.randint(-2, 2) if unit == wrong else 0
        sides = (spelt(rows, wrong, shift) for rows in (old, new))
        patch = "".join(difflib.unified_diff(*sides, "f", "f", n=chance.randint(1, 3)))
        (part,) = parse_request(PatchRequest(patch=patch), lambda *_: False)
        allowance = ByteBudget(MAX_SEARCHED_BYTES, "search")
        try:
            result = revise_text("".join(spelt(old, unit)), part.operations[0].revision, allowance)
        except HitchError:
            outcomes["refused"] += 1
        else:
            assert result == "".join(spelt(new, unit)), patch
            outcomes["applied"] += 1
    assert outcomes["applied"] > 2 * outcomes["refused"] > 0
