"""A record as one line for a person, and a time as a person gives it."""

import json
import re
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from hitch.errors import Code, HitchError

SHOWN_CHARS = 200
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def line(record: Mapping[str, Any]) -> str:
    """It may have been tampered with, so no field is relied on."""
    at, spent = record.get("at"), record.get("durationMs")
    is_time = isinstance(at, int) and 0 <= at < 2**45
    parts = (
        f"{record.get('seq', '?')!s:>6}",
        time.strftime("%b %d %H:%M:%S", time.localtime(record["at"] / 1000)) if is_time else "?",
        f"{record.get('kind')!s:10}",
        f"{record.get('decision')!s:8}",
        *(_name(record.get(key)) for key in ("clientName", "workspaceName", "tool")),
        record.get("error"),
        record.get("changeId"),
        None if spent is None else f"{spent} ms",
        _gist(record.get("details")),
    )
    return "  ".join(str(part) for part in parts if part)


def moment(text: str) -> int:
    """Milliseconds since the epoch."""
    try:
        if ago := re.fullmatch(r"([0-9]{1,6})([smhd])", text.strip()):
            seconds = time.time() - int(ago[1]) * _SECONDS[ago[2]]
        else:
            seconds = datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError) as error:
        hint = "Give an age such as 90s, 15m, 2h or 7d, or a time such as 2026-03-01T09:30."
        raise HitchError(Code.INVALID_ARGUMENTS, f"{text!r} is not a time.", hint) from error
    return max(int(seconds * 1000), 0)


def _name(untrusted: object) -> str:
    """In quotes unless it is one plain word, or a name could pass for several columns."""
    text = "-" if untrusted is None else str(untrusted)
    return text if re.fullmatch(r"[\w.-]+", text) else json.dumps(text, ensure_ascii=False)


def _gist(details: object) -> str:
    if isinstance(details, dict):
        details = details.get("summary") or details.get("arguments", details)
    text = json.dumps(details, ensure_ascii=False) if details else ""
    return text if len(text) <= SHOWN_CHARS else f"{text[:SHOWN_CHARS]}..."
