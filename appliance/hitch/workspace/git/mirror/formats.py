"""Git's objects, packs and index as bytes: see gitformat-pack(5) and gitformat-index(5).

Editing the real index would not do, since its extensions name hidden files and folders.
"""

import hashlib
import os
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

from hitch.workspace.git.entries import Entry, Indexed

ObjectKind = Literal["commit", "tree", "blob", "tag"]

_PACKED_KINDS: dict[ObjectKind, int] = {"commit": 1, "tree": 2, "blob": 3, "tag": 4}
# Where a pack's index has its count of objects. Their ids follow.
_COUNT_AT = 8 + 255 * 4

_ASSUMED_AND_STAGE = 0xB000
_EXTENDED = 0x4000
_SKIPPED_AND_INTENDED = 0x6000
_LONGEST_NAME = 0xFFF


class Objects:
    """New objects, on their way into one pack."""

    def __init__(self, object_format: str) -> None:
        self._format = object_format
        self.by_id: dict[str, tuple[ObjectKind, bytes]] = {}

    def add(self, kind: ObjectKind, body: bytes) -> str:
        object_id = hashlib.new(self._format, f"{kind} {len(body)}\0".encode() + body).hexdigest()
        self.by_id[object_id] = (kind, body)
        return object_id

    def add_tree(self, entries: Iterable[Entry]) -> str:
        """`entries` are in git's order."""
        rows: dict[str, bytes] = {}
        folders: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            name, slash, rest = entry.path.partition("/")
            # A folder's row is filled in below. This keeps its place.
            rows[name] = b"" if slash else _row(entry.mode, name, entry.id)
            if slash:
                folders[name].append(Entry(rest, entry.mode, entry.id))
        for name, inside in folders.items():
            rows[name] = _row(0o40000, name, self.add_tree(inside))
        return self.add("tree", b"".join(rows.values()))

    def pack(self) -> bytes:
        header = struct.pack(">4sII", b"PACK", 2, len(self.by_id))
        return _sealed([header, *(_packed(*each) for each in self.by_id.values())], self._format)


def ids_in_pack(pack_index: bytes, object_format: str) -> set[str]:
    width, start = hashlib.new(object_format).digest_size, _COUNT_AT + 4
    count = int.from_bytes(pack_index[_COUNT_AT:start])
    return set(pack_index[start : start + count * width].hex(" ", width).split())


def index_file(entries: Sequence[Indexed], object_format: str) -> bytes:
    header = struct.pack(">4sII", b"DIRC", 3, len(entries))
    return _sealed([header, *map(_indexed, entries)], object_format)


def _row(mode: int, name: str, object_id: str) -> bytes:
    return b"%o %s\0%s" % (mode, os.fsencode(name), bytes.fromhex(object_id))


def _packed(kind: ObjectKind, body: bytes) -> bytes:
    header, rest = bytearray([_PACKED_KINDS[kind] << 4 | len(body) & 0xF]), len(body) >> 4
    while rest:
        header[-1] |= 0x80
        header.append(rest & 0x7F)
        rest >>= 7
    return bytes(header) + zlib.compress(body, 0)


def _indexed(entry: Indexed) -> bytes:
    name, extra = os.fsencode(entry.path), entry.flags >> 16 & _SKIPPED_AND_INTENDED
    flags = entry.flags & _ASSUMED_AND_STAGE | min(len(name), _LONGEST_NAME)
    # The change time, device, inode and owner stay zero: in a view they are not the host's.
    data = struct.pack(">8xII8xI8xI", entry.seconds, entry.nanoseconds, entry.mode, entry.size)
    data += bytes.fromhex(entry.id)
    data += struct.pack(">HH", flags | _EXTENDED, extra) if extra else struct.pack(">H", flags)
    data += name
    return data + bytes(8 - len(data) % 8)


def _sealed(parts: list[bytes], object_format: str) -> bytes:
    data = b"".join(parts)
    return data + hashlib.new(object_format, data).digest()
