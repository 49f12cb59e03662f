"""Whether the owner has called for an agent. The request only says where to look."""

import logging
import time

from hitch.browser import addresses
from hitch.browser.messages import Look, Turn
from hitch.dispatching import Request
from hitch.errors import Code, HitchError
from hitch_cli.agents import known
from hitch_cli.browser import preferences
from hitch_cli.browser.driver import Driver
from hitch_cli.control.c2c.directives import last_exchange
from hitch_cli.control.c2c.mentions import authorizes
from hitch_cli.dispatch import permission, whereabouts
from hitch_cli.dispatch.claims import Order
from hitch_cli.dispatch.delivery import key
from hitch_cli.dispatch.pins import Pins
from hitch_cli.dispatch.runs import Runs, require_installed, require_whole

# A page that has just loaded may draw its turns before its stop button.
SETTLING_SECONDS = 1.5

_ASK = (
    "Only the owner can call for an agent, by writing @codex, @opencode or @zcode in a new "
    "message. If they just have, pass this conversation's address as chat_url, or ask them for it."
)

log = logging.getLogger("hitch.dispatch")


def order(runs: Runs, untrusted: Request) -> Order:
    config = runs.instance.config()
    permission.require_on(config)
    url = _conversation(runs.driver, untrusted.chat_url)
    log.info("Reading %s", url)
    asked, agent = _mention(runs.driver, url)
    runs.claims.require_unused(url, asked.id)
    if untrusted.harness and untrusted.harness.lower().removeprefix("@") != agent:
        message = f"The owner called for {agent}."
        raise HitchError(Code.EXECUTOR_MISMATCH, message, "Leave `harness` out.")
    require_installed(agent)
    if Pins(runs.instance).of(addresses.identity(url)):
        raise HitchError(
            Code.CONVERSATION_WATCHED,
            "The owner has pinned this conversation, and hitch reads it by itself.",
            "Give the work in your reply, as a [C2C] DIRECTIVE.",
        )
    root = whereabouts.chosen(config, asked.text, untrusted.workspace_ids)
    return Order(url, asked.id, agent, root, asked.text, untrusted.task)


def _conversation(driver: Driver, given: str | None) -> str:
    try:
        url = addresses.spelled(given, preferences.site()) if given else driver.newest()
    except HitchError as error:
        raise _unread(Code.CONVERSATION_UNRESOLVED, error.message, error.hint) from error
    if url is None:
        reason = "chat_url is not its address." if given else "The sidebar lists none."
        hint = "Leave chat_url out, or ask the owner for this conversation's address."
        raise _unread(Code.CONVERSATION_UNRESOLVED, reason, hint)
    return url


def _mention(driver: Driver, url: str) -> tuple[Turn, str]:
    """A mention counts only while its reply is being written, as it is during a real call.

    So an old conversation that ends in one is of no use to whoever can name it.
    """
    look = _read(driver, url, reload=True)
    deadline = time.monotonic() + SETTLING_SECONDS
    while True:
        found = _called(look)
        if look.is_writing:
            return found
        if time.monotonic() > deadline:
            raise _unauthorized()
        time.sleep(SETTLING_SECONDS / 5)
        look = _read(driver, url)


def _read(driver: Driver, url: str, reload: bool = False) -> Look:
    try:
        look = driver.open(key(url), url, reload=reload)
    except HitchError as error:
        raise _unread(Code.DISPATCH_UNVERIFIED, error.message, error.hint) from error
    if look.condition.needs_person:
        reason, hint = f"The page shows: {look.condition}.", "The owner can look: `hitch login`."
        raise _unread(Code.DISPATCH_UNVERIFIED, reason, hint)
    return look


def _called(look: Look) -> tuple[Turn, str]:
    asked = last_exchange(look.turns).asked
    if asked is None or not asked.id:
        reason, hint = "It shows no message.", "The owner can run `hitch doctor --control-plane`."
        raise _unread(Code.DISPATCH_UNVERIFIED, reason, hint)
    require_whole(asked.text)
    for agent in known.every():
        if authorizes(asked, f"@{agent.name}"):
            return asked, agent.name
    raise _unauthorized()


def _unauthorized() -> HitchError:
    """The same for every reason, since the caller may have named a conversation not its own."""
    message = "ChatGPT is not now answering a message in which the owner calls for an agent."
    return HitchError(Code.DISPATCH_UNAUTHORIZED, message, _ASK)


def _unread(code: Code, reason: str, hint: str) -> HitchError:
    return HitchError(code, f"hitch could not read the conversation. {reason}", hint)
