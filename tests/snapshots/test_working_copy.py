"""Whatever a command leaves in its working copy is reported, and is gone for the next command."""

import os
import shlex
import sys
import time

import pytest

from support.trees import snapshot, write

pytestmark = pytest.mark.usefixtures("either_way")


def python(code):
    return shlex.join([sys.executable, "-S", "-c", f"import mmap, os; {code}"])


MAPPED = python("mmap.mmap(os.open('d/b', os.O_RDWR), 0)[:1] = b'X'")
# Each script, and the paths that the reply has to name.
SCRIPTS = {
    "closed file": ("chmod 000 a", {"a"}),
    "closed folders": ("echo x > d/e/c; chmod 000 d/e d .", {"d/e/c"}),
    "read-only folder": ("chmod 555 d/e", set()),
    "special bits": ("chmod 3755 d; chmod 4644 a", set()),
    "symlink for a file": ("rm a; ln -s OUTSIDE/b a", {"a"}),
    "symlink for a folder": ("rm -r d; ln -s OUTSIDE d", {"d/b", "d/e/c"}),
    "FIFOs": ("rm -r a d/e; mkfifo a d/e new", {"a", "new", "d/e/c"}),
    "folder for a file": ("rm a; mkdir a; touch a/new", {"a/new"}),
    "swapped folders": ("mv d/e e; mv d e/d; mv e d", {"d/b", "d/c", "d/d/b", "d/e/c"}),
    "attributes": (python("[os.setxattr(p, 'user.a', b'a') for p in ('a', 'd/e', '.')]"), set()),
    "two names": ("ln -f a d/b", {"d/b"}),
    "two names for the same bytes": ("ln -f a twin", set()),
    "write through a link": ("ln d/b new; echo x > new; rm new", {"d/b"}),
    "same size and time": ("touch -r a t; printf X 1<> a; touch -r t a; rm t", {"a"}),
    "mapped write": (MAPPED, {"d/b"}),
    "deep tree": (python("[(os.mkdir('n'), os.chdir('n')) for _ in range(1200)]"), None),
    "dependencies": ("mkdir -p d/node_modules/x", set()),
}


@pytest.fixture(autouse=True)
def files(root):
    write(root, {"a": "a", "twin": "a", "d/b": "b", "d/e/c": "c"})


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_next_command_finds_no_trace(tools, root, tmp_path, name):
    outside = write(tmp_path / "outside", {"b": "outside", "e/c": "outside"})
    (script, paths), before = SCRIPTS[name], (snapshot(root), snapshot(outside))
    result = tools.sh(f"set -e; {script}".replace("OUTSIDE", str(outside)), keep_changes=False)
    assert result["exitCode"] == 0, result
    assert paths is None or {each["path"] for each in result["withheld"]} == paths
    copy = tools.folder / "copies/0"
    assert tools.sh("pwd")["stdout"] == f"{copy}\n"
    tools.wait_for_resets()
    assert snapshot(copy) == before[0]
    assert (snapshot(root), snapshot(outside)) == before
    for path in (copy, *copy.rglob("*")):
        assert not [name for name in os.listxattr(path) if name.startswith("user.")]
        if path.is_file():
            original = (root / path.relative_to(copy)).stat()
            assert (path.stat().st_nlink, path.stat().st_mtime_ns) == (1, original.st_mtime_ns)


def test_a_file_that_is_only_touched_keeps_its_new_time_off_the_host(tools, root):
    before = (root / "a").stat().st_mtime_ns
    assert tools.sh("touch -d @2000000000 a")["changes"] == []
    assert tools.sh("stat -c %Y a")["stdout"] == "2000000000\n"
    assert (root / "a").stat().st_mtime_ns == before


def test_an_ignored_folder_that_a_command_removed_is_back_when_the_owner_edits_in_it(tools, root):
    write(root, {".gitignore": "dist/\n", "dist/deep/a": "1"})
    tools.sh("rm -r dist")
    assert tools.sh("cat dist/deep/a")["exitCode"] == 1
    time.sleep(0.02)  # A file's change time is only as fine as the kernel's tick.
    write(root, {"dist/deep/a": "2"})
    assert tools.sh("cat dist/deep/a")["stdout"] == "2"
