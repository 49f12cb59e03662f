"""The steps, in order. It clicks nothing that removes anything, and calls no API of ChatGPT's."""

import asyncio
import re

from playwright.async_api import Error as PlaywrightError
from playwright.async_api import Locator, Page

from hitch.browser.addresses import is_on
from hitch.browser.connector import consent, form
from hitch.browser.connector.messages import Order, Outcome, Problem, Step, StepId
from hitch.browser.connector.screen import PAGE_SECONDS, PART_SECONDS, Screen
from hitch.errors import Code, HitchError

SECURITY = "/#settings/Security"
LIST = "/#settings/Connectors"
CONSENT_SECONDS = 60
RETURN_SECONDS = 30
_NEEDS_HUMAN = (Code.CONNECTOR_NEEDS_HUMAN, Code.CONNECTOR_NAME_CONFLICT)


class Setup:
    def __init__(self, screen: Screen, order: Order) -> None:
        self._screen = screen
        self._order = order
        self._is_dry = order.pairing_code is None
        self._form_is_locked = False
        # The tab, and the windows that it opens.
        self.pages = [screen.page]
        screen.page.on("popup", lambda popup: self.pages.append(popup))

    async def run(self) -> Outcome:
        steps: list[Step] = []
        actions = (self._login, self._developer_mode, self._delete, self._create, self._authorize)
        try:
            # A wait that knows what it is waiting for ends first, and says so.
            async with asyncio.timeout(self._order.seconds + PART_SECONDS):
                for action in actions:
                    steps.append(await action())
        except (HitchError, PlaywrightError, TimeoutError) as error:
            problem, reached = _problem(error), list(StepId)[len(steps)]
            is_human = problem.code in _NEEDS_HUMAN
            steps.append(Step(id=reached, status="needs-human" if is_human else "failed"))
            return Outcome(steps=tuple(steps), probe=self._screen.probe, problem=problem)
        return Outcome(steps=tuple(steps), probe=self._screen.probe)

    async def _login(self) -> Step:
        await self._open(SECURITY)
        return Step(id=StepId.LOGIN, status="done")

    async def _developer_mode(self) -> Step:
        screen, id = self._screen, StepId.DEVELOPER_MODE
        # The other switches only show that the page is drawn. The first is Lockdown mode.
        await screen.count("any_switch", PART_SECONDS)
        if not await screen.count("developer_mode"):
            return Step(id=id, status="skipped", detail="ChatGPT shows no such setting")
        switch = await screen.one("developer_mode")
        if await switch.get_attribute("aria-checked") == "true":
            return Step(id=id, status="skipped", detail="it is on")
        if self._is_dry:
            self._form_is_locked = True
            return Step(id=id, status="planned", detail="it is off")
        await switch.click()
        async for _ in screen.polls(PART_SECONDS):
            if await switch.get_attribute("aria-checked") == "true":
                return Step(id=id, status="done", detail="it was off, and stays on")
        # No selector could tell that dialog's button from the others in the security settings.
        raise HitchError(
            Code.CONNECTOR_NEEDS_HUMAN,
            "Developer mode did not turn on. ChatGPT may want it confirmed.",
            "Turn it on yourself, in ChatGPT's settings under Security.",
        )

    async def _delete(self) -> Step:
        await self._open(LIST)
        await self._screen.count("row", PART_SECONDS)
        if await self._own_row():
            raise form.name_taken(self._order.name)
        return Step(id=StepId.DELETE, status="skipped", detail="no plugin of that name is listed")

    async def _create(self) -> Step:
        if self._form_is_locked:
            return Step(id=StepId.CREATE, status="planned", detail="its form needs Developer mode")
        await form.find(self._screen)
        if self._is_dry:
            return Step(id=StepId.CREATE, status="planned")
        await form.submit(self._screen, self._order)
        return Step(id=StepId.CREATE, status="done")

    async def _authorize(self) -> Step:
        if self._order.pairing_code is None:
            return Step(id=StepId.AUTHORIZE, status="planned")
        screen = self._screen
        if not await self._sign_in(PART_SECONDS):
            await self._connect()
            if not await self._sign_in(PAGE_SECONDS):
                raise screen.changed("sign_in")
        async for _ in screen.polls(CONSENT_SECONDS):
            if found := await consent.shown(self.pages):
                await consent.give(
                    *found, self._order.pairing_code, self._order.mcp_url, screen.site
                )
                await self._let_return(found[0])
                return Step(id=StepId.AUTHORIZE, status="done")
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


def _problem(error: Exception) -> Problem:
    if isinstance(error, HitchError):
        return Problem(code=error.code, message=error.message, hint=error.hint)
    if isinstance(error, TimeoutError):
        message, hint = "The time ran out.", "Allow more with --timeout."
    else:
        # The first line only: the rest quotes the page.
        message = f"The browser failed: {str(error).splitlines()[0][:300]}"
        hint = "`hitch doctor --control-plane` checks the browser."
    return Problem(code=Code.CONNECTOR_FAILED, message=message, hint=hint)
