"""Rewrites trees, commits and tags without the hidden files. What holds none keeps its id."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from hitch.common.errors import Code, HitchError
from hitch.git.filtered.objects import NewObjects
from hitch.git.filtered.streams import ObjectReader
from hitch.git.private import PrivateGit

_CACHED_TREES = 4096

# A header of a commit or a tag, with its continuation lines.
_HEADER = re.compile(rb"^(\S+) (.*(?:\n .*)*)", re.M)
# A signature would no longer match, and a merged tag names a real commit.
_SIGNED_HEADERS = (b"gpgsig", b"gpgsig-sha256", b"mergetag")
_TAG_SIGNATURE = re.compile(
    rb"^-----BEGIN (PGP|SSH|SIGNED) (SIGNATURE|MESSAGE)-----$.*", re.M | re.S
)
_PERSON = re.compile(rb".*>")

_NOBODY = b"hitch <nobody@hitch.invalid>"
_OUTSIDE = b"(About the repository outside this workspace)\n"


class TreeRewriter:
    """Removes versions of files from trees. It reads only the folders that lead to one."""

    def __init__(
        self,
        git: PrivateGit,
        reader: ObjectReader,
        objects: NewObjects,
        removed: Iterable[tuple[str, str]],
    ) -> None:
        """`removed` holds paths from the workspace's part of the repository, each with a blob."""
        self._reader, self._objects = reader, objects
        self._prefix = os.fsencode(git.prefix).split(b"/")[:-1]
        self.empty = objects.add("tree", b"")
        width = hashlib.new(git.object_format).digest_size
        self._row = re.compile(rb"([0-7]+) ([^\0]+)\0(.{%d})" % width, re.S)
        # Both by folder, which is empty or ends with a slash.
        self._files: dict[bytes, set[tuple[bytes, bytes]]] = {}
        self._names: dict[bytes, set[bytes]] = {}
        for path, blob in removed:
            *folders, name = os.fsencode(path).rstrip(b"/").split(b"/")
            above = b""
            for folder in folders:
                self._names.setdefault(above, set()).add(folder)
                above += folder + b"/"
            self._names.setdefault(above, set()).add(name)
            self._files.setdefault(above, set()).add((name, bytes.fromhex(blob)))
        self._filter = lru_cache(_CACHED_TREES)(self._filter_tree)

    def rewrite(self, tree: str) -> str:
        """Returns the tree that a command gets for the top tree of a commit."""
        for folder in self._prefix:
            rows = self._row.findall(self._reader.read(tree))
            found = (each for mode, name, each in rows if name == folder and _is_tree(mode))
            if not (tree := next(found, b"").hex()):
                return self.empty
        return self._filter(b"", tree) if self._names else tree

    def _filter_tree(self, folder: bytes, tree: str) -> str:
        data, names = self._reader.read(tree), self._names[folder]
        # Searching for a few names is much quicker than parsing a large tree.
        if len(names) < 20 and not any(b" %s\0" % name in data for name in names):
            return tree
        rows, files = self._row.findall(data), self._files.get(folder, ())
        before = rows.copy()
        for place in reversed([n for n, row in enumerate(rows) if row[1] in names]):
            mode, name, old = rows[place]
            if (name, old) in files:
                del rows[place]
            elif (inside := folder + name + b"/") in self._names and _is_tree(mode):
                new = self._filter(inside, old.hex())
                rows[place] = (mode, name, bytes.fromhex(new))
                if new == self.empty:
                    del rows[place]
        if rows == before:
            return tree
        return self._objects.add("tree", b"".join([b"%s %s\0%s" % row for row in rows]))


def _is_tree(mode: bytes) -> bool:
    return int(mode, 8) & 0o170000 == 0o040000


class ParsedObject:
    """The headers and the message of a commit or a tag."""

    def __init__(self, data: bytes) -> None:
        top, _, self._message = data.partition(b"\n\n")
        self._headers: list[tuple[bytes, bytes]] = _HEADER.findall(top)

    def get_all(self, key: bytes) -> list[str]:
        return [os.fsdecode(value) for each, value in self._headers if each == key]

    def get(self, key: bytes) -> str:
        if not (values := self.get_all(key)):
            message = f"A commit or a tag has no {key.decode()}."
            raise HitchError(Code.GIT_FAILED, message, "The owner should run `git fsck`.")
        return values[0]

    def render_commit(self, tree: str, parents: Sequence[str], is_outside: bool) -> bytes:
        """Renders the commit anew. One that is outside the workspace keeps only its dates."""
        links = [(b"tree", tree), *((b"parent", parent) for parent in parents)]
        return self._render(links, self._message, is_outside)

    def render_tag(self, target: str, is_outside: bool) -> bytes:
        return self._render(
            [(b"object", target)], _TAG_SIGNATURE.sub(b"", self._message), is_outside
        )

    def _render(self, links: list[tuple[bytes, str]], message: bytes, is_outside: bool) -> bytes:
        lines = [b"%s %s\n" % (key, value.encode()) for key, value in links]
        for key, value in self._headers:
            if is_outside and key in (b"author", b"committer", b"tagger"):
                lines.append(b"%s %s\n" % (key, _PERSON.sub(_NOBODY, value)))
            elif key not in (b"tree", b"parent", b"object", *_SIGNED_HEADERS):
                lines.append(b"%s %s\n" % (key, value))
        return b"".join([*lines, b"\n", _OUTSIDE if is_outside else message])


def render_alias(real: str, new: str) -> bytes:
    """Renders the tag that replaces a rewritten commit's real id.

    If the new commit replaced it directly, git would take the two ids for two commits, and ranges,
    `describe` and `bisect` would be off by one. Git peels a tag to the commit itself.
    """
    return f"object {new}\ntype commit\ntag {real}\n".encode()
