"""The login window, from the owner's side."""

import os
import sys
import time
import webbrowser
from threading import Thread

from hitch.browser.messages import Condition, Look
from hitch.errors import Code, HitchError
from hitch_cli.browser.client import Client


def is_signed_in(look: Look) -> bool:
    return look.condition not in (Condition.LOGIN, Condition.CHALLENGE)


def show(url: str) -> None:
    """Only on a desktop: elsewhere Python would start a browser for text, which cannot show it."""
    named = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
    if sys.platform == "darwin" or any(map(os.environ.get, named)):
        # Some browsers' commands return only when they are closed.
        opening = Thread(target=webbrowser.open, args=[url], daemon=True)
        opening.start()
        opening.join(3)


def await_login(client: Client, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not is_signed_in(client.show_login()):
        if (left := deadline - time.monotonic()) <= 0:
            hint = "A window that is open still works. `hitch login` gives a new one."
            raise HitchError(Code.NOT_LOGGED_IN, "Nobody has signed in yet.", hint)
        time.sleep(min(left, 0.5))
