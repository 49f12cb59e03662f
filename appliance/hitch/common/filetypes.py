"""Tells text from binary, and finds a text file's encoding or an image's type."""

import codecs
import re
from dataclasses import dataclass

from hitch.common.errors import Code, HitchError

# How much of a file's start `is_binary` looks at.
START_BYTES = 8192
MAX_ENCODING_CHARS = 40
# Python counts these as text encodings, but no file is stored in them.
_NOT_FOR_FILES = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "charmap", "utf-7")

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


@dataclass(frozen=True)
class Encoding:
    """Describes a file that consists of `bom`, and then its text in `codec`."""

    bom: bytes
    codec: str


_UNMARKED = Encoding(b"", "utf-8")
_MARKED = (
    Encoding(codecs.BOM_UTF8, "utf-8"),
    Encoding(codecs.BOM_UTF16_LE, "utf-16-le"),
    Encoding(codecs.BOM_UTF16_BE, "utf-16-be"),
)
# The codecs that write a byte order mark, and what each mark stands for.
_WITH_BOM = {
    "utf-8-sig": _MARKED[:1],
    "utf-16": _MARKED[1:],
    "utf-32": (
        Encoding(codecs.BOM_UTF32_LE, "utf-32-le"),
        Encoding(codecs.BOM_UTF32_BE, "utf-32-be"),
    ),
}


def find_codec(name: str) -> str:
    """Returns Python's own name for a text encoding, and refuses any other codec."""
    try:
        codec = codecs.lookup(name).name
        "a".encode(codec)
    except (LookupError, ValueError):
        codec = None
    if codec is None or codec in _NOT_FOR_FILES:
        hint = "Give a name such as cp1252, latin-1, shift_jis, gbk or utf-16-le."
        raise HitchError(Code.INVALID_ARGUMENTS, f"{name!r} is not a known text encoding.", hint)
    return codec


def new_encoding(codec: str) -> Encoding:
    """Returns the encoding of a file that is created with `codec`."""
    return _WITH_BOM[codec][0] if codec in _WITH_BOM else Encoding(b"", codec)


def named_encoding(start: bytes, codec: str | None) -> Encoding:
    """Returns the encoding of a file said to be in `codec`. A byte order mark must agree."""
    if codec is None:
        return encoding_of(start)
    # UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
    marks = (*_WITH_BOM["utf-32"], *_MARKED)
    if marked := next((each for each in marks if start.startswith(each.bom)), None):
        if marked.codec == codec or marked in _WITH_BOM.get(codec, ()):
            return marked
        message = f"The file's byte order mark says that it is {marked.codec}, not {codec}."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Leave `encoding` out for this file.")
    if codec in ("utf-16", "utf-32"):
        message = f"The file has no byte order mark, so {codec} does not say how to read it."
        raise HitchError(Code.INVALID_ARGUMENTS, message, f"Give {codec}-le or {codec}-be.")
    return Encoding(b"", new_encoding(codec).codec)


def encoding_of(start: bytes) -> Encoding:
    """Returns the encoding that a file's byte order mark states, or else UTF-8."""
    return next((each for each in _MARKED if start.startswith(each.bom)), _UNMARKED)


def is_binary(start: bytes, codec: str | None = None) -> bool:
    """Returns whether a NUL character is near the start. NUL bytes alone may be UTF-16 text."""
    return "\0" in start[:START_BYTES].decode(named_encoding(start, codec).codec, errors="replace")


def image_type(start: bytes) -> str | None:
    """Returns the MIME type that a file's first bytes indicate, or None if it is no image."""
    return next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, start)), None)
