"""Unified diffs, as the real programs write them and as models do."""

import os
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.trees import git, repository, snapshot, write

LONG = "".join(f"line {n}\n" for n in range(40))
NAMES = ["two words", 'a"b.txt', "设计.md", "-rf", "b/a", "tab\there", "at 2024-01-02 10:30:00"]
NAMES += ["space ", "kept.orig"]
HEADER = "--- a/f\n+++ b/f\n"


def tree(root):
    """Each file's bytes, and whether it is executable."""
    return {
        path: (data, bool(mode & 0o100))
        for path, (mode, data) in snapshot(root).items()
        if data is not None and not path.startswith(".git/")
    }


def output(folder, *command):
    """Of a program that found differences."""
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False)
    assert done.returncode == 1, done.stderr
    return done.stdout.decode()


@pytest.fixture
def source(tmp_path, root):
    """Makes a repository with the same files as the workspace."""
    return lambda files: write(root, files) and repository(tmp_path / "source", files)


def staged(folder, *options):
    git(folder, "add", "-A")
    return git(folder, "diff", "--cached", *options)


@pytest.mark.parametrize(
    "command",
    [
        "diff HEAD~",
        "diff HEAD~ -U0",
        "diff HEAD~ --no-prefix",
        "diff HEAD~ --no-renames",
        "-c diff.suppressBlankEmpty=true diff HEAD~",
        "show --stat -p",
        "format-patch -1 --stdout",
    ],
)
def test_every_kind_of_change_from_git(tools, root, source, command):
    folder = source(
        {
            "edited": LONG,
            "blank": "a\n\n\n\n",
            "gone": "bye\n",
            "gone-unended": "so long",
            "moved": LONG.upper(),
            "moved-edited": LONG.title(),
            "script": "run\n",
            "gains": "a",
            "loses": "a\n",
            "crlf": "a\r\nb\r\n",
            "marks": "-- a\nkept\n",
        }
    )
    for name in ("gone", "gone-unended", "moved", "moved-edited"):
        (folder / name).unlink()
    changed = {
        "edited": LONG.replace("line 2\n", "").replace("line 30\n", "x\ny\n"),
        "blank": "b\n\n\n\n",
        "sub/moved": LONG.upper(),
        "sub/moved edited": LONG.title() + "more\n",
        "gains": "a\n",
        "loses": "a",
        "crlf": "a\r\nc\r\n",
        "marks": "++ b\nkept\n",
        "new/empty": "",
        "new/tool": "#!/bin/sh",
    }
    write(folder, changed)
    for name in ("script", "new/tool", "sub/moved"):
        (folder / name).chmod(0o755)
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "Change it\n\n- one\n+ two")
    tools("apply_patch", patch=git(folder, *command.split()))
    assert tree(root) == tree(folder)


@pytest.mark.parametrize("name", NAMES)
def test_names_as_git_writes_them(tools, root, source, name):
    folder = source({"first": LONG})
    steps = (
        lambda: write(folder, {name: "a\n"}),
        lambda: write(folder, {name: "b\n"}),
        lambda: (folder / name).chmod(0o755),
        lambda: (folder / name).rename(folder / "other"),
        lambda: (folder / "other").rename(folder / name),
        lambda: (folder / name).unlink(),
    )
    if name != name.strip():
        # A path that does not exist yet is trimmed.
        for each in (folder, root):
            write(each, {name: ""})
        git(folder, "add", "-A")
        git(folder, "commit", "-m", "Add it")
        steps = steps[:4]
    for step in steps:
        step()
        tools("apply_patch", patch=staged(folder))
        assert tree(root) == tree(folder)
        git(folder, "commit", "-m", "Next")


def test_a_file_moves_into_a_folder_of_its_name(tools, root, source):
    folder = source({"bin": LONG})
    (folder / "bin").unlink()
    tools("apply_patch", patch=staged(write(folder, {"bin/run": LONG})))
    assert tree(root) == tree(folder)


def test_a_series_of_mails(tools, root, source):
    folder = source({"f": "a\n"})
    for text in ("b\n", "c\n"):
        git(write(folder, {"f": text}), "commit", "-am", "Next\n\n- a point")
    tools("apply_patch", patch=git(folder, "format-patch", "-2", "--stdout"))
    assert (root / "f").read_text() == "c\n"


def test_a_recursive_diff_of_two_folders(tools, root, tmp_path):
    shutil.copytree(write(root, {"d/two words": LONG, "gone": "x\n", "f": "a"}), tmp_path / "old")
    write(tmp_path / "new", {"d/two words": LONG[7:], "d/added": "y", "f": "b"})
    tools("apply_patch", patch=output(tmp_path, "diff", "-Nrup", "old", "new"))
    assert tree(root) == tree(tmp_path / "new")


@pytest.mark.parametrize("names", [("f.orig", "f"), ("f", "f.new"), ("a/f", "b/f")])
def test_a_diff_against_a_copy(tools, root, tmp_path, names):
    write(root, {"f": "a\nb\n"})
    write(tmp_path, dict(zip(names, ("a\nb\n", "a\nc"), strict=True)))
    tools("apply_patch", patch=output(tmp_path, "diff", "-u", *names))
    assert tree(root) == {"f": (b"a\nc", False)}


def test_dates_after_spaces_are_not_part_of_a_name(tools, root):
    write(root, {"f": "a\n"})
    date = "2024-01-02 10:30:00.000000000 +0100"
    tools("apply_patch", patch=f"--- f.orig  {date}\n+++ f       {date}\n@@ -1 +1 @@\n-a\n+b\n")
    assert (root / "f").read_text() == "b\n"


@pytest.mark.parametrize(
    "heading", ["@@ -1,1 +1,1 @@", "@@ -2,99 +2,99 @@", "@@ -700,2 +700,2 @@", "@@", "@@ ... @@"]
)
def test_wrong_numbers_with_unique_context(tools, root, heading):
    write(root, {"f": "x\na\nb\nc\n"})
    tools("apply_patch", patch=f"{HEADER}{heading}\n a\n-b\n+1\n+2\n c\n")
    assert (root / "f").read_text() == "x\na\n1\n2\nc\n"


@pytest.mark.parametrize("rest", ["\n\n", "   \n", " \n\n \t\n", " \nThat is all.\n"])
def test_blank_lines_after_the_last_hunk_are_not_context(tools, root, rest):
    write(root, {"f": "a\n"})
    tools("apply_patch", patch=f"{HEADER}@@ -1 +1 @@\n-a\n+b\n{rest}")
    assert (root / "f").read_text() == "b\n"


def test_only_a_right_line_number_chooses_among_matches(tools, refused, root):
    write(root, {"f": "x\na\nx\n"})
    refused("BASELINE_MISMATCH", patch=f"{HEADER}@@ -2 +2 @@\n-x\n+y\n")
    tools("apply_patch", patch=f"{HEADER}@@ -3 +3 @@\n-x\n+y\n")
    assert (root / "f").read_text() == "x\na\ny\n"


def test_a_file_that_has_grown_is_not_deleted(refused, root, source):
    folder = source({"f": "a\n"})
    (folder / "f").unlink()
    write(root, {"f": "a\nthe owner's line\n"})
    refused("BASELINE_MISMATCH", patch=staged(folder))


def test_a_file_that_is_no_longer_empty_is_not_deleted(tools, refused, root, source):
    folder = source({"f": ""})
    (folder / "f").unlink()
    write(root, {"f": "the owner's line\n"})
    refused("BASELINE_MISMATCH", patch=staged(folder))
    write(root, {"f": ""})
    tools("apply_patch", patch=staged(folder))
    assert tree(root) == {}


@pytest.mark.parametrize(
    ("change", "options", "problem"),
    [
        (lambda folder: write(folder, {"z": b"\0"}), [], "binary"),
        (lambda folder: write(folder, {"z": b"\0"}), ["--binary"], "binary"),
        (lambda folder: (folder / "z").symlink_to("f"), [], "symlinks"),
        (lambda folder: write(folder, {"z": LONG}), ["-C"], "copies"),
    ],
)
def test_what_is_not_supported_is_named(refused, source, change, options, problem):
    folder = write(source({"f": LONG}), {"f": LONG + "more\n"})
    change(folder)
    assert problem in refused("INVALID_PATCH", patch=staged(folder, *options))["message"]


@pytest.mark.parametrize(
    ("patch", "problem"),
    [
        ("@@ -1 +1 @@\n-a\n+b\n", "naming a file"),
        (HEADER, "no hunk"),
        (f"{HEADER}@@ -1 +1 @@\n-a\n+1\n".replace("\n", "\r"), "CR alone"),
        (f"{HEADER}@@ -1,2 +1,2 @@\n-a\n+1\nb\n", "expected a line"),
        (f"{HEADER}@@ -1 +1 @@\n-a\n+1\nb\n+2\n", "no file's hunk"),
        ("--- a/f\n+++ b/g\n@@ -1 +1 @@\n-a\n+1\n", "two different files"),
        ("--- /dev/null\n+++ b/g\n@@ -0,0 +1 @@\n a\n+1\n", "old lines"),
    ],
)
def test_a_malformed_diff_is_explained(refused, root, patch, problem):
    write(root, {"f": "a\nb\n"})
    assert problem in refused("INVALID_PATCH", patch=patch)["message"]


PIECES = ["a", "b", "", " ", "é", "-- a", "++ b", "@@", "\\ x", "```", "*** End Patch", "\r", "\f"]
LINES = st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from(["\n", "\n", "\r\n"])))
TEXTS = st.builds(
    lambda start, lines, end: start + "".join(map("".join, lines)) + end,
    st.sampled_from(["", "", "\ufeff"]),
    LINES,
    st.sampled_from(["", *PIECES]),
)


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(parts=st.lists(TEXTS, min_size=5, max_size=5), context=st.sampled_from([1, 3]))
def test_gits_diff_between_two_texts_gives_the_second(tools, root, tmp_path, parts, context):
    head, old, middle, new, tail = parts
    before, after = head + old + middle + tail, head + middle + new + "!" + tail
    for one, other in ((before, after), (old, new)):
        if one == other:
            continue
        write(tmp_path, {"a/f": one, "b/f": other})
        write(root, {"f": one})
        patch = output(
            tmp_path, "git", "diff", "--no-index", "--no-prefix", f"-U{context}", "a", "b"
        )
        tools("apply_patch", patch=patch)
        assert (root / "f").read_bytes() == other.encode()


def test_git_applies_the_diff_in_the_reply(tools, root, source):
    folder = source({"f": LONG, "gone": "x", "m": "m\n"})
    edits = [
        {"path": "f", "action": "update", "oldText": "line 3\n", "newText": "a\nb\n"},
        {"path": "f", "action": "update", "oldText": "line 39\n", "newText": "end"},
        {"path": "gone", "action": "delete"},
        {"path": "m", "action": "move", "newPath": "n"},
        {"path": "new", "action": "create", "newText": "n\n"},
    ]
    write(folder, {".git/reply": tools("apply_patch", edits=edits)["diff"]})
    git(folder, "apply", ".git/reply")
    assert tree(folder) == tree(root)
