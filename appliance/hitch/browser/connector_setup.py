"""MERGED: write one docstring for this file.

ChatGPT's settings in one tab. A target is used only if exactly one thing on show matches it.

hitch's own consent page: the only place where the pairing code goes.

The form that creates a plugin.

The steps, in order. It clicks nothing that removes anything, and calls no API of ChatGPT's.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from playwright.async_api import ElementHandle, Locator, Page, Response
from playwright.async_api import Error as PlaywrightError

from hitch.browser.addresses import is_on
from hitch.browser.dom import poll
from hitch.browser.messages import (
    SelectorProbe,
    SetupOutcome,
    SetupProblem,
    SetupRequest,
    SetupStep,
    SetupStepId,
)
from hitch.browser.selectors import FILE, Selectors
from hitch.common.errors import Code, HitchError

LOAD_SECONDS = 45
# For a page to be drawn, and for the rest of it once a part is there.
PAGE_SECONDS = 20
PART_SECONDS = 3


class SettingsPage:
    def __init__(self, page: Page, site: str, selectors: Selectors, seconds: float) -> None:
        self.page = page
        self.site = site
        self.probe: dict[str, SelectorProbe] = {}
        self._selectors = selectors
        self._deadline = time.monotonic() + seconds

    def polls(self, seconds: float) -> AsyncIterator[float]:
        """At least one, and no more after the whole set-up's time is over."""
        return poll(min(seconds, self._deadline - time.monotonic()))

    async def visit(self, path: str, marker: str, seconds: float = PAGE_SECONDS) -> bool:
        """Whether the target `marker` came to show."""
        url = self.site + path
        await self.page.goto(url, wait_until="domcontentloaded", timeout=LOAD_SECONDS * 1000)
        async for _ in self.polls(seconds):
            await self._require_no_wall()
            if await self.count(marker):
                return True
        return False

    def all(self, target: str, within: Locator | None = None) -> Locator:
        return (within or self.page).locator(self._selectors.connector[target]).filter(visible=True)

    async def count(self, target: str, seconds: float = 0, within: Locator | None = None) -> int:
        """Waits so long for the first."""
        async for _ in self.polls(seconds):
            if count := await self._count(target, within):
                break
        self.probe[target] = SelectorProbe(selector=self._selectors.connector[target], count=count)
        return count

    async def one(self, target: str, within: Locator | None = None) -> Locator:
        if await self.count(target, PART_SECONDS, within) != 1:
            raise self.changed(target)
        return self.all(target, within)

    def changed(self, target: str) -> HitchError:
        count = self.probe[target].count if target in self.probe else 0
        found = f"{count} things" if count > 1 else "nothing"
        return _unusable(f"The ChatGPT page has {found} for the selector connector.{target}.")

    async def _count(self, target: str, within: Locator | None) -> int:
        # Another site's page, on the way to hitch's own, has none of ChatGPT's targets.
        if not is_on(self.page.url, self.site):
            return 0
        try:
            return await self.all(target, within).count()
        except PlaywrightError as error:
            if "context was destroyed" in error.message:
                return 0
            if "selector" in error.message:
                raise _unusable(f"The selector connector.{target} cannot be read.") from error
            raise

    async def _require_no_wall(self) -> None:
        chat, wall = self._selectors.chat, None
        # A page that is replaced meanwhile is looked at again.
        with suppress(PlaywrightError):
            title, url = await self.page.title(), self.page.url
            if title.startswith("Just a moment") or await self._shows(chat["challenge"]):
                wall = "ChatGPT shows a challenge, which only a person may answer."
            elif "/auth/" in url or not is_on(url, self.site) or await self._shows(chat["login"]):
                wall = "hitch's browser is not signed in to ChatGPT."
        if wall:
            raise HitchError(Code.CONNECTOR_NEEDS_HUMAN, wall, "Run `hitch login`, and try again.")

    async def _shows(self, selector: str) -> bool:
        return bool(await self.page.locator(selector).filter(visible=True).count())


def _unusable(message: str) -> HitchError:
    hint = f"You can mend it in {FILE}: see docs/selectors.md."
    return HitchError(Code.CONNECTOR_DOM_CHANGED, message, hint)


# One step inside the field's own document. Keystrokes would go to whatever the tab showed next.
_SUBMIT = "(field, code) => { field.value = code; field.form.requestSubmit(); }"
_CALLBACK = "field => field.ownerDocument.querySelector('#callback').textContent"


async def _find_consent_page(pages: Iterable[Page]) -> tuple[Page, ElementHandle] | None:
    """A page that asks for a pairing code, whoever it belongs to, and its field."""
    for page in pages:
        # It may be closed, or between two addresses.
        with suppress(PlaywrightError):
            if field := await page.query_selector("#pairing_code"):
                return page, field
    return None


async def _enter_pairing_code(
    page: Page, field: ElementHandle, code: str, mcp_url: str, site: str
) -> None:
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


FORM_PATH = "/plugins#settings/Connectors?create-connector=true&redirectAfter=%2Fplugins"
FORM_TARGETS = ("name", "description", "url", "auth", "trust", "create")
# ChatGPT first asks the server about itself.
ANSWER_SECONDS = 45


async def _open_form(screen: SettingsPage, seconds: float = PAGE_SECONDS) -> None:
    """Opens it and looks for every target, so that none is found missing half way."""
    if not await screen.visit(FORM_PATH, "form", seconds):
        raise screen.changed("form")
    async for _ in screen.polls(PART_SECONDS):
        if not (unusable := [target for target in FORM_TARGETS if await screen.count(target) != 1]):
            return
    raise screen.changed(unusable[0])


async def _submit_form(screen: SettingsPage, order: SetupRequest) -> None:
    await screen.all("name").fill(order.name)
    await screen.all("description").fill(order.description)
    await screen.all("url").fill(order.mcp_url)
    await screen.all("auth").select_option("OAUTH")
    await screen.all("trust").check()
    statuses = set()

    def overhear(response: Response) -> None:
        # The form stays silent about a name that a removed plugin still holds.
        if response.request.method == "POST" and "/connectors" in response.url:
            statuses.add(response.status)

    screen.page.on("response", overhear)
    await screen.all("create").click()
    async for _ in screen.polls(ANSWER_SECONDS):
        if 409 in statuses:
            raise _name_taken_error(order.name)
        if 429 in statuses:
            raise _failed("ChatGPT is limiting how often plugins are created.")
        if said := await screen.all("form_error").all_inner_texts():
            raise _failed(f"ChatGPT refused the plugin: {said[0][:200]!r}.")
        if not await screen.all("form").count():
            return
    raise _failed("ChatGPT did not answer the form.")


def _name_taken_error(name: str) -> HitchError:
    return HitchError(
        Code.CONNECTOR_NAME_CONFLICT,
        f"ChatGPT already has a plugin named {name!r}.",
        "hitch never deletes one. Delete it yourself, or choose another name with --name.",
    )


def _failed(message: str) -> HitchError:
    hint = "Check the address with `hitch doctor`, and try again in a few minutes."
    return HitchError(Code.CONNECTOR_FAILED, message, hint)


SECURITY = "/#settings/Security"
LIST = "/#settings/Connectors"
CONSENT_SECONDS = 60
RETURN_SECONDS = 30
_NEEDS_HUMAN = (Code.CONNECTOR_NEEDS_HUMAN, Code.CONNECTOR_NAME_CONFLICT)


class ConnectorSetup:
    def __init__(self, screen: SettingsPage, order: SetupRequest) -> None:
        self._screen = screen
        self._order = order
        self._is_dry = order.pairing_code is None
        self._form_is_locked = False
        # The tab, and the windows that it opens.
        self.pages = [screen.page]
        screen.page.on("popup", lambda popup: self.pages.append(popup))

    async def run(self) -> SetupOutcome:
        steps: list[SetupStep] = []
        actions = (self._login, self._developer_mode, self._delete, self._create, self._authorize)
        try:
            # A wait that knows what it is waiting for ends first, and says so.
            async with asyncio.timeout(self._order.seconds + PART_SECONDS):
                for action in actions:
                    steps.append(await action())
        except (HitchError, PlaywrightError, TimeoutError) as error:
            problem, reached = _problem(error), list(SetupStepId)[len(steps)]
            is_human = problem.code in _NEEDS_HUMAN
            steps.append(SetupStep(id=reached, status="needs-human" if is_human else "failed"))
            return SetupOutcome(steps=tuple(steps), probe=self._screen.probe, problem=problem)
        return SetupOutcome(steps=tuple(steps), probe=self._screen.probe)

    async def _login(self) -> SetupStep:
        await self._open(SECURITY)
        return SetupStep(id=SetupStepId.LOGIN, status="done")

    async def _developer_mode(self) -> SetupStep:
        screen, id = self._screen, SetupStepId.DEVELOPER_MODE
        # The other switches only show that the page is drawn. The first is Lockdown mode.
        await screen.count("any_switch", PART_SECONDS)
        if not await screen.count("developer_mode"):
            return SetupStep(id=id, status="skipped", detail="ChatGPT shows no such setting")
        switch = await screen.one("developer_mode")
        if await switch.get_attribute("aria-checked") == "true":
            return SetupStep(id=id, status="skipped", detail="it is on")
        if self._is_dry:
            self._form_is_locked = True
            return SetupStep(id=id, status="planned", detail="it is off")
        await switch.click()
        async for _ in screen.polls(PART_SECONDS):
            if await switch.get_attribute("aria-checked") == "true":
                return SetupStep(id=id, status="done", detail="it was off, and stays on")
        # No selector could tell that dialog's button from the others in the security settings.
        raise HitchError(
            Code.CONNECTOR_NEEDS_HUMAN,
            "Developer mode did not turn on. ChatGPT may want it confirmed.",
            "Turn it on yourself, in ChatGPT's settings under Security.",
        )

    async def _delete(self) -> SetupStep:
        await self._open(LIST)
        await self._screen.count("row", PART_SECONDS)
        if await self._own_row():
            raise _name_taken_error(self._order.name)
        return SetupStep(
            id=SetupStepId.DELETE, status="skipped", detail="no plugin of that name is listed"
        )

    async def _create(self) -> SetupStep:
        if self._form_is_locked:
            return SetupStep(
                id=SetupStepId.CREATE, status="planned", detail="its form needs Developer mode"
            )
        await _open_form(self._screen)
        if self._is_dry:
            return SetupStep(id=SetupStepId.CREATE, status="planned")
        await _submit_form(self._screen, self._order)
        return SetupStep(id=SetupStepId.CREATE, status="done")

    async def _authorize(self) -> SetupStep:
        if self._order.pairing_code is None:
            return SetupStep(id=SetupStepId.AUTHORIZE, status="planned")
        screen = self._screen
        if not await self._sign_in(PART_SECONDS):
            await self._connect()
            if not await self._sign_in(PAGE_SECONDS):
                raise screen.changed("sign_in")
        async for _ in screen.polls(CONSENT_SECONDS):
            if found := await _find_consent_page(self.pages):
                await _enter_pairing_code(
                    *found, self._order.pairing_code, self._order.mcp_url, screen.site
                )
                await self._let_return(found[0])
                return SetupStep(id=SetupStepId.AUTHORIZE, status="done")
        raise HitchError(
            Code.CONNECTOR_NEEDS_HUMAN,
            "The plugin was created, but ChatGPT did not lead to hitch's page.",
            "A tunnel may show a warning page first. Use your own browser.",
        )

    async def _sign_in(self, seconds: float) -> bool:
        """Whether ChatGPT is on its way to hitch's page, by itself or after a click."""
        screen = self._screen
        async for _ in screen.polls(seconds):
            if len(self.pages) > 1 or not is_on(screen.page.url, screen.site):
                return True
            if await screen.count("sign_in"):
                await (await screen.one("sign_in")).click()
                return True
        return False

    async def _connect(self) -> None:
        screen = self._screen
        await self._open(LIST)
        async for _ in screen.polls(PAGE_SECONDS):
            if row := await self._own_row():
                break
        if not row:
            raise screen.changed("row_title" if await screen.count("row") else "row")
        await screen.all("row_title", row).click()
        async for _ in screen.polls(PAGE_SECONDS):
            # While the list shows, a button outside this row is another plugin's.
            within = row if await screen.all("row").count() else screen.all("settings")
            if await screen.count("connect", within=within):
                break
        await (await screen.one("connect", within)).click()

    async def _let_return(self, page: Page) -> None:
        """ChatGPT takes its tokens from the page that the consent leads back to."""
        async for _ in self._screen.polls(RETURN_SECONDS):
            if page.is_closed() or (is_on(page.url, self._screen.site) and "code=" not in page.url):
                return

    async def _open(self, path: str) -> None:
        if not await self._screen.visit(path, "settings"):
            raise self._screen.changed("settings")

    async def _own_row(self) -> Locator | None:
        """By its whole title, whatever the case and spacing: "hitch 2" is another plugin."""
        words = r"\s+".join(map(re.escape, self._order.name.split()))
        title = self._screen.all("row_title").filter(has_text=re.compile(rf"^\s*{words}\s*$", re.I))
        row = self._screen.all("row").filter(has=title)
        return row if await row.count() else None


def _problem(error: Exception) -> SetupProblem:
    if isinstance(error, HitchError):
        return SetupProblem(code=error.code, message=error.message, hint=error.hint)
    if isinstance(error, TimeoutError):
        message, hint = "The time ran out.", "Allow more with --timeout."
    else:
        # The first line only: the rest quotes the page.
        message = f"The browser failed: {str(error).splitlines()[0][:300]}"
        hint = "`hitch doctor --control-plane` checks the browser."
    return SetupProblem(code=Code.CONNECTOR_FAILED, message=message, hint=hint)
