"""Reads requests from stdin and writes answers to stdout, until the bridge closes stdin."""

import asyncio
import sys

from playwright.async_api import async_playwright

from hitch.browser.chromium import EXECUTABLE
from hitch.browser.preview.driver import handle_request, open_driver
from hitch.browser.preview.messages import DriverRequest


async def main() -> None:
    async with async_playwright() as playwright:
        # Playwright speaks over a pipe, so there is no debugging port for the job to find.
        driver = await open_driver(await playwright.chromium.launch(executable_path=EXECUTABLE))
        while line := await asyncio.to_thread(sys.stdin.buffer.readline):
            answer = await handle_request(driver, DriverRequest.model_validate_json(line))
            sys.stdout.buffer.write(answer.model_dump_json().encode() + b"\n")
            sys.stdout.buffer.flush()


asyncio.run(main())
