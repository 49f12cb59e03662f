"""The images in ChatGPT's replies."""

import base64
import re
from collections.abc import Iterable

from hitch.browser import addresses, scripting
from hitch.browser.messages import File
from hitch.browser.tab import Tab
from hitch.errors import Code, HitchError
from hitch.signatures import image_type

MAX_BYTES = 25 << 20
FETCH_SECONDS = 25

_STORE = re.compile(r"https://[a-z0-9.-]+\.oaiusercontent\.com/")


def own(urls: Iterable[str], site: str) -> tuple[str, ...]:
    """Those that ChatGPT itself serves. A model can write any address into an image."""
    return tuple(
        url for url in urls if addresses.is_on(url.removeprefix("blob:"), site) or _STORE.match(url)
    )


async def fetch(tab: Tab, url: str) -> File:
    sight = await tab.see()
    if not any(url in own(turn.images, tab.site) for turn in sight.turns):
        raise _absent("No reply in the conversation has that image.")
    untrusted = await scripting.run(
        tab.page, "picture", url=url, maxBytes=MAX_BYTES, milliseconds=FETCH_SECONDS * 1000
    )
    if untrusted["size"] > MAX_BYTES:
        message = f"The image is larger than {MAX_BYTES >> 20} MiB."
        raise HitchError(Code.TOO_LARGE, message, "Take a screenshot instead.")
    data = base64.b64decode(untrusted["data"])
    if not (kind := image_type(data)):
        raise _absent("The image's address gives no PNG, JPEG, GIF or WebP.")
    return File(name=f"image.{kind.removeprefix('image/')}", mime_type=kind, data=data)


def _absent(message: str) -> HitchError:
    return HitchError(Code.NOT_FOUND, message, "Take a screenshot instead.")
