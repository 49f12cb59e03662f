"""From what a browser said to what the model is told."""

import base64
import struct

from hitch.browser.preview.messages import MAX_PIXELS, MAX_PNG_BYTES, Seen, Sight
from hitch.errors import Code, HitchError
from hitch.replies import REPLY_CHARS
from hitch.tools.outcome import Image, Reply
from hitch.values import Omissible, Value

# A PNG's signature, and the start of the chunk that holds its size.
_PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


class Shown(Sight):
    session_id: str
    width: Omissible[int] = None
    height: Omissible[int] = None


class Closed(Value):
    session_id: str
    closed: bool = True


def reply(session_id: str, untrusted: Seen) -> Reply:
    shown = Shown(session_id=session_id, **dict(untrusted.sight))
    images: tuple[Image, ...] = ()
    try:
        if untrusted.png_base64 is not None:
            png = base64.b64decode(untrusted.png_base64, validate=True)
            shown, images = shown.model_copy(update=_measured(png)), (Image(png, "image/png"),)
        if len(shown.model_dump_json()) > REPLY_CHARS:
            raise ValueError("too long")
    except (ValueError, struct.error) as error:
        hint = "Close the session, and start anew."
        raise HitchError(Code.PAGE_FAILED, "The browser's answer made no sense.", hint) from error
    return Reply(shown, images)


def _measured(png: bytes) -> dict[str, object]:
    if not png.startswith(_PNG) or len(png) > MAX_PNG_BYTES:
        raise ValueError("no screenshot")
    width, height = struct.unpack_from(">II", png, len(_PNG))
    cut = f"It ends at {MAX_PIXELS} pixels. For a part beyond, give its ref."
    return {
        "width": width,
        "height": height,
        "note": cut if MAX_PIXELS in (width, height) else None,
    }
