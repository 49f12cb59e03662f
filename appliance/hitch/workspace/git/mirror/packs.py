"""The stand-in's packs. Between them they hold exactly the objects that are wanted now.

An earlier pack serves again only if all of it is still wanted, so nothing lingers that the owner
has taken out of git or that policy has since denied. Blobs are spread over several packs, so that
a change spoils few of them.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from hitch.workspace.git.mirror.formats import Objects, ids_in_pack
from hitch.workspace.git.private import Git

# Each pack costs every command two links.
SHARES = 6
MIN_SHARE_BYTES = 2**20
# What a blob weighs beside its content, as packing many small ones takes time too.
_BLOB_BYTES = 1024


class Packs:
    def __init__(self, git: Git, objects: Path, earlier: Path | None) -> None:
        self._folder = objects / "pack"
        self._folder.mkdir(parents=True)
        # Git writes where its objects are, so the real ones are only an alternate.
        real = git.folder / "objects"
        self._git = git.given(GIT_OBJECT_DIRECTORY=objects, GIT_ALTERNATE_OBJECT_DIRECTORIES=real)
        self._earlier = {
            index: ids_in_pack(index.read_bytes(), git.object_format)
            for index in (earlier.glob("pack/*.idx") if earlier else ())
            if index.with_suffix(".pack").exists()
        }

    def write(self, objects: Objects) -> None:
        same = (index for index, ids in self._earlier.items() if ids == objects.by_id.keys())
        if index := next(same, None):
            self._keep(index)
        elif objects.by_id:
            # With no alternate, git does not look for each of them among the real objects.
            alone = self._git.given(GIT_ALTERNATE_OBJECT_DIRECTORIES="")
            alone("index-pack", "--stdin", stdin=objects.pack())

    def copy(self, sizes: Mapping[str, int]) -> None:
        """`sizes` is in the order of the paths, since files that change together lie together."""
        weights = {blob: size + _BLOB_BYTES for blob, size in sizes.items()}
        share = max(sum(weights.values()) // SHARES + 1, MIN_SHARE_BYTES)
        for index, ids in self._earlier.items():
            # Small packs are merged, or each change would add one.
            if ids <= weights.keys() and sum(map(weights.__getitem__, ids)) >= share * 2 // 3:
                self._keep(index)
                weights = {blob: weight for blob, weight in weights.items() if blob not in ids}
        for blobs in _shared_out(weights, share):
            # Without --thin, a delta is kept only if its base is in the same pack.
            options = ("--quiet", "--window=0", "--compression=1", "--delta-base-offset")
            asked = "".join(f"{blob}\n" for blob in blobs).encode()
            self._git("pack-objects", *options, str(self._folder / "pack"), stdin=asked)

    def _keep(self, index: Path) -> None:
        for file in (index, index.with_suffix(".pack")):
            os.link(file, self._folder / file.name)


def _shared_out(weights: Mapping[str, int], share: int) -> Iterator[list[str]]:
    blobs, total = list[str](), 0
    for blob, weight in weights.items():
        blobs.append(blob)
        if (total := total + weight) >= share:
            yield blobs
            blobs, total = [], 0
    if blobs:
        yield blobs
