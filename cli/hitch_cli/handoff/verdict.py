"""A reviewer's verdict, told apart from one that it only quotes."""

import re
from collections.abc import Iterable
from enum import StrEnum

_MARKER = r"((?:HITCH|CODEXPRO)_REVIEW=(?:PASS|FAIL))"
_SAID = re.compile(rf"[\s*`]*{_MARKER}[\s*`]*")
# Wider: quoting may drop a diff's sign, or a list's.
_QUOTABLE = re.compile(rf"\W*{_MARKER}\W*")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Verdict(StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    # A pass, in words that stand in what was under review.
    QUOTED = "QUOTED"


def verdict(output: str, reviewed: Iterable[str]) -> Verdict | None:
    """It is a line of its own, and any FAIL outweighs a PASS."""
    said = _markers(_SAID, output)
    if any(marker.endswith(Verdict.FAIL) for marker in said):
        return Verdict.FAIL
    if said.difference(*(_markers(_QUOTABLE, text) for text in reviewed)):
        return Verdict.PASS
    return Verdict.QUOTED if said else None


def _markers(pattern: re.Pattern[str], text: str) -> set[str]:
    lines = _COLOUR.sub("", text).replace("\ufeff", "").splitlines()
    return {found[1] for line in lines if (found := pattern.fullmatch(line))}
