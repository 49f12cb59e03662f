"""From the stand-in's last word to the driver's return, beside a page that only displays it."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from playwright.sync_api import sync_playwright

from bench.rows import Row
from bench.timing import Sample
from hitch.browser.messages import ChatMessage
from support.browser import browsing
from support.chatgpt import Pause, Reply

ROUNDS = 8
TARGET_SECONDS = 2
# The reply is under way for this long, so that both are waiting when it ends.
WRITING_SECONDS = 1


def delay(site, words, ask_and_wait):
    go, ended = Event(), []
    site.on(words, Reply("Well,", Pause(go), lambda: ended.append(time.perf_counter()) or " done."))

    def release():
        while not site.received(words):
            time.sleep(0.01)
        time.sleep(WRITING_SECONDS)
        go.set()

    with ThreadPoolExecutor() as threads:
        threads.submit(release)
        ask_and_wait(words)
        return time.perf_counter() - ended[0]


def measure(stage):
    engine, folder = stage.engine, stage.folder / "replies"
    folder.mkdir()
    with browsing(engine, folder, bridge=False) as browser, sync_playwright() as playwright:
        driver, site = browser.driver, browser.site
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def ours(words):
            driver.send("bench", ChatMessage(id=words, text=words))
            assert driver.answer("bench", words, 60).reply.text == "Well, done."

        def displayed(words):
            url = site.chat()
            site.type(url, words, live=True)
            page.goto(url)
            page.wait_for_function("document.body.innerText.includes('Well, done.')")

        driver.open("bench")
        returned, baseline = Sample([]), Sample([])
        for number in range(ROUNDS):
            returned.seconds.append(delay(site, f"ours {number}.", ours))
            baseline.seconds.append(delay(site, f"plain {number}.", displayed))
    slowest = max(returned.seconds)
    yield Row(
        "A finished ChatGPT reply is returned",
        str(returned),
        f"a plain page displays it: {baseline}",
        f"the slowest took {slowest:.2f} s",
        f"under {TARGET_SECONDS} s",
        slowest < TARGET_SECONDS,
    )
