"""Posting a run's report into its conversation: once, and only while ChatGPT is idle."""

import logging
import time
from threading import Event

from hitch.browser.addresses import identity
from hitch.browser.messages import Condition, Message
from hitch.errors import Code, HitchError
from hitch_cli.browser.driver import Driver
from hitch_cli.dispatch.claims import Claim

PATIENCE_SECONDS = 3600
LOOK_SECONDS = 0.5
MAX_PAUSE_SECONDS = 300

log = logging.getLogger("hitch.dispatch")


def key(url: str) -> str:
    """The driver's key for a conversation."""
    return f"dispatch {identity(url)}"


def deliver(driver: Driver, claim: Claim, closing: Event) -> bool:
    """False leaves the report to the next dispatcher."""
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, 1
    while time.monotonic() < deadline:
        try:
            if _sent(driver, claim):
                return True
            _await_reply(driver, claim, closing, deadline)
        except HitchError as error:
            log.info("%s is not reported yet: %s", claim.id, error.message)
            if error.code is Code.CHAT_LOST:
                break
        if closing.wait(pause):
            return False
        pause = min(pause * 2, MAX_PAUSE_SECONDS)
    log.warning("%s could not be reported. `hitch dispatch status` shows how it ended.", claim.id)
    return True


def _sent(driver: Driver, claim: Claim) -> bool:
    # Sent from a page that lacks the latest turns, it would start a branch of the conversation.
    if driver.open(key(claim.url), claim.url, reload=True).condition is not Condition.READY:
        return False
    driver.send(key(claim.url), Message(id=f"report {claim.id}", text=claim.report or ""))
    return True


def _await_reply(driver: Driver, claim: Claim, closing: Event, deadline: float) -> None:
    while time.monotonic() < deadline and not closing.wait(LOOK_SECONDS):
        if driver.look(key(claim.url)).condition is not Condition.GENERATING:
            return
