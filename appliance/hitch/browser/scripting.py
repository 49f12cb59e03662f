"""Runs the functions in scripts/ inside a page. They leave nothing behind there."""

import asyncio
from importlib.resources import files
from typing import Any

from playwright.async_api import Error, Page

SECONDS = 30

_LIBRARY = "\n".join(script.read_text() for script in (files(__package__) / "scripts").iterdir())


async def run(page: Page, function: str, **arguments: object) -> Any:
    """The arguments travel as data, so neither a message nor a selector can become code."""
    try:
        async with asyncio.timeout(SECONDS):
            return await page.evaluate(
                f"(given) => {{ {_LIBRARY}\nreturn {function}(given); }}", arguments
            )
    except TimeoutError as error:
        await page.close()
        raise Error("The page stopped responding.") from error
