"""Adds hitch to ChatGPT through the settings pages that a person would use.

It clicks nothing that removes anything, and calls no API of ChatGPT's. The pairing code goes only
into hitch's own consent page.
"""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from playwright.async_api import ElementHandle, Locator, Page, Response
from playwright.async_api import Error as PlaywrightError

from hitch.browser.addresses import is_on
from hitch.browser.messages import (
    SetupOutcome,
    SetupProblem,
    SetupRequest,
    SetupStep,
    SetupStepId,
)
from hitch.browser.settings_page import (
    PAGE_SECONDS,
    PART_SECONDS,
    SettingsPage,
    make_selector_error,
)
from hitch.common.errors import Code, HitchError

# One step inside the field's own document. Keystrokes would go to whatever the tab showed next.
_SUBMIT = "(field, code) => { field.value = code; field.form.requestSubmit(); }"
_CALLBACK = "field => field.ownerDocument.querySelector('#callback').textContent"


FORM_TARGETS = ("name", "url", "auth", "trust", "create")
_OAUTH = re.compile(r"^\s*OAuth\s*$", re.I)
# ChatGPT first asks the server about itself.
ANSWER_SECONDS = 45

CONSENT_SECONDS = 60
RETURN_SECONDS = 30
_NEEDS_HUMAN = (Code.CONNECTOR_NEEDS_HUMAN, Code.CONNECTOR_NAME_CONFLICT)


class ConnectorSetup:
    """Takes the steps of the set-up in order, and stops at the first problem."""

    def __init__(self, settings: SettingsPage, request: SetupRequest) -> None:
        self._settings = settings
        self._request = request
        settings.plugin_name = request.name
        self._is_dry = request.pairing_code is None
        self._form_is_locked = False
        # The tab, and the windows that it opens.
        self.pages = [settings.page]
        settings.page.on("popup", lambda popup: self.pages.append(popup))

    async def run(self) -> SetupOutcome:
        steps: list[SetupStep] = []
        actions = (
            self._check_login,
            self._enable_developer_mode,
            self._check_name_is_free,
            self._create,
            self._authorize,
        )
        try:
            # A wait that knows what it is waiting for ends first, and says so.
            async with asyncio.timeout(self._request.seconds + PART_SECONDS):
                for action in actions:
                    steps.append(await action())
        except (HitchError, PlaywrightError, TimeoutError) as error:
            problem, reached = _describe_problem(error), list(SetupStepId)[len(steps)]
            is_human = problem.code in _NEEDS_HUMAN
            steps.append(SetupStep(id=reached, status="needs-human" if is_human else "failed"))
            return SetupOutcome(steps=tuple(steps), probe=self._settings.probe, problem=problem)
        return SetupOutcome(steps=tuple(steps), probe=self._settings.probe)

    async def _check_login(self) -> SetupStep:
        await self._settings.visit("security")
        return SetupStep(id=SetupStepId.LOGIN, status="done")

    async def _enable_developer_mode(self) -> SetupStep:
        settings, id = self._settings, SetupStepId.DEVELOPER_MODE
        # The other switches only show that the page is drawn. The first is Lockdown mode.
        await settings.count("any_switch", PART_SECONDS)
        if not await settings.count("developer_mode"):
            return SetupStep(id=id, status="skipped", detail="ChatGPT shows no such setting")
        switch = await settings.one("developer_mode")
        if await switch.get_attribute("aria-checked") == "true":
            return SetupStep(id=id, status="skipped", detail="it is on")
        if self._is_dry:
            self._form_is_locked = True
            return SetupStep(id=id, status="planned", detail="it is off")
        await switch.click()
        async for _ in settings.polls(PART_SECONDS):
            if await switch.get_attribute("aria-checked") == "true":
                return SetupStep(id=id, status="done", detail="it was off, and stays on")
        # No selector could tell that dialog's button from the others in the security settings.
        raise HitchError(
            Code.CONNECTOR_NEEDS_HUMAN,
            "Developer mode did not turn on. ChatGPT may want it confirmed.",
            "Turn it on yourself, in ChatGPT's settings under Security.",
        )

    async def _check_name_is_free(self) -> SetupStep:
        await self._settings.visit("plugins")
        await self._settings.count("row", PART_SECONDS)
        if await self._find_own_row():
            raise _name_taken_error(self._request.name)
        return SetupStep(
            id=SetupStepId.DELETE, status="skipped", detail="no plugin of that name is listed"
        )

    async def _create(self) -> SetupStep:
        if self._form_is_locked:
            return SetupStep(
                id=SetupStepId.CREATE, status="planned", detail="its form needs Developer mode"
            )
        await _open_form(self._settings)
        if self._is_dry:
            return SetupStep(id=SetupStepId.CREATE, status="planned")
        await _submit_form(self._settings, self._request)
        return SetupStep(id=SetupStepId.CREATE, status="done")

    async def _authorize(self) -> SetupStep:
        if self._request.pairing_code is None:
            return SetupStep(id=SetupStepId.AUTHORIZE, status="planned")
        settings = self._settings
        if not await self._sign_in(PART_SECONDS):
            await self._connect()
            if not await self._sign_in(PAGE_SECONDS):
                raise settings.selector_error("sign_in")
        async for _ in settings.polls(CONSENT_SECONDS):
            if found := await _find_consent_page(self.pages):
                await _enter_pairing_code(
                    *found, self._request.pairing_code, self._request.mcp_url, settings.site
                )
                await self._wait_for_return(found[0])
                return SetupStep(id=SetupStepId.AUTHORIZE, status="done")
        raise HitchError(
            Code.CONNECTOR_NEEDS_HUMAN,
            "The plugin was created, but ChatGPT did not lead to hitch's page.",
            "A tunnel may show a warning page first. Use your own browser.",
        )

    async def _sign_in(self, seconds: float) -> bool:
        """Returns whether ChatGPT is on its way to hitch's page, by itself or after a click."""
        settings = self._settings
        async for _ in settings.polls(seconds):
            if len(self.pages) > 1 or not is_on(settings.page.url, settings.site):
                return True
            if await settings.count("sign_in"):
                await (await settings.one("sign_in")).click()
                return True
        return False

    async def _connect(self) -> None:
        settings = self._settings
        await self._settings.visit("plugins")
        async for _ in settings.polls(PAGE_SECONDS):
            if row := await self._find_own_row():
                break
        if not row:
            raise settings.selector_error("row_title" if await settings.count("row") else "row")
        await settings.all("row_title", row).click()
        async for _ in settings.polls(PAGE_SECONDS):
            # While the list shows, a button outside this row is another plugin's.
            within = row if await settings.all("row").count() else settings.all("settings")
            if await settings.count("connect", within=within):
                break
        await (await settings.one("connect", within)).click()

    async def _wait_for_return(self, page: Page) -> None:
        """Waits for the page that the consent leads back to, where ChatGPT takes its tokens."""
        async for _ in self._settings.polls(RETURN_SECONDS):
            if page.is_closed() or (
                is_on(page.url, self._settings.site) and "code=" not in page.url
            ):
                return

    async def _find_own_row(self) -> Locator | None:
        """Finds the plugin by its whole title, in any case and spacing: "hitch 2" is another."""
        words = r"\s+".join(map(re.escape, self._request.name.split()))
        title = self._settings.all("row_title").filter(
            has_text=re.compile(rf"^\s*{words}\s*$", re.I)
        )
        row = self._settings.all("row").filter(has=title)
        return row if await row.count() else None


async def _open_form(settings: SettingsPage) -> None:
    """Opens the form and looks for every target first, so that none is found missing half way."""
    await settings.visit("form")
    openers = ["add_menu", "add_server"]
    async for _ in settings.polls(PAGE_SECONDS):
        if await settings.count("form"):
            break
        for target in reversed(openers):
            if await settings.count(target) == 1:
                await settings.all(target).click()
                del openers[: openers.index(target) + 1]
                break
    else:
        raise settings.selector_error("form")
    await settings.count("description")
    async for _ in settings.polls(PART_SECONDS):
        if not (
            unusable := [target for target in FORM_TARGETS if await settings.count(target) != 1]
        ):
            return
    raise settings.selector_error(unusable[0])


async def _submit_form(settings: SettingsPage, request: SetupRequest) -> None:
    await settings.all("name").fill(request.name)
    if await settings.count("description") == 1:
        await settings.all("description").fill(request.description)
    await settings.all("url").fill(request.mcp_url)
    auth = settings.all("auth")
    oauth = auth.locator("option[value='oauth' i]").or_(auth.locator("option", has_text=_OAUTH))
    if not await oauth.count():
        raise make_selector_error("The list that connector.auth finds has no OAuth.")
    await auth.select_option(await oauth.first.evaluate("option => option.value"))
    await settings.all("trust").check()
    statuses = set()

    def note_status(response: Response) -> None:
        # The form stays silent about a name that a removed plugin still holds.
        if response.request.method == "POST" and "/connectors" in response.url:
            statuses.add(response.status)

    settings.page.on("response", note_status)
    await settings.all("create").click()
    async for _ in settings.polls(ANSWER_SECONDS):
        if 409 in statuses:
            raise _name_taken_error(request.name)
        if 429 in statuses:
            raise _form_error("ChatGPT is limiting how often plugins are created.")
        if said := await settings.all("form_error").all_inner_texts():
            raise _form_error(f"ChatGPT refused the plugin: {said[0][:200]!r}.")
        if not await settings.all("form").count():
            return
    raise _form_error("ChatGPT did not answer the form.")


async def _find_consent_page(pages: Iterable[Page]) -> tuple[Page, ElementHandle] | None:
    """Returns a page that asks for a pairing code, whoever it belongs to, and its field."""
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
        raise _code_withheld_error(f"The page that asks for it is at {urlsplit(page.url).hostname}")
    # Anyone can make a link to the true page, for a client of their own.
    if (callback := await field.evaluate(_CALLBACK)) != urlsplit(site).netloc:
        raise _code_withheld_error(f"Access would go to {callback}, which is not ChatGPT")
    async with page.expect_response(own) as answered:
        await field.evaluate(_SUBMIT, code)
    if (status := (await answered.value).status) not in (302, 303):
        raise HitchError(
            Code.CONNECTOR_PAIRING_REJECTED,
            f"hitch's page refused the pairing code (status {status}).",
            "A code lasts five minutes, and `hitch pair` or `hitch up` replaces it.",
        )


def _code_withheld_error(why: str) -> HitchError:
    hint = "Check the plugin's address in ChatGPT."
    return HitchError(Code.CONNECTOR_FAILED, f"The pairing code was not entered. {why}.", hint)


def _name_taken_error(name: str) -> HitchError:
    return HitchError(
        Code.CONNECTOR_NAME_CONFLICT,
        f"ChatGPT already has a plugin named {name!r}.",
        "hitch never deletes one. Delete it yourself, or choose another name with --name.",
    )


def _form_error(message: str) -> HitchError:
    hint = "Check the address with `hitch doctor`, and try again in a few minutes."
    return HitchError(Code.CONNECTOR_FAILED, message, hint)


def _describe_problem(error: Exception) -> SetupProblem:
    if isinstance(error, HitchError):
        return SetupProblem(code=error.code, message=error.message, hint=error.hint)
    if isinstance(error, TimeoutError):
        message, hint = "The time ran out.", "Allow more with --timeout."
    else:
        # The first line only: the rest quotes the page.
        message = f"The browser failed: {str(error).splitlines()[0][:300]}"
        hint = "`hitch doctor --control-plane` checks the browser."
    return SetupProblem(code=Code.CONNECTOR_FAILED, message=message, hint=hint)
