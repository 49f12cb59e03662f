"""Carries out the bridge's tasks one after another, in the browser's selected tab."""

import asyncio
import base64
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.async_api import (
    Browser,
    BrowserContext,
    Error,
    FloatRect,
    Page,
    Response,
    ViewportSize,
)

from hitch.browser.preview import outline
from hitch.browser.preview.events import PageProblems, PendingRequests, wait_for_port
from hitch.browser.preview.messages import (
    MAX_PIXELS,
    MAX_PNG_BYTES,
    ActTask,
    CaptureTask,
    DriverRequest,
    FindTask,
    NavigateTask,
    PreviewFailure,
    PreviewPage,
    PreviewResult,
    PreviewStep,
    PreviewTab,
    PreviewTask,
    SnapshotTask,
    TabsTask,
    clip_text,
)
from hitch.browser.preview.outline import ElementRefs
from hitch.common.errors import Code, HitchError

PAUSE_MS = 1000

MAX_TABS = 8
ACTION_SECONDS = 10
LOAD_SECONDS = 25

_ERROR_PAGE = "chrome-error:"
_Fields = dict[str, Any]

# With only a loopback Chromium says that it is offline, and many apps then ask for nothing.
_ONLINE = "Object.defineProperty(Navigator.prototype, 'onLine', {get: () => true})"


class PreviewDriver:
    def __init__(self, context: BrowserContext) -> None:
        self._context = context
        self._problems, self._requests, self._refs = (
            PageProblems(context),
            PendingRequests(context),
            ElementRefs(),
        )
        self._selected: Page | None = None
        context.set_default_timeout(ACTION_SECONDS * 1000)
        context.set_default_navigation_timeout(LOAD_SECONDS * 1000)
        context.on("page", self._on_new_page)

    async def run_task(self, task: PreviewTask) -> PreviewResult:
        self._problems.accepts_dialogs = isinstance(task, ActTask) and task.accept_dialogs
        self._requests.forget()
        with _translate_errors():
            page = await self._selected_page()
            match task:
                case NavigateTask():
                    fields = await self._navigate(page, task)
                case TabsTask():
                    fields = await self._tabs(task)
                case SnapshotTask():
                    fields = await self._snapshot(page, task.offset)
                case FindTask():
                    fields = await self._find(page, task)
                case ActTask():
                    fields = await self._act(page, task)
                case CaptureTask():
                    png = base64.b64encode(await self._capture(page, task)).decode()
                    return PreviewResult(sight=await self._describe_page({}), png_base64=png)
            return PreviewResult(sight=await self._describe_page(fields))

    async def _on_new_page(self, page: Page) -> None:
        page.on("domcontentloaded", self._refs.on_page_loaded)
        if len(self._context.pages) > MAX_TABS:
            self._problems.add(f"A new tab was closed: {MAX_TABS} are open.")
            await page.close()

    async def _selected_page(self) -> Page:
        if self._selected is None or self._selected.is_closed():
            pages = self._context.pages
            self._selected = pages[0] if pages else await self._context.new_page()
        return self._selected

    async def _describe_page(self, fields: _Fields) -> PreviewPage:
        page = await self._selected_page()
        usual = {
            "url": clip_text(page.url, 1000),
            "title": clip_text(await page.title(), 200),
            "tabs": self._list_tabs() if len(self._context.pages) > 1 else None,
            "problems": self._problems.take() or None,
        }
        return PreviewPage.model_validate(usual | fields)

    def _list_tabs(self) -> tuple[PreviewTab, ...]:
        return tuple(
            PreviewTab(tab=number, url=clip_text(page.url, 150), selected=page is self._selected)
            for number, page in enumerate(self._context.pages[:MAX_TABS])
        )

    async def _navigate(self, page: Page, task: NavigateTask) -> _Fields:
        if task.size:
            await page.set_viewport_size(ViewportSize(width=task.size[0], height=task.size[1]))
        response = await (_goto(page, task.url) if task.url else page.reload())
        await self._requests.wait_until_quiet()
        return await self._snapshot(page) | {"http_status": response.status if response else None}

    async def _tabs(self, task: TabsTask) -> _Fields:
        if task.select is None:
            return {"tabs": self._list_tabs()}
        if task.select >= len(self._context.pages):
            hint = 'browser_session(action="tabs") lists them.'
            raise HitchError(Code.NOT_FOUND, f"There is no tab {task.select}.", hint)
        self._selected = self._context.pages[task.select]
        await self._selected.bring_to_front()
        return await self._snapshot(self._selected)

    async def _snapshot(self, page: Page, offset: int = 0) -> _Fields:
        whole = self._refs.last_snapshot(page) if offset else await self._refs.snapshot(page)
        part, following = outline.outline_page(whole, offset)
        return {"snapshot": part.encode(errors="replace").decode(), "next_offset": following}

    async def _find(self, page: Page, task: FindTask) -> _Fields:
        lines, count = outline.find_matches(await self._refs.nodes(page), task)
        note = f"{count - len(lines)} more match. Narrow the query, or give a role."
        return {"matches": lines, "note": note if count > len(lines) else None}

    async def _act(self, page: Page, task: ActTask) -> _Fields:
        for done, step in enumerate(task.steps):
            with _translate_errors(
                f"Step {done + 1} failed, after {done} were done. " if done else ""
            ):
                await _take_step(step, page, self._refs)
        await self._requests.wait_until_quiet()
        page = await self._selected_page()
        if self._refs.belong_to(page) and not task.snapshot:
            return {}
        await page.wait_for_load_state("domcontentloaded")
        return await self._snapshot(page)

    async def _capture(self, page: Page, task: CaptureTask) -> bytes:
        if task.ref is not None:
            png = await (await self._refs.element(page, task.ref)).screenshot()
        else:
            most = FloatRect(x=0, y=0, width=MAX_PIXELS, height=MAX_PIXELS)
            png = await page.screenshot(full_page=task.full_page, clip=most)
        if len(png) > MAX_PNG_BYTES:
            message = f"The screenshot would be over {MAX_PNG_BYTES >> 20} MiB."
            raise HitchError(Code.TOO_LARGE, message, "Take one of a smaller part, by its ref.")
        return png


async def open_driver(browser: Browser) -> PreviewDriver:
    # A dev server's certificate is its own work, and there is nobody in between.
    context = await browser.new_context(accept_downloads=False, ignore_https_errors=True)
    await context.add_init_script(_ONLINE)
    return PreviewDriver(context)


async def handle_request(
    driver: PreviewDriver, request: DriverRequest
) -> PreviewResult | PreviewFailure:
    try:
        async with asyncio.timeout(request.seconds):
            return await driver.run_task(request.task)
    except HitchError as error:
        return PreviewFailure.model_validate(vars(error), extra="ignore")
    except TimeoutError:
        hint = "Part of it may have been done. If the page hangs, close the session and start anew."
        return PreviewFailure(code=Code.BUSY, message="The page did not answer in time.", hint=hint)


async def _take_step(step: PreviewStep, page: Page, refs: ElementRefs) -> None:
    element = None if step.ref is None else await refs.element(page, step.ref)
    text, key = step.text or "", step.key or ""
    match step.action:
        case "click" if element:
            await element.click(timeout=step.wait_ms)
        case "hover" if element:
            await element.hover(timeout=step.wait_ms)
        case "type" if element:
            await element.fill(text, timeout=step.wait_ms)
        case "select" if element:
            await element.select_option(text, timeout=step.wait_ms)
        case "press" if element:
            await element.press(key, timeout=step.wait_ms)
        case "press":
            await page.keyboard.press(key)
        case "wait" if text:
            shown = (element or page).get_by_text(text).filter(visible=True)
            await shown.first.wait_for(timeout=step.wait_ms)
        case "wait":
            await asyncio.sleep((step.wait_ms or PAUSE_MS) / 1000)


async def _goto(page: Page, url: str) -> Response | None:
    await wait_for_port(url)
    try:
        return await page.goto(url)
    except Error as error:
        if f'another navigation to "{_ERROR_PAGE}' not in error.message:
            raise
    # That was the error page of an earlier failure, which comes late. This navigation goes on.
    await page.wait_for_url(lambda now: not now.startswith(_ERROR_PAGE))
    return None


@contextmanager
def _translate_errors(lead: str = "") -> Iterator[None]:
    try:
        yield
    except HitchError as error:
        raise HitchError(error.code, lead + error.message, error.hint) from error
    except Error as error:
        # Playwright's log says why it waited: an element is disabled, or another covers it.
        first, *log = (line.strip(" -") for line in error.message.splitlines() or [""])
        reasons = [line for line in log if "element is not" in line or "intercepts" in line]
        message = clip_text(" ".join([lead + first, *reasons[-1:]]), 1000)
        hint = "Look at the page with browser_snapshot, and at its server with read_job."
        raise HitchError(Code.PAGE_FAILED, message, hint) from error
