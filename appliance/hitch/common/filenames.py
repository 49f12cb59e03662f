r"""Writes the bytes of a file name that are not UTF-8 as `\xe9`, and reads them back.

Python holds each such byte as a surrogate, which cannot be sent as text.
"""

import os
import re

_INVALID_BYTE = re.compile("[\udc80-\udcff]")
_ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f])")


def escape_bytes(text: str, backslash: str = "\\") -> str:
    """Escapes each invalid byte. Inside a JSON string, `backslash` is two of them."""
    if text.isascii():
        return text
    return _INVALID_BYTE.sub(lambda byte: f"{backslash}x{ord(byte[0]) & 0xFF:02x}", text)


def unescape_bytes(text: str) -> str:
    """Reverses `escape_bytes`. Bytes that together are UTF-8 become the character they spell."""
    return os.fsdecode(_ESCAPE.sub(lambda byte: bytes([int(byte[1], 16)]), os.fsencode(text)))
