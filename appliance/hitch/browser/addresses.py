"""Checks a conversation's URL, and gives each conversation one canonical spelling."""

import re

from hitch.common.errors import Code, HitchError

# A chat in a project or with a custom GPT has `/g/<name>` in front. ChatGPT knows it by its id
# alone, and keeps the id when the chat is moved.
_PATH = r"(?:/g/[\w-]{1,200})?/c/(?P<id>[\w-]{1,100})/?(?:[?#]\S*)?"


def require_chat_url(url: str, site: str) -> str:
    """Returns the canonical URL of a conversation on `site`, and raises for any other."""
    if address := canonical_chat_url(url, site):
        return address
    raise HitchError(
        Code.INVALID_URL,
        f"{url[:200]!r} is not the address of a conversation.",
        f"Give one like {site.rstrip('/')}/c/<id>.",
    )


def canonical_chat_url(url: str, site: str) -> str | None:
    """Returns the canonical URL of a conversation on `site`, or None for any other.

    It is built from the site and the id, so nothing else that a caller wrote reaches the browser.
    """
    origin = site.rstrip("/")
    scheme, host = origin.split("://")
    pattern = rf"(?i:{scheme}://(?:www\.)?{re.escape(host)}){_PATH}"
    match = re.fullmatch(pattern, url.strip(), re.ASCII)
    return match and f"{origin}/c/{match['id']}"


def chat_id(url: str) -> str:
    """Returns the conversation's id, from a URL that `require_chat_url` accepts."""
    return require_chat_url(url, "/".join(url.strip().split("/")[:3])).rpartition("/")[2]


def is_on(url: str, site: str) -> bool:
    return url.startswith(site.rstrip("/") + "/")
