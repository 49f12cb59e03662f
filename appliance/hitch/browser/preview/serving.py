"""An empty browser, and the answer to each order."""

import asyncio

from playwright.async_api import Browser

from hitch.browser.preview.driver import Driver
from hitch.browser.preview.messages import Failed, Order, Seen
from hitch.errors import Code, HitchError

# With only a loopback Chromium says that it is offline, and many apps then ask for nothing.
_ONLINE = "Object.defineProperty(Navigator.prototype, 'onLine', {get: () => true})"


async def opened(browser: Browser) -> Driver:
    # A dev server's certificate is its own work, and there is nobody in between.
    context = await browser.new_context(accept_downloads=False, ignore_https_errors=True)
    await context.add_init_script(_ONLINE)
    return Driver(context)


async def answer(driver: Driver, order: Order) -> Seen | Failed:
    try:
        async with asyncio.timeout(order.seconds):
            return await driver.do(order.task)
    except HitchError as error:
        return Failed.model_validate(vars(error), extra="ignore")
    except TimeoutError:
        hint = "Part of it may have been done. If the page hangs, close the session and start anew."
        return Failed(code=Code.BUSY, message="The page did not answer in time.", hint=hint)
