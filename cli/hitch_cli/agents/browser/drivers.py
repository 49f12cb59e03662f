"""MERGED: write one docstring for this file.

What a local agent's tools need of a browser: hitch's own container, or an outside driver.

Which driver an instance's agents use.
"""

import os
from typing import Protocol

from hitch.browser.messages import ChatAnswer, ChatFile, ChatMessage, ChatView, SentMessage
from hitch_cli.agents.browser.outside import OutsideDriver
from hitch_cli.deploy.instance import Instance


class BrowserDriver(Protocol):
    """Each call blocks, and may come from any thread or process. Failures are `HitchError`s.

    A key stays bound to its conversation across restarts. Keys that name one conversation share
    its tab, and a tab that was closed is opened again when it is needed.
    """

    # For receipts.
    name: str

    def open(
        self, key: str, url: str | None = None, fresh: bool = False, reload: bool = False
    ) -> ChatView:
        """Binds `key` to `url`. With neither that nor a binding, or if `fresh`, to a new chat."""

    def bound(self, key: str) -> str | None:
        """The address that `key` is bound to. Starts nothing, and gives None if it cannot tell."""

    def look(self, key: str, reload: bool = False) -> ChatView:
        """An open tab may not show what was typed elsewhere, unless `reload` loads it anew."""

    def newest(self) -> str | None:
        """The address of the first conversation in the sidebar."""

    def send(self, key: str, message: ChatMessage) -> SentMessage:
        """Returns once the page shows the turn."""

    def answer(self, key: str, message_id: str, seconds: float) -> ChatAnswer:
        """Returns early when the reply is finished, or when a person is needed."""

    def stop(self, key: str) -> bool:
        """Whether the page was seen not to be generating afterwards."""

    def image(self, key: str, url: str) -> ChatFile:
        """One of a turn's images."""

    def screenshot(self, key: str) -> ChatFile: ...

    def close(self, key: str) -> None:
        """Closes the tab. Nothing is deleted at ChatGPT."""

    def readiness(self) -> dict[str, object]:
        """`ready`, `driver`, and a `reason` when it is not. Starts nothing."""


def choose_driver(instance: Instance, idle_minutes: float | None = None) -> BrowserDriver:
    """Starts nothing. Its calls fail with BROWSER_DISABLED until the owner has agreed."""
    if command := os.environ.get("HITCH_BROWSER_DRIVER", "").strip():
        return OutsideDriver(command, instance)
    # Imported late: it brings Docker's client, which an outside driver's worker has no use for.
    from hitch_cli.agents.browser.container import ContainerDriver

    return ContainerDriver(instance, idle_minutes)
