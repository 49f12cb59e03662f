"""The owner's settings for the browser: consent, site, proxy, selectors and idle time."""

import os
import re
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from pydantic import Field

from hitch.browser import selectors
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.launcher.containers.browser import OWNERS_MACHINE, SITE_VARIABLE
from hitch.policy import folder_config, parsing
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.policy_sources import PolicySources

NOTICE = (
    "Browser control lets programs on this machine send messages in your ChatGPT account and read",
    "the replies, through a browser that hitch drives. OpenAI's terms may restrict automated use",
    "of ChatGPT, and it is your account that is at risk. hitch does not disguise itself or work",
    "around a limit. Your login is kept in a volume, which whoever can use Docker can read.",
)
# Held while the consent or the container changes.
LOCK = "browser.lock"
_CONSENT_FILE = "browser.json"
CHATGPT = "https://chatgpt.com"
_LOOPBACK = re.compile(r"(?<=[/@])(?:localhost|127\.0\.0\.1|\[::1\])(?=(?::\d+)?/?$)")


class BrowserConsent(Value):
    version: Literal[1] = 1
    enabled: bool = False
    # Stored, since agents start their servers with little of the owner's environment.
    proxy: str | None = Field(default=None, repr=False)


def read_consent(instance: Instance) -> BrowserConsent:
    hint = "Remove it, and run `hitch browser enable` again."
    return instance.read(_CONSENT_FILE, BrowserConsent, hint) or BrowserConsent()


def save_consent(instance: Instance, consent: BrowserConsent) -> None:
    with instance.lock(quiet=True, name=LOCK):
        instance.write(_CONSENT_FILE, consent.model_dump_json(indent=2) + "\n")


def require_browser_allowed(instance: Instance) -> None:
    if not (sources := PolicySources.of(instance.config())).policy.browser.allowed:
        hint = f"See `browser.allowed` in {sources.place('browser.allowed')}."
        raise HitchError(Code.BROWSER_DISABLED, "The policy forbids browser control.", hint)


def require_consent(instance: Instance) -> BrowserConsent:
    """Returns the consent, or raises if browser control is off.

    It is read at each call, so that a running agent obeys `hitch browser disable`.
    """
    require_browser_allowed(instance)
    if not (consent := read_consent(instance)).enabled:
        hint = "Only the owner may turn it on: ask them to run `hitch login`."
        raise HitchError(Code.BROWSER_DISABLED, "Browser control is off.", hint)
    return consent


def chatgpt_origin() -> str:
    origin = (os.environ.get(SITE_VARIABLE) or CHATGPT).rstrip("/")
    if not re.fullmatch(r"https?://[\w.-]+(?::\d{1,5})?", origin, re.ASCII):
        hint = f"Unset it, or give one like {CHATGPT}."
        raise HitchError(Code.INVALID_URL, f"{SITE_VARIABLE} is not a site's origin.", hint)
    return origin


def shell_proxy(origin: str) -> str | None:
    """Returns this shell's proxy for the site, as the container has to address it."""
    target, proxies = urlsplit(origin), getproxies()
    url = proxies.get(target.scheme) or proxies.get("all")
    if not url or proxy_bypass(target.netloc):
        return None
    # Chromium always lets a SOCKS proxy resolve names, and does not know curl's `socks5h`.
    url = url.replace("socks5h://", "socks5://") if "://" in url else f"http://{url}"
    return _LOOPBACK.sub(OWNERS_MACHINE, url)


def read_selectors(instance: Instance) -> bytes | None:
    return _read_limited(instance.folder / selectors.FILE)


def allowed_idle_minutes(wanted: float | None) -> float:
    """Returns the idle time. `wanted` may come from a workspace, so it can only shorten it."""
    file = Path.home() / folder_config.CONFIG_FILE
    config = folder_config.parse_config(str(file), _read_limited(file) or b"{}")
    return min(wanted or config.browser_idle_minutes, config.browser_idle_minutes)


def _read_limited(file: Path) -> bytes | None:
    try:
        with file.open("rb") as stream:
            return stream.read(parsing.MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise parsing.policy_error(str(file), None, f"cannot be read ({error.strerror})") from error
