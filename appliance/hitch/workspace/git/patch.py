"""Git's `--raw --patch` output, cut into one section for each file."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

_OPENING = b"diff --git "
_NEEDS_QUOTING = re.compile(rb'[\x00-\x1f\x7f"\\]')
_ESCAPES = dict(zip(b'\a\b\t\n\v\f\r"\\', b'abtnvfr"\\', strict=True))


@dataclass(frozen=True)
class Pair:
    """A changed file, relative to the project. The two differ for a rename or a copy."""

    source: str
    path: str

    def header(self, prefix: str) -> bytes:
        """The line with which git opens this file's section."""
        old, new = quoted(f"a/{prefix}{self.source}"), quoted(f"b/{prefix}{self.path}")
        return _OPENING + old + b" " + new


def parsed(output: bytes) -> tuple[list[Pair], bytes]:
    """The raw records, whose names are exact, and the patch that follows them."""
    pairs, position = [], 0

    def field() -> str:
        nonlocal position
        start, position = position, output.index(b"\0", position) + 1
        return os.fsdecode(output[start : position - 1])

    while output.startswith(b":", position):
        status, source = field().rpartition(" ")[2], field()
        pairs.append(Pair(source, field() if status.startswith(("R", "C")) else source))
    return pairs, output[position:].removeprefix(b"\0")


def sections(patch: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each header, with its body. Content cannot pose as a header: git marks each of its lines."""
    for section in (b"\n" + patch.removesuffix(b"\n")).split(b"\n" + _OPENING)[1:]:
        names, _, body = section.partition(b"\n")
        yield _OPENING + names, body + b"\n"


def with_prefix(body: bytes, pair: Pair, prefix: str) -> bytes:
    """Git leaves the prefix off the lines that name a rename or a copy."""
    if not prefix or pair.source == pair.path:
        return body
    names = {b"from": quoted(prefix + pair.source), b"to": quoted(prefix + pair.path)}
    return re.sub(rb"(?m)^((?:rename|copy) (from|to) ).*", lambda m: m[1] + names[m[2]], body)


def quoted(path: str) -> bytes:
    """As git writes a name in a patch."""
    name, count = _NEEDS_QUOTING.subn(_escape, os.fsencode(path))
    return b'"%s"' % name if count else name


def _escape(match: re.Match[bytes]) -> bytes:
    byte = match[0][0]
    return b"\\%c" % _ESCAPES[byte] if byte in _ESCAPES else b"\\%03o" % byte
