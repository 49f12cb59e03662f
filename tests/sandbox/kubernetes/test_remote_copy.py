"""The bridge's end of a pod, against the real agent as a plain process, and a hostile one."""

import os
import random
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from hitch.common.errors import HitchError
from hitch.launcher.protocol import PodLease
from hitch.sandbox.backend import ProcessControls
from hitch.sandbox.kubernetes import connection
from hitch.sandbox.kubernetes.connection import PodConnection, PodFailure
from hitch.sandbox.kubernetes.remote_copy import RemoteCopy
from hitch.sandbox.kubernetes.stream import FrameStream, Kind, TreeEntry
from hitch.snapshots.layers import Layer, LayerStack
from hitch.workspace.root import FileKind, Root
from support.trees import write

# It tries no address but the ports of this machine's loopback that it is given.
AGENT = """
import pathlib, runpy, socket, sys
from hitch.launcher.containers import pod
from hitch.sandbox.kubernetes import network
pod.POD_DISK = pathlib.Path(sys.argv[1])
network.list_listeners = lambda: [(socket.SOCK_STREAM, "127.0.0.1", int(n)) for n in sys.argv[2:]]
runpy.run_module("hitch.sandbox.kubernetes.agent", run_name="__main__")
"""


@pytest.fixture
def ends(monkeypatch):
    """Returns a function that connects to a pod, and that pod's end of the stream."""
    with ExitStack() as stack:
        near, far = map(stack.enter_context, socket.socketpair())
        lease = PodLease(slot="0" * 16, has_dependencies=False)
        monkeypatch.setattr(connection, "_request_pod", lambda *_: (near, lease))
        yield lambda: PodConnection(None, 1, stack), far


@pytest.fixture
def pod(ends, tmp_path):
    connect, far = ends
    write(tmp_path / "pod/workspace", {"deps/cached": "from the image"})
    with subprocess.Popen(
        [sys.executable, "-c", AGENT, tmp_path / "pod"], stdin=far, stdout=far
    ) as agent:
        yield connect()
        agent.kill()


def describe(folder):
    listing = ["find", ".", "-mindepth", "1", "-printf", r"%p %y %m %T@ %l\n", "-type", "f"]
    listing += ["-exec", "md5sum", "{}", "+"]
    return sorted(subprocess.check_output(listing, cwd=folder).splitlines())


def read_changes(copy, folder):
    folder.mkdir()
    with closing(Root(str(folder))) as into:
        changes = copy.read_changes(set(), False, into, 1)
        return {c.path: c.content.open().read() if c.kind == "file" else c.kind for c in changes}


def test_any_sequence_of_edits_leaves_the_pod_equal_to_the_layer(pod, tmp_path):
    layer, chooser = write(tmp_path / "layer", {"d/a": "a"}), random.Random(1)
    copy, stack = RemoteCopy(pod, None), LayerStack([Layer(layer)], {})
    for number in range(60):
        folder = chooser.choice([layer, *(p for p in layer.rglob("*") if p.is_dir())])
        path = folder / chooser.choice(["a", "b", "d", "\udcff\n"])
        action = chooser.choice(["file", "file", "folder", "folder", "link", "mode", "remove"])
        if action == "mode" and path.exists():
            path.chmod(chooser.choice([0o700, 0o750]))
        else:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            if action == "file":
                path.write_bytes(chooser.randbytes(chooser.choice([0, 9, 600_000])))
            elif action == "folder":
                write(path, {"inner": str(number)})
            elif action == "link":
                path.symlink_to("gone")
        copy.mark_stale([str(path.relative_to(layer))])
        copy.reset(stack)
        copy.wait_until_filled()
        assert describe(tmp_path / "pod/workspace") == describe(layer), (number, action, path)


def test_cached_dependencies_are_not_sent_and_go_when_they_are_withdrawn(pod, tmp_path):
    source = Layer(write(tmp_path / "source", {"a": "a"}))
    cached = Layer(write(tmp_path / "cached", {"deps/cached": "not sent"}), frozenset({"deps"}))
    copy, inside = RemoteCopy(pod, cached), tmp_path / "pod/workspace"
    copy.reset(LayerStack([cached, source], {}))
    copy.wait_until_filled()
    assert (inside / "deps/cached").read_text() == "from the image"
    assert os.listdir(tmp_path / "pod/layer") == ["a"]
    copy.reset(LayerStack([source], {}))
    copy.wait_until_filled()
    assert os.listdir(inside) == ["a"]


def test_changes_come_back_whole_up_to_the_limit(pod, tmp_path):
    copy, inside = RemoteCopy(pod, None), tmp_path / "pod/workspace"
    copy.reset(LayerStack([Layer(write(tmp_path / "layer", {"old/a": "a", "kept": "k"}))], {}))
    copy.wait_until_filled()
    (inside / "old").rename(inside / "new")
    (inside / "large").write_bytes(data := os.urandom(700_000))
    assert read_changes(copy, tmp_path / "first") == {
        "old": "missing",
        "old/a": "missing",
        "new": "dir",
        "new/a": b"a",
        "large": data,
    }
    (inside / "more").write_bytes(data)
    with pytest.raises(HitchError, match="disk_mb=1"):
        read_changes(copy, tmp_path / "second")


FOLDER, FILE = (TreeEntry(path=name, kind=kind) for name, kind in ((b"d", "dir"), (b"f", "file")))
LINK = TreeEntry(path=b"l", kind=FileKind.LINK, link_target=b"/etc")


@pytest.mark.parametrize(
    ("path", "is_accepted"),
    [
        (b"d/x", True),
        *((path, False) for path in (b"..", b"d/..", b"../x", b"/x", b"d//x", b"d/.", b"d/", b"")),
        *((path, False) for path in (b"x\0", b"l/x", b"f/x", b"unknown/x", b"f")),
    ],
)
def test_a_pod_cannot_name_a_path_that_no_folder_could_hold(ends, tmp_path, path, is_accepted):
    connect, far = ends
    with closing(FrameStream(far.fileno(), far.fileno(), 5)) as hostile:
        hostile.send(Kind.READY, b"0")
        for entry in (FOLDER, FILE, LINK, TreeEntry(path=path, kind=FileKind.FILE)):
            hostile.send_entry(entry)
        hostile.send(Kind.DONE)
    copy = RemoteCopy(connect(), None)
    if is_accepted:
        assert "d/x" in read_changes(copy, tmp_path / "into")
    else:
        with pytest.raises(PodFailure, match="does not understand"):
            read_changes(copy, tmp_path / "into")


@pytest.mark.parametrize("sent", [b"", b"half", b"more than it said"])
def test_no_change_is_returned_unless_all_have_arrived(ends, tmp_path, sent):
    connect, far = ends
    with closing(FrameStream(far.fileno(), far.fileno(), 5)) as hostile:
        hostile.send(Kind.READY, b"0")
        hostile.send_entry(FILE)
        hostile.send_entry(TreeEntry(path=b"cut", kind=FileKind.FILE, size=8))
        hostile.send(Kind.DATA, sent)
    far.shutdown(socket.SHUT_WR)
    with pytest.raises(PodFailure):
        read_changes(RemoteCopy(connect(), None), tmp_path / "into")


def test_no_command_starts_in_a_pod_that_reaches_a_listener(ends, tmp_path, monkeypatch):
    connect, far = ends
    (tmp_path / "workspace").mkdir()
    (tmp_path / "io").mkdir()
    monkeypatch.setattr(connection, "_ask_launcher", lambda request: None)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = [sys.executable, "-c", AGENT, tmp_path, str(listener.getsockname()[1])]
        with subprocess.Popen(words, stdin=far, stdout=far):
            (pod := connect()).start(b"true", ProcessControls(), None)
            with pytest.raises(PodFailure, match="the pod can reach 127"):
                pod.next_frame()
    assert not (tmp_path / "io/request").exists()
