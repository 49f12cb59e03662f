"""Telling text from binary, and a text file's encoding. Only a byte order mark is believed."""

import codecs
from dataclasses import dataclass

# How much of a file's start `is_binary` looks at.
START_BYTES = 8192


@dataclass(frozen=True)
class Encoding:
    """The file is `bom`, then its text in `codec`."""

    bom: bytes
    codec: str


_UNMARKED = Encoding(b"", "utf-8")
_MARKED = (
    Encoding(codecs.BOM_UTF8, "utf-8"),
    Encoding(codecs.BOM_UTF16_LE, "utf-16-le"),
    Encoding(codecs.BOM_UTF16_BE, "utf-16-be"),
)


def encoding_of(start: bytes) -> Encoding:
    return next((each for each in _MARKED if start.startswith(each.bom)), _UNMARKED)


def is_binary(start: bytes) -> bool:
    """Whether there is a NUL character near the start. UTF-16 text is full of NUL bytes."""
    return "\0" in start[:START_BYTES].decode(encoding_of(start).codec, errors="replace")
