"""The addresses that a preview may be sent to. Its container is what keeps pages from others."""

import re

from hitch.errors import Code, HitchError

_BYTE = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_HOST = rf"(?:[a-z0-9-]+\.)*localhost|127(?:\.{_BYTE}){{3}}|\[::1\]"
_LOOPBACK = re.compile(
    rf"https?://(?:{_HOST})(?::([0-9]{{1,5}}))?(?:[/?#][^\x00-\x1f]*)?", re.IGNORECASE | re.ASCII
)


def on_loopback(untrusted: str) -> str:
    found = _LOOPBACK.fullmatch(untrusted.strip())
    if not found or not 0 < int(found[1] or 80) < 65536:
        message = "A preview opens only http and https addresses on the job's own loopback."
        raise HitchError(Code.INVALID_URL, message, "Give one such as http://localhost:8000/.")
    return found[0]
