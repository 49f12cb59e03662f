"""hitch's own consent page: the only place where the pairing code goes."""

from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from playwright.async_api import ElementHandle, Page
from playwright.async_api import Error as PlaywrightError

from hitch.errors import Code, HitchError

# One step inside the field's own document. Keystrokes would go to whatever the tab showed next.
_SUBMIT = "(field, code) => { field.value = code; field.form.requestSubmit(); }"
_CALLBACK = "field => field.ownerDocument.querySelector('#callback').textContent"


async def shown(pages: Iterable[Page]) -> tuple[Page, ElementHandle] | None:
    """A page that asks for a pairing code, whoever it belongs to, and its field."""
    for page in pages:
        # It may be closed, or between two addresses.
        with suppress(PlaywrightError):
            if field := await page.query_selector("#pairing_code"):
                return page, field
    return None


async def give(page: Page, field: ElementHandle, code: str, mcp_url: str, site: str) -> None:
    # The address is read after the field was found, and a field dies with its document. So
    # if this address is hitch's, the field is either hitch's too or can no longer be filled.
    own = mcp_url.removesuffix("/mcp") + "/oauth/authorize"
    if page.url.partition("?")[0] != own:
        raise _withheld(f"The page that asks for it is at {urlsplit(page.url).hostname}")
    # Anyone can make a link to the true page, for a client of their own.
    if (callback := await field.evaluate(_CALLBACK)) != urlsplit(site).netloc:
        raise _withheld(f"Access would go to {callback}, which is not ChatGPT")
    async with page.expect_response(own) as answered:
        await field.evaluate(_SUBMIT, code)
    if (status := (await answered.value).status) not in (302, 303):
        raise HitchError(
            Code.CONNECTOR_PAIRING_REJECTED,
            f"hitch's page refused the pairing code (status {status}).",
            "A code lasts five minutes, and `hitch pair` or `hitch up` replaces it.",
        )


def _withheld(why: str) -> HitchError:
    hint = "Check the plugin's address in ChatGPT."
    return HitchError(Code.CONNECTOR_FAILED, f"The pairing code was not entered. {why}.", hint)
