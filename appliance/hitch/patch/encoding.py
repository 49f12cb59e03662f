"""Decodes a file for a patch and encodes the result, so that no file ends up in two encodings.

An encoding comes from a byte order mark or from the caller, and is never guessed. Without either,
the file is read as UTF-8, and its invalid bytes are held as surrogates.
"""

import re

from hitch.common.errors import Code, HitchError
from hitch.common.filetypes import Encoding, encoding_of, is_binary, named_encoding, new_encoding
from hitch.patch.operations import invalid_patch

ENCODING_HINT = "Give its `encoding`, such as cp1252 or shift_jis, to read_file and to apply_patch."

_INVALID_BYTE = re.compile("[\udc80-\udcff]")
# Bytes outside ASCII, with the next one if Shift-JIS, GBK or Big5 could count it as a second byte.
_NON_ASCII = re.compile("[^\x00-\x7f]+[@-~]?")
_UTF8 = ("utf-8", "utf-8-sig")


def has_invalid_bytes(text: str) -> bool:
    return not text.isascii() and bool(_INVALID_BYTE.search(text))


def decode(data: bytes, codec: str | None) -> str:
    """Returns the text, with any BOM. It encodes to the same bytes again."""
    actual = named_encoding(data, codec).codec
    if is_binary(data, codec):
        hint = "Change it with run_command. UTF-16 with no byte order mark needs its `encoding`."
        raise HitchError(Code.BINARY_FILE, "it is not text.", hint)
    if actual == "utf-8":
        return data.decode(errors="surrogateescape")
    if _is_other_utf8(data, actual):
        hint = "Leave `encoding` out for this file. It applies to every file of a patch."
        raise invalid_patch(f"it is UTF-8, and text in {actual} would mix two encodings.", hint)
    try:
        text = data.decode(actual)
    except UnicodeDecodeError as error:
        if codec is None:
            raise HitchError(Code.BINARY_FILE, "it is not text.", "Use run_command.") from error
        hint = "Check `encoding`: read_file with the right one shows no \ufffd."
        raise invalid_patch(f"it is not valid {actual} at byte {error.start}.", hint) from error
    if text.encode(actual, errors="replace") != data:
        problem = f"writing it as {actual} would change bytes that the patch does not touch."
        raise invalid_patch(problem, "Check `encoding`, or change the file with run_command.")
    return text


def encode_edit(old: str, new: str, data: bytes, codec: str | None) -> bytes:
    """Returns the bytes of `new`, an edit of the text `old` that was decoded from `data`."""
    encoding = named_encoding(data, codec)
    if not has_invalid_bytes(old):
        if codec is None and "\ufffd" not in old:
            _refuse_replacement_character(new)
    # Naming UTF-8 allows the edit that replaces the last of the invalid bytes.
    elif codec not in _UTF8 or has_invalid_bytes(new) or "\ufffd" in new:
        _refuse_mixing(old, new)
    # A diff may remove the BOM of UTF-8. Without theirs, the others would not be known for text.
    return _encode(new, Encoding(b"", "utf-8") if encoding.codec == "utf-8" else encoding)


def encode_new(text: str, replaced: bytes, codec: str | None) -> bytes:
    """Returns the bytes of a new file, which may take the place of one that held `replaced`."""
    marked = encoding_of(replaced)
    old = "" if is_binary(replaced) else replaced.decode(errors="surrogateescape")
    was_unreadable = not marked.bom and has_invalid_bytes(old)
    if was_unreadable and ("\ufffd" in text or (codec is None and not text.isascii())):
        problem = "the file that it replaces is not UTF-8, and the new text is not plain ASCII."
        raise invalid_patch(problem, f"{ENCODING_HINT} To convert the file, create it with utf-8.")
    if codec is None and "\ufffd" not in old:
        _refuse_replacement_character(text)
    if codec is None or (codec == marked.codec and codec != "utf-8"):
        return _encode(text, Encoding(b"", "utf-8") if is_binary(replaced) else marked)
    return _encode(text, new_encoding(codec))


def _encode(text: str, encoding: Encoding) -> bytes:
    try:
        data = text.encode(encoding.codec, "surrogateescape")
    except UnicodeEncodeError as error:
        character = text[error.start]
        problem = f"{encoding.codec} has no {character!r} (U+{ord(character):04X})."
        hint = "Write it another way, such as with an escape, or check `encoding`."
        raise invalid_patch(problem, hint) from error
    return data if data.startswith(encoding.bom) else encoding.bom + data


def _is_other_utf8(data: bytes, codec: str) -> bool:
    """Returns whether `data` is sound UTF-8 text that `codec` would read as something else."""
    text = data.decode(errors="surrogateescape")
    # ISO 2022 is written in ASCII, with escape sequences.
    if has_invalid_bytes(text) or "\0" in text or (codec.startswith("iso2022") and text.isascii()):
        return False
    return text != data.decode(codec, errors="replace")


def _refuse_mixing(old: str, new: str) -> None:
    """Allows only ASCII to be added to a file in an unknown encoding, between whole characters."""
    present = {run[0] for run in _NON_ASCII.finditer(old)}
    if any(run[0] not in present for run in _NON_ASCII.finditer(new)):
        first = _INVALID_BYTE.search(old)
        line = old.count("\n", 0, first.start() if first else 0) + 1
        problem = (
            f"it is not UTF-8 (see line {line}), and the patch adds or alters characters "
            "outside ASCII. Written as UTF-8, they would mix two encodings."
        )
        raise invalid_patch(problem, ENCODING_HINT)


def _refuse_replacement_character(text: str) -> None:
    if "\ufffd" in text:
        problem = "the new text holds \ufffd, which read_file shows for bytes that it cannot read."
        hint = "Read its source with the right `encoding`. If it is meant, set `encoding` to utf-8."
        raise invalid_patch(problem, hint)
