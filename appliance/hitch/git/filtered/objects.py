"""Writes git's packs and index: see gitformat-pack(5) and gitformat-index(5).

The index is written from scratch, since the real one's extensions name hidden files and folders.
"""

import hashlib
import os
import struct
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from hitch.git.filtered.streams import GitStreams, HistoryTooLarge
from hitch.git.index import IndexEntry

# The rewritten objects of one pack, before git has stored them as deltas.
MAX_SCRATCH_BYTES = 1024 * 2**20

PACK_SUFFIXES = (".pack", ".idx")
ASSUME_UNCHANGED = 0x8000

_PACKED_KINDS = {"commit": 1, "tree": 2, "blob": 3, "tag": 4}
_PACK_HEADER = struct.Struct(">4sII")
# So few objects are not worth a second process.
_FEW_OBJECTS = 1000

_ASSUMED_AND_STAGE = 0xB000
_EXTENDED = 0x4000
_SKIPPED_AND_INTENDED = 0x6000
_LONGEST_NAME = 0xFFF


class NewObjects(ExitStack):
    """Collects new objects in temporary files, so that their size costs no memory."""

    def __init__(self, streams: GitStreams) -> None:
        super().__init__()
        self._streams, self._format = streams, streams.git.object_format
        self._ids: set[bytes] = set()
        # Git looks for no delta between two objects that one pack stores whole. So the objects go
        # into two packs in turn.
        self._files = [self.enter_context(streams.write_lines()) for _ in range(2)]
        self._counts = [0, 0]
        for file in self._files:
            file.write(bytes(_PACK_HEADER.size))

    def add(self, kind: str, body: bytes) -> str:
        """Adds an object, and returns its id."""
        digest = hashlib.new(self._format, b"%s %d\0%s" % (kind.encode(), len(body), body)).digest()
        if digest not in self._ids:
            self._ids.add(digest)
            turn = digest[0] % 2 if len(self._ids) > _FEW_OBJECTS else 0
            self._counts[turn] += 1
            self._files[turn].write(_encode_object(kind, body))
            if self._files[turn].tell() > MAX_SCRATCH_BYTES // 2:
                raise HistoryTooLarge
        return digest.hex()

    def store(self) -> None:
        """Hands the objects to git as packs. No command gets these packs."""
        # With no alternate, git does not look for each object among the real ones.
        alone = self._streams.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES="")
        for file, count in zip(self._files, self._counts, strict=True):
            if count:
                file.seek(0)
                file.write(_PACK_HEADER.pack(b"PACK", 2, count))
                file.seek(0)
                checksum = hashlib.new(self._format)
                while chunk := file.read(2**20):
                    checksum.update(chunk)
                file.write(checksum.digest())
                alone.run("-c", "core.fsync=none", "index-pack", "--stdin", stdin=file)


def write_pack(streams: GitStreams, objects: BinaryIO, folder: Path, finds_deltas: bool) -> str:
    """Packs exactly the objects that are listed, one to a line, and returns the pack's name.

    Without `--thin`, git keeps a delta only if its base is in the same pack. So no delta refers to
    a hidden file.
    """
    search = (
        ("--window=10", "--compression=6") if finds_deltas else ("--window=0", "--compression=1")
    )
    options = ("--quiet", "--delta-base-offset", *search)
    name = streams.run("pack-objects", *options, str(folder / "pack"), stdin=objects)
    return f"pack-{name.decode().strip()}"


def encode_index(entries: Sequence[IndexEntry], object_format: str) -> bytes:
    data = struct.pack(">4sII", b"DIRC", 3, len(entries))
    data += b"".join(map(_encode_index_entry, entries))
    return data + hashlib.new(object_format, data).digest()


def _encode_object(kind: str, body: bytes) -> bytes:
    header, rest = bytearray([_PACKED_KINDS[kind] << 4 | len(body) & 0xF]), len(body) >> 4
    while rest:
        header[-1] |= 0x80
        header.append(rest & 0x7F)
        rest >>= 7
    return bytes(header) + zlib.compress(body, 1)


def _encode_index_entry(entry: IndexEntry) -> bytes:
    name, extra = os.fsencode(entry.path), entry.flags >> 16 & _SKIPPED_AND_INTENDED
    flags = entry.flags & _ASSUMED_AND_STAGE | min(len(name), _LONGEST_NAME)
    # The change time, device, inode and owner stay zero: in a sandbox they are not the host's.
    data = struct.pack(">8xII8xI8xI", entry.seconds, entry.nanoseconds, entry.mode, entry.size)
    data += bytes.fromhex(entry.id)
    data += struct.pack(">HH", flags | _EXTENDED, extra) if extra else struct.pack(">H", flags)
    data += name
    return data + bytes(8 - len(data) % 8)
