"""The frames that the bridge and a pod's agent exchange, and how a file travels in them."""

import json
import os
import select
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum, auto
from typing import BinaryIO, NamedTuple

from pydantic import Field

from hitch.common.values import Value
from hitch.workspace.changeset import PathState
from hitch.workspace.root import FileKind

MAX_FRAME_BYTES = 4 * 1024 * 1024
CHUNK_BYTES = 256 * 1024
# Each end sends a ping this often, and gives up on the other after so long a silence.
PING_SECONDS = 10
SILENCE_SECONDS = 60
SLOT_BYTES = 16

_HEADER = struct.Struct("!BI")


class Kind(IntEnum):
    PING = auto()
    # A `TreeEntry`. A file's bytes follow, in DATA frames.
    ENTRY = auto()
    DATA = auto()
    # Each starts with another pod's slot. See `loopback.py`.
    SERVE_LOOPBACK = auto()
    JOIN_LOOPBACK = auto()
    LOOPBACK = auto()
    END_LOOPBACK = auto()

    # To the agent. The first two apply the entries sent so far: before a command, and under one.
    RESET = auto()
    UPDATE = auto()
    START = auto()
    # An empty one ends the input.
    STDIN = auto()
    READ_CHANGES = auto()

    # From the agent. READY says how the pod is isolated, and FAILED why the agent ends.
    READY = auto()
    FAILED = auto()
    # RESET or READ_CHANGES is finished.
    DONE = auto()
    # The index of one of `OUTPUT_FIFOS`, and bytes from it.
    OUTPUT = auto()
    # How many bytes of input the command has taken.
    TAKEN = auto()
    OVER_DISK_LIMIT = auto()
    # The shell has closed its FIFOs.
    EXITED = auto()


class Frame(NamedTuple):
    kind: int
    data: bytes


class TreeEntry(Value):
    """What is now at one path. MISSING removes it."""

    path: bytes = Field(max_length=65536)
    kind: FileKind
    mode: int = Field(0, ge=0, le=0o777)
    mtime_ns: int = Field(0, gt=-(2**63), lt=2**63)
    size: int = Field(0, ge=0)
    link_target: bytes = Field(b"", max_length=4096)
    # What the owner has at this path or, in a change, had when the command started.
    original: PathState | None = None

    # A name need not be UTF-8.
    model_config = Value.model_config | {"ser_json_bytes": "base64", "val_json_bytes": "base64"}


class FrameStream:
    """One thread may receive, and any may send. A failure is an `OSError`."""

    def __init__(self, incoming: int, outgoing: int, send_seconds: float | None) -> None:
        """A send fails if the other end takes nothing for `send_seconds`."""
        self._incoming, self._outgoing, self._send_seconds = incoming, outgoing, send_seconds
        os.set_blocking(outgoing, False)
        self._received, self._unsent = bytearray(), bytearray()
        self._heard_at = time.monotonic()
        self._send_lock = threading.Lock()
        self._is_closed = threading.Event()
        threading.Thread(target=self._keep_pinging, daemon=True).start()

    def close(self) -> None:
        """Returns once no thread uses the descriptors for sending."""
        self._is_closed.set()
        with self._send_lock:
            self._unsent.clear()

    def send(self, kind: Kind, data: bytes = b"", may_wait: bool = False) -> None:
        """With `may_wait`, the frame leaves with a later one."""
        with self._send_lock:
            self._unsent += _HEADER.pack(kind, len(data)) + data
            while self._unsent and not (may_wait and len(self._unsent) < CHUNK_BYTES):
                if self._is_closed.is_set():
                    raise ConnectionError("the stream is closed")
                if not _wait(self._outgoing, select.POLLOUT, self._send_seconds):
                    raise ConnectionError("the other end takes nothing")
                with suppress(BlockingIOError):
                    del self._unsent[: os.write(self._outgoing, self._unsent)]

    def send_json(self, kind: Kind, **fields: object) -> None:
        self.send(kind, json.dumps(fields).encode())

    def send_entry(self, entry: TreeEntry, content: BinaryIO | None = None) -> None:
        self.send(Kind.ENTRY, entry.model_dump_json(exclude_defaults=True).encode(), may_wait=True)
        left = entry.size
        while content and left:
            if not (data := content.read(min(left, CHUNK_BYTES))):
                raise ConnectionError("a file shrank while it was being sent")
            self.send(Kind.DATA, data, may_wait=True)
            left -= len(data)

    def receive(self, seconds: float) -> Frame | None:
        """Returns the next frame but a ping, or None if none comes within `seconds`."""
        deadline = time.monotonic() + seconds
        while not (frame := self._take_frame()) or frame.kind == Kind.PING:
            if frame:
                continue
            if not _wait(self._incoming, select.POLLIN, max(deadline - time.monotonic(), 0)):
                if time.monotonic() - self._heard_at > SILENCE_SECONDS:
                    raise ConnectionError("the other end is silent")
                return None
            if not (data := os.read(self._incoming, CHUNK_BYTES)):
                raise ConnectionError("the stream has ended")
            self._received += data
            self._heard_at = time.monotonic()
        return frame

    def _take_frame(self) -> Frame | None:
        if len(self._received) < _HEADER.size:
            return None
        kind, size = _HEADER.unpack_from(self._received)
        if size > MAX_FRAME_BYTES:
            raise ConnectionError("a frame is too large")
        if len(self._received) < (end := _HEADER.size + size):
            return None
        frame = Frame(kind, bytes(self._received[_HEADER.size : end]))
        del self._received[:end]
        return frame

    def _keep_pinging(self) -> None:
        with suppress(OSError):
            while not self._is_closed.wait(PING_SECONDS):
                self.send(Kind.PING)


def receive_content(next_frame: Callable[[], Frame], size: int, file: BinaryIO) -> None:
    """Writes the bytes that follow a file's entry."""
    while size:
        kind, data = next_frame()
        if kind != Kind.DATA or not 0 < len(data) <= size:
            raise ConnectionError("a file's bytes do not match its size")
        size -= file.write(data)


def _wait(descriptor: int, event: int, seconds: float | None) -> bool:
    watch = select.poll()
    watch.register(descriptor, event)
    return bool(watch.poll(None if seconds is None else seconds * 1000))
