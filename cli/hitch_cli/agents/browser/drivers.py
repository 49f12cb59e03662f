"""The interface to a browser, and the choice between hitch's container and an external driver."""

import os
from typing import Protocol

from hitch.browser.messages import ChatAnswer, ChatFile, ChatMessage, ChatView, SentMessage
from hitch_cli.agents.browser.external.driver import ExternalDriver
from hitch_cli.deploy.instance import Instance


class BrowserDriver(Protocol):
    """Reads and writes ChatGPT conversations.

    Each call blocks, may come from any thread or process, and fails with a `HitchError`. A key is
    the caller's name for a conversation, and stays bound to it across restarts. Keys for one
    conversation share its tab, and a closed tab is reopened when it is needed.
    """

    # Named in receipts.
    name: str

    def open(
        self, key: str, url: str | None = None, fresh: bool = False, reload: bool = False
    ) -> ChatView:
        """Binds `key` to `url`, or to a new chat if `fresh` or if it has no URL or binding."""

    def bound(self, key: str) -> str | None:
        """Returns the URL bound to `key`, or None if it cannot tell. Starts nothing."""

    def look(self, key: str, reload: bool = False) -> ChatView:
        """Reads the conversation. Without `reload`, it may miss what was typed elsewhere."""

    def newest(self) -> str | None:
        """Returns the URL of the first conversation in the sidebar."""

    def send(self, key: str, message: ChatMessage) -> SentMessage:
        """Sends a message, at most once for each id, and returns when the page shows it."""

    def answer(self, key: str, message_id: str, seconds: float) -> ChatAnswer:
        """Waits up to `seconds` for the reply to finish, or for the page to need a person."""

    def stop(self, key: str) -> bool:
        """Stops the reply, and returns whether the page was seen to stop."""

    def image(self, key: str, url: str) -> ChatFile:
        """Fetches one of a turn's images."""

    def screenshot(self, key: str) -> ChatFile: ...

    def close(self, key: str) -> None:
        """Closes the tab. Nothing is deleted at ChatGPT."""

    def readiness(self) -> dict[str, object]:
        """Returns `ready`, `driver`, and a `reason` if it is not ready. Starts nothing."""


def choose_driver(instance: Instance, idle_minutes: float | None = None) -> BrowserDriver:
    """Returns the driver, without starting it.

    Its calls fail with BROWSER_DISABLED until the owner has agreed to browser control.
    """
    if command := os.environ.get("HITCH_BROWSER_DRIVER", "").strip():
        return ExternalDriver(command, instance)
    # Imported late: it loads Docker's client, which an external driver's worker does not need.
    from hitch_cli.agents.browser.container import ContainerDriver

    return ContainerDriver(instance, idle_minutes)
