"""Dispatch turned on for the instance that has a browser, with scripted agents on its PATH."""

import os
import signal
from contextlib import closing, contextmanager
from threading import Event

from hitch_cli.agents.dispatch.store import ACTIVE, ClaimState, ClaimStore
from hitch_cli.deploy.dispatcher_process import DispatcherProcess
from hitch_cli.deploy.stack import Stack
from support.appliance import eventually
from support.chatgpt import Pause, Reply
from support.scripted import Scripted


class Dispatching:
    def __init__(self, browser, folder):
        self.browser, self.hitch, self.site = browser, browser.hitch, browser.site
        self.instance, self.served = browser.instance, browser.served
        self.client, self.workspace = browser.served.client, browser.served.workspace
        self.codex, self.opencode = Scripted(folder, "codex"), Scripted(folder, "opencode")
        self.dispatcher = DispatcherProcess(self.instance)

    def chat(self):
        """A conversation of the owner's, which is now the newest."""
        return self.site.chat("Hello", "Hello to you")

    @contextmanager
    def asking(self, text, url=None):
        """The owner writes elsewhere, and ChatGPT is replying until the block ends."""
        url, done = url or self.chat(), Event()
        self.site.on(text, Reply("Let me see.", Pause(done)))
        self.site.type(url, text)
        try:
            yield url
        finally:
            done.set()
            eventually(lambda: not self.site.turns(url).writing)

    def call(self, url=None, task="Notes", **arguments):
        return self.client("dispatch_agent", task=task, chat_url=url, **arguments)

    def refusal(self, url=None, task="Notes", **arguments):
        return self.client.error("dispatch_agent", task=task, chat_url=url, **arguments)["error"]

    def reports(self, url):
        asked = (turn.text for turn in self.site.turns(url) if turn.role == "user")
        return [text for text in asked if text.startswith("[C2C]") and "RESULT:" in text]

    def settle(self):
        """Waits until every run has ended and been reported."""
        with closing(ClaimStore(self.instance)) as claims:
            eventually(lambda: not claims.in_states(*ACTIVE, ClaimState.ENDED))

    def kill(self):
        os.kill(self.dispatcher.pid(), signal.SIGKILL)
        eventually(lambda: not self.dispatcher.is_running())

    @contextmanager
    def configured(self, **changes):
        """For the host only. The bridge does not learn of it."""
        before = self.instance.config()
        self.instance.save(before.model_copy(update=changes))
        try:
            yield
        finally:
            self.instance.save(before)


@contextmanager
def dispatching(browser, folder):
    """For a module's fixture. It leaves the instance as it was."""
    made, hitch = Dispatching(browser, folder), browser.hitch
    path, hitch.environment["PATH"] = hitch.environment["PATH"], made.codex.path
    try:
        hitch.ok("dispatch", "enable", "--yes")
        yield made
    finally:
        if browser.instance.config().dispatch:
            hitch.ok("dispatch", "disable")
        hitch.environment["PATH"] = path
        # The owner's port has changed with the bridge.
        hitch.owner_url = f"http://127.0.0.1:{Stack.of(browser.instance).admin_client().port}"
