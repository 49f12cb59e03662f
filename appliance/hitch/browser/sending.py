"""Sends a message at most once, and calls it sent only when its turn shows."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from playwright.async_api import Error, Request

from hitch.browser import addresses, selectors
from hitch.browser.composer import Composer, Draft, is_model, unavailable, unsent
from hitch.browser.ledger import Send, digest, likeness
from hitch.browser.messages import Condition, Message, Sent
from hitch.browser.pacing import during
from hitch.browser.sight import Sight
from hitch.browser.tab import Tab
from hitch.errors import Code, HitchError

MAX_CHARS = 400_000
MAX_FILES = 20
MAX_FILE_BYTES = 48 << 20
CLICKS = 3
# How long a click has to stay without any effect to count as ignored.
IGNORED_SECONDS = 1.5
SHOW_SECONDS = 20

_SIGN_IN = "Ask the owner to run `hitch login`."
_REFUSALS = {
    Condition.LOGIN: (Code.NOT_LOGGED_IN, "ChatGPT asks for a login", _SIGN_IN),
    Condition.CHALLENGE: (Code.CHALLENGE, "ChatGPT shows a challenge for a person", _SIGN_IN),
    Condition.RATE_LIMITED: (Code.RATE_LIMITED, "ChatGPT says a limit is reached", "Try later."),
    Condition.CONFIRMATION: (Code.BUSY, "ChatGPT asks whether it may call a tool", _SIGN_IN),
    Condition.GENERATING: (Code.BUSY, "ChatGPT is still replying", "Wait for it, or stop it."),
}


def refusal(condition: Condition) -> HitchError:
    code, reason, hint = _REFUSALS[condition]
    return HitchError(code, f"{reason}.", hint)


def checked(message: Message) -> Message:
    """The message as a composer can hold it."""
    text = message.text.replace("\r\n", "\n").replace("\r", "\n").strip("\n")
    if not text.strip() or "\0" in text:
        problem = "The message is blank, or has a NUL character."
        raise HitchError(Code.INVALID_ARGUMENTS, problem, "Send text.")
    size = sum(len(file.data) for file in message.files)
    if len(text) > MAX_CHARS or len(message.files) > MAX_FILES or size > MAX_FILE_BYTES:
        raise HitchError(
            Code.TOO_LARGE,
            f"A message has at most {MAX_CHARS:,} characters, and {MAX_FILES} files of "
            f"{MAX_FILE_BYTES >> 20} MiB in all.",
            "Send less.",
        )
    return message.model_copy(update={"text": text})


async def send(tab: Tab, message: Message) -> Sent:
    record = await asyncio.to_thread(tab.ledger.sent, message.id)
    if record is None:
        record = await _submit(tab, message)
    elif record.digest != digest(message.text):
        problem = "Another message has been sent under that id."
        raise HitchError(Code.INVALID_ARGUMENTS, problem, "Give each message its own id.")
    elif not record.turn_id:
        await tab.visit()
        record = await _confirmed(tab, record, await tab.see())
    if not record.turn_id:
        raise refusal(tab.condition) if tab.latest.obstacle else unconfirmed()
    return Sent(url=record.url or tab.url, turn_id=record.turn_id, model=record.model)


def unconfirmed() -> HitchError:
    return HitchError(
        Code.SEND_FAILED,
        "The page does not show the message. It may have gone, so it is not sent again.",
        "Look at the conversation before sending a new one.",
    )


async def _submit(tab: Tab, message: Message) -> Send:
    await tab.visit(retry=True)
    preceding = await _vacancy(tab)
    record = Send(message.id, digest(message.text), likeness(message.text), tab.url, preceding)
    composer = Composer(tab.page, tab.css())
    # Known from here on as hitch's text, even if it is a person who sends the draft.
    await asyncio.to_thread(tab.ledger.record, record)
    try:
        draft = await _compose(composer, message)
        for _ in range(CLICKS):
            if await _vacancy(tab) != preceding:
                raise unsent("someone else wrote in the conversation meanwhile", "Read it first.")
            record = replace(record, url=tab.url, model=draft.model)
            if outcome := await _click(tab, composer, replace(record, clicked=True), draft):
                return outcome
            await asyncio.to_thread(tab.ledger.record, record)
            tab.unaddressed.pop(record.id, None)
        raise unsent(f"the page ignored {CLICKS} clicks on Send")
    except HitchError:
        with suppress(Error, HitchError):
            await composer.clear()
        # An attachment that no selector finds would go with the next message.
        if message.files:
            tab.spoil()
        raise


async def _vacancy(tab: Tab) -> str | None:
    """The user's turn that a message would follow, if one can be sent now."""
    sight = await tab.see()
    if tab.condition != Condition.READY:
        raise refusal(tab.condition)
    return sight.asked[-1].id if sight.asked else None


async def _compose(composer: Composer, message: Message) -> Draft:
    await composer.clear()
    if message.model:
        await composer.choose(message.model)
    if message.files:
        await composer.attach(message.files)
    draft = await composer.write(message.text, len(message.files))
    if message.model and not is_model(draft.model, message.model):
        raise unavailable(message.model, f"The picker went back to {draft.model!r}.")
    return draft


async def _click(tab: Tab, composer: Composer, record: Send, draft: Draft) -> Send | None:
    """None is proof that nothing went: the page did not change, and told the site nothing."""
    before = tab.latest
    await asyncio.to_thread(tab.ledger.record, record)
    tab.expect(record)
    with _writes(tab) as writes:
        await composer.press("send")
        async for waited in during(SHOW_SECONDS):
            sight = await tab.glance()
            if (record := await _confirmed(tab, record, sight)).turn_id:
                tab.awaited = record.turn_id
                return record
            if sight.obstacle:
                return record
            if waited > IGNORED_SECONDS or "lost" in sight.signs:
                if sight == before and await composer.draft() == draft and not writes:
                    return None
                if sight.lacking or "lost" in sight.signs:
                    await tab.see()
    if not sight.turns and (sight.stoppable or sight.url != before.url):
        raise selectors.missing("turn")
    return record


async def _confirmed(tab: Tab, record: Send, sight: Sight) -> Send:
    turn = tab.find(record, sight)
    if not turn or not turn.id:
        return record
    await asyncio.to_thread(tab.ledger.confirm, record.id, turn.id)
    return replace(record, turn_id=turn.id)


@contextmanager
def _writes(tab: Tab) -> Iterator[list[Request]]:
    """The requests by which the page may be passing a message on."""
    page = tab.page
    seen: list[Request] = []

    def note(request: Request) -> None:
        if request.method != "GET" and addresses.is_on(request.url, tab.site):
            seen.append(request)

    page.on("request", note)
    try:
        yield seen
    finally:
        page.remove_listener("request", note)
