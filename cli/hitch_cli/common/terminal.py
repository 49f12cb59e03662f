"""All that hitch prints. File names, logs and a command's output cannot drive the terminal."""

import json
import re
import sys
from collections.abc import Mapping

from hitch.common.filenames import escape_bytes

# Controls but for tab and newline, direction marks, line separators, undecodable bytes, and
# what has no width, but for the joiners that scripts and emoji need.
_ACTIVE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
    r"\u200b\u2060-\u2064\u206a-\u206f\U000e0000-\U000e007f]"
)


def escape_controls(text: str) -> str:
    """`text`, with whatever a terminal would obey spelt out instead."""
    text = escape_bytes(text).replace("\r\n", "\n")
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """A newline in a file name must not pass for a line of hitch's own."""
    return escape_controls(text).replace("\n", "\\n")


def say(*lines: str) -> None:
    """The answer, on stdout."""
    for line in lines:
        print(one_line(line), flush=True)


def note(*lines: str) -> None:
    """Progress and warnings, on stderr, so that stdout holds only the answer."""
    for line in lines:
        print(one_line(line), file=sys.stderr, flush=True)


def answer(as_json: bool, fields: Mapping[str, object], *lines: str) -> None:
    """One result, for a program or for a person."""
    if as_json:
        print(json.dumps({"ok": True, **fields}), flush=True)
    else:
        say(*lines)
