"""The program in a pod that obeys the bridge. It ends, and the pod with it, when its stream does.

It keeps the files that it is sent in a folder that the command cannot see. That folder is the one
layer of a `WorkingCopy`, so /workspace is filled, patched and read exactly as on an engine.
"""

import json
import os
import tempfile
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from functools import partial
from queue import Queue
from typing import Any

from hitch.common.errors import HitchError
from hitch.launcher.containers.pod import POD_DISK
from hitch.sandbox.backend import TICK_SECONDS, ProcessControls
from hitch.sandbox.kubernetes import network
from hitch.sandbox.kubernetes.loopback import PodRelay
from hitch.sandbox.kubernetes.stream import (
    PING_SECONDS,
    SLOT_BYTES,
    Frame,
    FrameStream,
    Kind,
    TreeEntry,
    receive_content,
)
from hitch.sandbox.relay import start_thread
from hitch.sandbox.shell import OUTPUT_FIFOS, STDIN_WAKE_SECONDS, ShellFifos
from hitch.snapshots.capture import capture_changes
from hitch.snapshots.disk import DiskWatch, size_of
from hitch.snapshots.file_changes import UntrustedChange
from hitch.snapshots.layers import Layer, LayerStack
from hitch.snapshots.snapshot import SnapshotFile
from hitch.snapshots.tree import create_file, create_link, make_folder, remove_entry
from hitch.snapshots.working_copy import WorkingCopy
from hitch.workspace.changeset import FileContent, FolderContent, LinkContent
from hitch.workspace.root import FileKind, Root, stat_entry
from hitch.workspace.watching import ABSENT

# The first container has made a longer proof. This one delays the command.
LAST_PROOF_SECONDS = 0.02
JOIN_SECONDS = 10

_LAYER, _WORKSPACE, _IO = (POD_DISK / name for name in ("layer", "workspace", "io"))
_WAITING_FRAMES = 256


class _ReportedInput(ProcessControls):
    """Tells the bridge how much input the command has taken, so that it sends no faster."""

    def __init__(self, stream: FrameStream, is_open: bool) -> None:
        super().__init__(is_open=is_open)
        self._stream = stream

    def send_unread(self, write: Callable[[bytearray], int]) -> None:
        def write_and_report(unread: bytearray) -> int:
            if taken := write(unread):
                self._stream.send(Kind.TAKEN, b"%d" % taken)
            return taken

        super().send_unread(write_and_report)


class PodAgent:
    def __init__(self, stream: FrameStream) -> None:
        self._stream = stream
        self._frames: Queue[Frame] = Queue(_WAITING_FRAMES)
        self._relays: dict[bytes, PodRelay] = {}
        self._relay_to_job: PodRelay | None = None
        self._listeners = network.list_listeners()
        _LAYER.mkdir()
        self._layer, self._copy = Root(str(_LAYER)), WorkingCopy(_WORKSPACE)
        self._originals = defaultdict[str, dict[str, SnapshotFile]](dict)
        self._stack = LayerStack([Layer(_LAYER)], self._originals)
        self._dependency_bytes = size_of(_WORKSPACE)
        self._frozen: set[str] = set()

    def run(self) -> None:
        self._start_thread(self._read_stream)
        self._stream.send(Kind.READY, b"%d" % len(self._listeners))
        commands: dict[int, Callable[..., None]] = {
            Kind.RESET: self._reset,
            Kind.UPDATE: self._update,
            Kind.START: self._start,
            Kind.READ_CHANGES: self._send_changes,
        }
        while True:
            kind, data = self._frames.get()
            if kind == Kind.ENTRY:
                self._store(TreeEntry.model_validate_json(data))
            elif kind == Kind.STDIN:
                self._input.write(data) if data else self._input.close()
            else:
                commands[kind](**json.loads(data))

    def _read_stream(self) -> None:
        """Handles the loopback's frames itself, since the main thread may be waiting for them."""
        while True:
            if not (frame := self._stream.receive(PING_SECONDS)):
                continue
            slot, data = frame.data[:SLOT_BYTES], frame.data[SLOT_BYTES:]
            if frame.kind in (Kind.SERVE_LOOPBACK, Kind.JOIN_LOOPBACK):
                is_job = frame.kind == Kind.SERVE_LOOPBACK
                self._relays[slot] = PodRelay(partial(self._send_to_pod, slot), is_job)
                self._relay_to_job = self._relay_to_job if is_job else self._relays[slot]
            elif frame.kind not in (Kind.LOOPBACK, Kind.END_LOOPBACK):
                self._frames.put(frame)
            elif relay := self._relays.get(slot):
                with suppress(OSError):  # The other pod has broken the relay's protocol.
                    relay.deliver(data) if data else self._relays.pop(slot).end()

    def _send_to_pod(self, slot: bytes, data: bytes) -> None:
        self._stream.send(Kind.LOOPBACK, slot + data)

    def _store(self, entry: TreeEntry) -> None:
        path = os.fsdecode(entry.path)
        above, _, name = path.rpartition("/")
        with self._layer.folder(path.split("/")[:-1]) as folder:
            before = stat_entry(folder, name)
            if entry.kind is FileKind.DIR:
                make_folder(folder, name, entry.mode)
                os.utime(name, ns=(entry.mtime_ns, entry.mtime_ns), dir_fd=folder)
                if before and before.st_mode == os.lstat(name, dir_fd=folder).st_mode:
                    return
            elif before:
                remove_entry(folder, name)
            if entry.kind is FileKind.LINK:
                create_link(folder, name, os.fsdecode(entry.link_target), entry.mtime_ns)
            elif entry.kind is FileKind.FILE:
                with (
                    create_file(folder, name, entry.size, entry.mode, entry.mtime_ns) as made,
                    open(made, "wb", closefd=False) as file,
                ):
                    receive_content(self._frames.get, entry.size, file)
        self._originals[above].pop(name, None)
        if entry.original:
            self._originals[above][name] = SnapshotFile(entry.original, ABSENT, False)
        self._copy.mark_stale([path])

    def _reset(self, frozen: list[str]) -> None:
        self._copy.mark_stale(self._frozen - {*frozen})
        self._frozen = {*frozen}
        self._copy.reset(self._stack, self._frozen)
        self._stream.send(Kind.DONE)

    def _update(self, frozen: list[str], is_new_start: bool) -> None:
        self._copy.send(self._stack, {*frozen}, is_new_start)

    def _start(self, script: str, has_stdin: bool, disk_mb: int) -> None:
        if self._relay_to_job:
            self._relay_to_job.is_ready.wait(JOIN_SECONDS)
        network.require_no_network(self._listeners, LAST_PROOF_SECONDS)
        with (_IO / "request").open("xb") as request:
            request.write(os.fsencode(script))
        self._input = _ReportedInput(self._stream, has_stdin)
        disk = DiskWatch(_WORKSPACE, disk_mb, lambda: self._dependency_bytes + size_of(_LAYER))
        shell = ShellFifos(_IO, ExitStack())
        shell.open(self._input, self._send_output)
        self._start_thread(partial(self._pump, shell, disk))
        if self._listeners:
            self._start_thread(self._keep_proving)

    def _pump(self, shell: ShellFifos, disk: DiskWatch) -> None:
        next_look = time.monotonic() + TICK_SECONDS
        while shell.pump(STDIN_WAKE_SECONDS):
            if time.monotonic() >= next_look:
                if disk.is_exceeded():
                    self._stream.send(Kind.OVER_DISK_LIMIT)
                next_look = time.monotonic() + TICK_SECONDS
        self._stream.send(Kind.EXITED)

    def _keep_proving(self) -> None:
        while True:
            time.sleep(1)
            network.require_no_network(self._listeners)

    def _send_output(self, fifo: str, untrusted: bytes) -> None:
        self._stream.send(Kind.OUTPUT, bytes([OUTPUT_FIFOS.index(fifo)]) + untrusted)

    def _send_changes(self, skipped: list[str], is_running: bool, disk_mb: int) -> None:
        changes: Iterable[UntrustedChange] = self._copy.read_changes({*skipped}, is_running)
        with ExitStack() as stack:
            if is_running:
                folder = stack.enter_context(tempfile.TemporaryDirectory(dir=POD_DISK))
                into = stack.enter_context(closing(Root(folder)))
                changes = capture_changes(self._copy, list(changes), into, disk_mb)
            for change in changes:
                self._send_change(change)
        self._stream.send(Kind.DONE)

    def _send_change(self, change: UntrustedChange) -> None:
        fields: dict[str, Any] = {"path": os.fsencode(change.path), "original": change.basis}
        describe = partial(TreeEntry, kind=change.kind, **fields)
        match change.content:
            case FileContent(size=size, mode=mode, mtime_ns=mtime_ns) as content:
                with content.open() as file:
                    entry = describe(size=size, mode=mode & 0o777, mtime_ns=mtime_ns or 0)
                    self._stream.send_entry(entry, file)
            case LinkContent(target=target):
                self._stream.send_entry(describe(link_target=os.fsencode(target)))
            case FolderContent(mode=mode):
                self._stream.send_entry(describe(mode=mode))
            case None:
                self._stream.send_entry(describe())

    def _start_thread(self, work: Callable[[], None]) -> None:
        start_thread(partial(exit_on_failure, self._stream, work))


def exit_on_failure(stream: FrameStream, work: Callable[[], None]) -> None:
    """Runs `work`. If it fails, this tells the bridge why, and ends the agent."""
    try:
        work()
    except Exception as error:
        if isinstance(error, HitchError):
            problem = error.message
        elif isinstance(error, OSError):
            problem = error.strerror or str(error)
        else:
            problem = "the pod's agent failed; see `hitch logs`"
            traceback.print_exc()
        # The bridge may be gone, with the stream full.
        start_thread(partial(stream.send, Kind.FAILED, os.fsencode(problem))).join(PING_SECONDS)
        os._exit(1)


if __name__ == "__main__":
    # A session's output waits for as long as no cell runs, so a send has no time limit.
    _stream = FrameStream(0, 1, send_seconds=None)
    exit_on_failure(_stream, lambda: PodAgent(_stream).run())
