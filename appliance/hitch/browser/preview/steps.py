"""What a person does to a page."""

import asyncio

from playwright.async_api import Page

from hitch.browser.preview.messages import Step
from hitch.browser.preview.refs import Refs

PAUSE_MS = 1000


async def take(step: Step, page: Page, refs: Refs) -> None:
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
