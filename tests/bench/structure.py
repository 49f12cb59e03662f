"""Reads, searches and patches, beside a commit in which they parsed nothing.

Both versions run without an engine, so that the old one needs no image.
"""

import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from functools import partial
from itertools import count

from bench import trees
from bench.reads import COMMON, FIRST, PAGE, RARE
from bench.rows import Row, within
from bench.timing import Sample, timed
from support.appliance import CHECKOUT, eventually
from support.native import Native
from support.trees import git

# A file, and the line after which a patch adds one.
PATCHED = {
    "32 KB of Python": (PAGE, "def _populate(self):"),
    "105 KB of Python": ("django/db/models/query.py", "def first(self):"),
    "173 KB of JavaScript": (
        "django/contrib/admin/static/admin/js/vendor/select2/select2.full.js",
        "Results.prototype.clear = function () {",
    ),
}
BEFORE = "without parsing"
TARGET = 1.25
# Far less than a model takes between two calls.
PAUSE_SECONDS = 0.6


def measure(stage):
    with (
        serving(stage, "now", CHECKOUT) as (now, root),
        serving(stage, "before", export_baseline(stage.folder / "baseline")) as (before, old_root),
    ):

        def compare(work, calls, times=None, prepare=lambda _: None):
            """Makes each call on both sides, after `prepare(client)`. They take turns to start."""
            ours, theirs = Sample([]), Sample([])
            for number, call in enumerate(calls):
                for client, sample in ((now, ours), (before, theirs))[:: (-1) ** number]:
                    prepare(client)
                    sample.seconds.append(timed(partial(call, client)))
            return within(work, ours, BEFORE, theirs, times)

        def edit(names, client):
            """Changes files as an editor would, so that no answer about them is cached."""
            for name in names:
                with ((root if client is now else old_root) / name).open("a") as stream:
                    stream.write(f"{next(numbers)};\n")

        def edit_and_read(name, client):
            edit([name], client)
            client("read_file", path=name, start_line=100)
            time.sleep(PAUSE_SECONDS)

        def patch_and_wait(client):
            patch(*PATCHED["32 KB of Python"], numbers, client)
            time.sleep(PAUSE_SECONDS)

        numbers = count()
        describe(before)
        describe(now)
        yield Row("Parsing Django ahead, once", f"{timed(partial(wait_for_parsing, root)):.1f} s")
        long_files = (
            file for file in sorted(root.glob("django/**/*.py")) if file.stat().st_size > 20_000
        )
        reads = [partial(read, str(file.relative_to(root))) for file in long_files]
        yield compare("`read_file`, each long file for the first time", reads, TARGET)
        searches = [partial(search, COMMON, folder) for folder in list_busy_folders(root)]
        yield compare(
            "Search, the first 200 hits, in each folder for the first time", searches, TARGET
        )
        yield compare("Search with 9 hits", [partial(search, RARE, ".")] * 25, TARGET)
        for what, place in PATCHED.items():
            patches, prepare = (
                [partial(patch, *place, numbers)] * 30,
                partial(edit_and_read, place[0]),
            )
            yield compare(
                f"`apply_patch`, one line in {what}, after a read", patches, TARGET, prepare
            )
        yield compare("The last of these, with no read", patches, None, partial(edit, place[:1]))
        reads = [partial(read, PAGE)] * 30
        yield compare("`read_file` of 32 KB, after a patch to it", reads, TARGET, patch_and_wait)
        yield compare(
            "`read_file` of 32 KB that you just edited", reads, None, partial(edit, [PAGE])
        )
        searches = [partial(search, COMMON, "django/db")] * 30
        # A search that stops early may vary.
        shown = {hit["path"] for call in searches for hit in call(now)["matches"]}
        work = "Search, the first 200 hits, in files that you just edited"
        yield compare(work, searches, None, partial(edit, shown))
        yield compare("`workspace_info` on Django, again", [describe] * 10)


def wait_for_parsing(root):
    """Waits until the second parsing process of the hitch that serves `root` has come and gone."""
    command = ["pgrep", "-cf", f"{root.parent}/venv/.*hitch.syntax.worker"]
    for wanted in (b"2\n", b"1\n"):
        eventually(lambda n=wanted: subprocess.check_output(command) == n, 600)


def list_busy_folders(root):
    """Returns the folders in which a search has more hits than its limit. None is in another."""
    folders = (*root.glob("django/contrib/*/"), *root.glob("django/db/*/"), *root.glob("tests/*/"))
    return [
        str(folder.relative_to(root))
        for folder in sorted(folders)
        if sum(file.read_bytes().count(COMMON.encode()) for file in folder.rglob("*.py")) > FIRST
    ]


def describe(client):
    return client("workspace_info")


def read(path, client):
    return client("read_file", path=path)


def search(query, path, client):
    return client("search_workspace", query=query, limit=FIRST, path=path)


def patch(path, line, numbers, client):
    """Adds a line to a function in the middle of the file."""
    edit = {"path": path, "oldText": line, "newText": f"{line}\n        x = {next(numbers)};"}
    result = client("apply_patch", edits=[{"action": "update", **edit}])
    assert not result.keys() & {"syntaxErrors", "note"}


def export_baseline(folder):
    """Writes out the commit that pinned tree-sitter, and did not use it yet."""
    commit = git(CHECKOUT, "log", "--format=%H", "-Stree-sitter", "pyproject.toml").split()[-1]
    folder.mkdir()
    archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", commit])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


@contextmanager
def serving(stage, name, source):
    """Runs the hitch in `source` with this Python's packages, on a Django of its own."""
    hitch = Native(stage.folder / name, None)
    venv = hitch.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    folders = (source / "appliance", source / "cli", sysconfig.get_path("purelib"))
    (packages / "source.pth").write_text("".join(f"{folder}\n" for folder in folders))
    hitch.command = [venv / "bin/python", "-I", "-m", "hitch_cli"]
    root = trees.django(hitch.folder / "django")
    try:
        hitch.up(root, policy="extends: write\n")
        yield hitch.connect(), root
    finally:
        hitch.purge()
