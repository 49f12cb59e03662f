"""What the owner has chosen for the browser: its site, proxy, selectors and patience."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from hitch.browser import selectors
from hitch.containers.browser import OWNERS_MACHINE, SITE_VARIABLE
from hitch.errors import Code, HitchError
from hitch.policy import narrowing, source
from hitch_cli.instance import Instance

CHATGPT = "https://chatgpt.com"
_LOOPBACK = re.compile(r"(?<=[/@])(?:localhost|127\.0\.0\.1|\[::1\])(?=(?::\d+)?/?$)")


def site() -> str:
    origin = (os.environ.get(SITE_VARIABLE) or CHATGPT).rstrip("/")
    if not re.fullmatch(r"https?://[\w.-]+(?::\d{1,5})?", origin, re.ASCII):
        hint = f"Unset it, or give one like {CHATGPT}."
        raise HitchError(Code.INVALID_URL, f"{SITE_VARIABLE} is not a site's origin.", hint)
    return origin


def proxy(origin: str) -> str | None:
    """This shell's proxy for the site, by the name that it has from inside the container."""
    target, proxies = urlsplit(origin), getproxies()
    url = proxies.get(target.scheme) or proxies.get("all")
    if not url or proxy_bypass(target.netloc):
        return None
    # Chromium always leaves names to a SOCKS proxy, and does not know curl's word for that.
    url = url.replace("socks5h://", "socks5://") if "://" in url else f"http://{url}"
    return _LOOPBACK.sub(OWNERS_MACHINE, url)


def own_selectors(instance: Instance) -> bytes | None:
    return _bytes(instance.folder / selectors.FILE)


def idle_minutes(wanted: float | None) -> float:
    """`wanted` may come from a workspace, which can shorten the owner's figure but not pass it."""
    file = Path.home() / narrowing.CONFIG
    owners = narrowing.config(str(file), _bytes(file) or b"{}").browser_idle_minutes
    return min(wanted or owners, owners)


def _bytes(file: Path) -> bytes | None:
    try:
        with file.open("rb") as stream:
            return stream.read(source.MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise source.invalid(str(file), None, f"cannot be read ({error.strerror})") from error
