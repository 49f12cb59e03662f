"""What may be kept of a call's arguments, and the bounds on every record."""

import hashlib
import json
import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from hitch.filenames import escape_bytes

# The text of any other argument becomes a length and a hash, so a new one is private by default.
KEPT_ARGUMENTS = frozenset(
    {"workspace", "path", "paths", "newPath", "cwd", "glob", "query", "ref", "mode", "action"}
    | {"command", "verify", "code", "url", "agent", "harness", "remote", "branch"}
    | {"machine", "tool"}
    | {"id", "job_id", "session_id", "change_id", "approval_id", "expectedSha256"}
)

MAX_NAME_CHARS = 200
MAX_DETAILS_BYTES = 16 * 1024
MAX_DEPTH = 6
MAX_ARGUMENT_ITEMS = 200
# Characters of a text and items of a list. Details are cut by the first pair that makes them fit.
_CUTS = ((1000, 50), (200, 20), (50, 10))

TOKEN = re.compile(r"c2c_(?:at|rt|ac)_[A-Za-z0-9_-]{20,64}(?:\.[A-Za-z0-9_-]{20,64})?")


def fingerprint(value: object) -> dict[str, Any]:
    """Of a text as `sha256sum` would see it, and of anything else as JSON."""
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    data = text.encode(errors="surrogatepass")
    return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def redacted(untrusted: object, is_kept: bool = False, depth: int = 0) -> Any:
    match untrusted:
        case None | bool() | int() | float():
            return untrusted
        case str() if is_kept:
            return untrusted
        case Mapping() if depth < MAX_DEPTH and len(untrusted) <= MAX_ARGUMENT_ITEMS:
            return {k: redacted(v, k in KEPT_ARGUMENTS, depth + 1) for k, v in untrusted.items()}
        case list() | tuple() if depth < MAX_DEPTH:
            first, rest = untrusted[:MAX_ARGUMENT_ITEMS], untrusted[MAX_ARGUMENT_ITEMS:]
            kept = [redacted(each, is_kept, depth + 1) for each in first]
            return [*kept, fingerprint(rest)] if rest else kept
    return fingerprint(untrusted)


def name(text: str) -> str:
    return _escaped(_masked(text, MAX_NAME_CHARS))


def bounded(details: Mapping[str, Any]) -> Any:
    for chars, items in _CUTS:
        cut = _cut(details, chars, items, 0)
        if len(json.dumps(cut)) <= MAX_DETAILS_BYTES:
            return cut
    return fingerprint(details)


def _escaped(text: str) -> str:
    """Escapes file names and half surrogate pairs, which are more than many readers take."""
    return escape_bytes(text).encode(errors="backslashreplace").decode()


def _masked(text: str, chars: int) -> str:
    """Before it is cut, or the start of a token would be left."""
    return TOKEN.sub("[token]", text[: chars + 200])[:chars]


def _cut(value: object, chars: int, items: int, depth: int) -> Any:
    match value:
        case None | bool():
            return value
        case int() if abs(value) < 2**53:
            return value
        case str():
            text = _escaped(_masked(value, chars))
            return text if len(value) <= chars else {"start": text, **fingerprint(value)}
        case Mapping() if depth < MAX_DEPTH:
            pairs = islice(value.items(), items)
            kept = {name(str(k)): _cut(v, chars, items, depth + 1) for k, v in pairs}
            return kept | {"omitted": len(value) - items} if len(value) > items else kept
        case list() | tuple() if depth < MAX_DEPTH:
            first = [_cut(each, chars, items, depth + 1) for each in value[:items]]
            rest = value[items:]
            return [*first, {"omitted": len(rest), **fingerprint(rest)}] if rest else first
        case Mapping() | list() | tuple():
            return fingerprint(value)
    # Also a fraction or a huge number: programs spell those in many ways, and a hash has one.
    return _cut(str(value), chars, items, depth)
