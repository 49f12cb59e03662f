"""Runs the profile's one Chromium, and starts it again if it has gone when a page is needed."""

import asyncio
import fcntl
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from playwright.async_api import BrowserContext, Error, Page, ProxySettings, async_playwright

from hitch.common.errors import Code, HitchError

EXECUTABLE = "/usr/bin/chromium"
ACTION_SECONDS = 10
CLOSE_SECONDS = 10


class Chromium:
    def __init__(self, profile: Path, proxy: str | None, headless: bool) -> None:
        self._profile = profile
        self._proxy = proxy
        self._headless = headless
        self._lock = asyncio.Lock()
        self._held = AsyncExitStack()
        self._context: BrowserContext | None = None

    @property
    def context(self) -> BrowserContext:
        assert self._context, "Chromium has not been started"
        return self._context

    async def start(self) -> None:
        await self.close()
        self._context = await self._launch()

    async def new_page(self) -> Page:
        async with self._lock:
            if self._context:
                with suppress(Error):
                    return await self._context.new_page()
            await self.start()
            # The blank tab that it starts with stays, as a window closes with its last tab.
            return await self.context.new_page()

    async def close(self) -> None:
        context, self._context = self._context, None
        if context:
            # An orderly end is what writes the newest cookies to the profile.
            with suppress(Error, TimeoutError):
                await asyncio.wait_for(context.close(), CLOSE_SECONDS)
        await self._held.aclose()

    async def _launch(self) -> BrowserContext:
        folder = await asyncio.to_thread(self._lock_profile)
        playwright = await self._held.enter_async_context(async_playwright())
        try:
            # Playwright speaks over a pipe, so there is no debugging port. Nothing here hides
            # that the browser is automated.
            context = await playwright.chromium.launch_persistent_context(
                folder,
                executable_path=EXECUTABLE,
                headless=self._headless,
                # Chromium ignores the proxy variables.
                proxy=_proxy_settings(self._proxy) if self._proxy else None,
                accept_downloads=False,
                no_viewport=True,
                args=[
                    "--window-position=0,0",
                    "--window-size=1280,800",
                    "--hide-crash-restore-bubble",
                ],
                # Whoever owns this object ends it, and needs the pages until then.
                handle_sigint=False,
                handle_sigterm=False,
            )
        except Error as error:
            raise HitchError(
                Code.BROWSER_LAUNCH_FAILED,
                f"Chromium did not start: {error.message.splitlines()[0]}",
                "Run `hitch doctor --control-plane`.",
            ) from error
        context.set_default_timeout(ACTION_SECONDS * 1000)
        return context

    def _lock_profile(self) -> Path:
        folder = self._profile / "chromium"
        folder.mkdir(mode=0o700, exist_ok=True)
        lock = self._held.enter_context((self._profile / "chromium.lock").open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise HitchError(
                Code.BROWSER_LAUNCH_FAILED,
                "Another browser is using the profile.",
                "Try again when it has closed.",
            ) from error
        # Chromium's own lock names a host and a pid, which mean nothing in a new container.
        for link in folder.glob("Singleton*"):
            link.unlink()
        return folder


def _proxy_settings(proxy: str) -> ProxySettings:
    parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    settings = ProxySettings(server=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")
    if parts.username:
        settings["username"] = unquote(parts.username)
        settings["password"] = unquote(parts.password or "")
    return settings
