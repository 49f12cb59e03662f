"""Writes git's objects, packs and index: see gitformat-pack(5) and gitformat-index(5).

The index is written from scratch, since the real one's extensions name hidden files and folders.
"""

import hashlib
import os
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from hitch.git.index import IndexEntry, TreeEntry
from hitch.git.private import PrivateGit

ObjectKind = Literal["commit", "tree", "blob", "tag"]

_PACKED_KINDS: dict[ObjectKind, int] = {"commit": 1, "tree": 2, "blob": 3, "tag": 4}
# Where a pack's index has its count of objects. Their ids follow.
_COUNT_AT = 8 + 255 * 4

_ASSUMED_AND_STAGE = 0xB000
_EXTENDED = 0x4000
_SKIPPED_AND_INTENDED = 0x6000
_LONGEST_NAME = 0xFFF

# Each pack costs every command two links.
PACK_COUNT = 6
MIN_PACK_BYTES = 2**20
# What a blob weighs beside its content, as packing many small ones takes time too.
_BLOB_BYTES = 1024


class NewObjects:
    """Collects new objects for one pack."""

    def __init__(self, object_format: str) -> None:
        self._format = object_format
        self.by_id: dict[str, tuple[ObjectKind, bytes]] = {}

    def add(self, kind: ObjectKind, body: bytes) -> str:
        object_id = hashlib.new(self._format, f"{kind} {len(body)}\0".encode() + body).hexdigest()
        self.by_id[object_id] = (kind, body)
        return object_id

    def add_tree(self, entries: Iterable[TreeEntry]) -> str:
        """Adds the trees for `entries`, which are in git's order, and returns the top one's id."""
        rows: dict[str, bytes] = {}
        folders: dict[str, list[TreeEntry]] = defaultdict(list)
        for entry in entries:
            name, slash, rest = entry.path.partition("/")
            # A folder's row is filled in below. This keeps its place.
            rows[name] = b"" if slash else _encode_tree_row(entry.mode, name, entry.id)
            if slash:
                folders[name].append(TreeEntry(rest, entry.mode, entry.id))
        for name, inside in folders.items():
            rows[name] = _encode_tree_row(0o40000, name, self.add_tree(inside))
        return self.add("tree", b"".join(rows.values()))

    def pack(self) -> bytes:
        header = struct.pack(">4sII", b"PACK", 2, len(self.by_id))
        return _add_checksum(
            [header, *(_encode_object(*each) for each in self.by_id.values())], self._format
        )


class PackWriter:
    """Writes packs that together hold exactly the objects that are wanted now.

    An earlier pack is reused only if all of it is still wanted, so nothing lingers that the owner
    has removed from git or that policy has since denied. Blobs are spread over several packs, so
    that a change invalidates few of them.
    """

    def __init__(self, git: PrivateGit, objects: Path, earlier: Path | None) -> None:
        self._folder = objects / "pack"
        self._folder.mkdir(parents=True)
        # Git writes where its objects are, so the real ones are only an alternate.
        real = git.folder / "objects"
        self._git = git.with_env(
            GIT_OBJECT_DIRECTORY=objects, GIT_ALTERNATE_OBJECT_DIRECTORIES=real
        )
        self._earlier = {
            index: _ids_in_pack(index.read_bytes(), git.object_format)
            for index in (earlier.glob("pack/*.idx") if earlier else ())
            if index.with_suffix(".pack").exists()
        }

    def write(self, objects: NewObjects) -> None:
        same = (index for index, ids in self._earlier.items() if ids == objects.by_id.keys())
        if index := next(same, None):
            self._keep(index)
        elif objects.by_id:
            # With no alternate, git does not look for each of them among the real objects.
            alone = self._git.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES="")
            alone("index-pack", "--stdin", stdin=objects.pack())

    def copy(self, sizes: Mapping[str, int]) -> None:
        """Copies blobs. `sizes` is in path order, since neighbouring files change together."""
        weights = {blob: size + _BLOB_BYTES for blob, size in sizes.items()}
        share = max(sum(weights.values()) // PACK_COUNT + 1, MIN_PACK_BYTES)
        for index, ids in self._earlier.items():
            # Small packs are merged, or each change would add one.
            if ids <= weights.keys() and sum(map(weights.__getitem__, ids)) >= share * 2 // 3:
                self._keep(index)
                weights = {blob: weight for blob, weight in weights.items() if blob not in ids}
        for blobs in _group_blobs(weights, share):
            # Without --thin, a delta is kept only if its base is in the same pack.
            options = ("--quiet", "--window=0", "--compression=1", "--delta-base-offset")
            asked = "".join(f"{blob}\n" for blob in blobs).encode()
            self._git("pack-objects", *options, str(self._folder / "pack"), stdin=asked)

    def _keep(self, index: Path) -> None:
        for file in (index, index.with_suffix(".pack")):
            os.link(file, self._folder / file.name)


def encode_index(entries: Sequence[IndexEntry], object_format: str) -> bytes:
    header = struct.pack(">4sII", b"DIRC", 3, len(entries))
    return _add_checksum([header, *map(_encode_index_entry, entries)], object_format)


def _ids_in_pack(pack_index: bytes, object_format: str) -> set[str]:
    width, start = hashlib.new(object_format).digest_size, _COUNT_AT + 4
    count = int.from_bytes(pack_index[_COUNT_AT:start])
    return set(pack_index[start : start + count * width].hex(" ", width).split())


def _encode_tree_row(mode: int, name: str, object_id: str) -> bytes:
    return b"%o %s\0%s" % (mode, os.fsencode(name), bytes.fromhex(object_id))


def _encode_object(kind: ObjectKind, body: bytes) -> bytes:
    header, rest = bytearray([_PACKED_KINDS[kind] << 4 | len(body) & 0xF]), len(body) >> 4
    while rest:
        header[-1] |= 0x80
        header.append(rest & 0x7F)
        rest >>= 7
    return bytes(header) + zlib.compress(body, 0)


def _encode_index_entry(entry: IndexEntry) -> bytes:
    name, extra = os.fsencode(entry.path), entry.flags >> 16 & _SKIPPED_AND_INTENDED
    flags = entry.flags & _ASSUMED_AND_STAGE | min(len(name), _LONGEST_NAME)
    # The change time, device, inode and owner stay zero: in a view they are not the host's.
    data = struct.pack(">8xII8xI8xI", entry.seconds, entry.nanoseconds, entry.mode, entry.size)
    data += bytes.fromhex(entry.id)
    data += struct.pack(">HH", flags | _EXTENDED, extra) if extra else struct.pack(">H", flags)
    data += name
    return data + bytes(8 - len(data) % 8)


def _add_checksum(parts: list[bytes], object_format: str) -> bytes:
    data = b"".join(parts)
    return data + hashlib.new(object_format, data).digest()


def _group_blobs(weights: Mapping[str, int], share: int) -> Iterator[list[str]]:
    blobs, total = list[str](), 0
    for blob, weight in weights.items():
        blobs.append(blob)
        if (total := total + weight) >= share:
            yield blobs
            blobs, total = [], 0
    if blobs:
        yield blobs
