"""Reads the reply to a message, with its images, and only once it is proven to be complete."""

import asyncio
import base64
import re
from collections.abc import Iterable
from itertools import takewhile

from hitch.browser import addresses, dom, selectors, sending
from hitch.browser.dom import MAX_TURNS, PageSnapshot, ShownTurn, poll
from hitch.browser.messages import ChatAnswer, ChatFile, ChatTurn, PageCondition
from hitch.browser.sending import Composer
from hitch.browser.store import SendRecord
from hitch.browser.tab import ChatTab
from hitch.common.errors import Code, HitchError
from hitch.common.filetypes import image_type

MAX_IMAGE_BYTES = 25 << 20
FETCH_SECONDS = 25

_IMAGE_HOST = re.compile(r"https://[a-z0-9.-]+\.oaiusercontent\.com/")

STOP_SECONDS = 5


async def read_answer(tab: ChatTab, record: SendRecord) -> ChatAnswer:
    """Returns what has followed the message so far."""
    await tab.visit()
    snapshot = await tab.wait_until_drawn()
    if replies := _finished_replies(tab, record, snapshot):
        # Checked again with the text, so that the proof and the text come from the same moment.
        snapshot = await tab.wait_until_drawn(with_text=[turn.id for turn in replies])
        whole = _finished_replies(tab, record, snapshot)
        if [turn.id for turn in whole] == [turn.id for turn in replies]:
            return ChatAnswer(
                url=tab.url, condition=tab.condition, reply=_join_replies(whole, tab.site)
            )
    return ChatAnswer(url=tab.url, condition=snapshot.obstacle or PageCondition.GENERATING)


async def stop_reply(tab: ChatTab) -> bool:
    """Presses Stop, and returns whether ChatGPT is known to have stopped."""
    await tab.visit()
    first = await tab.wait_until_drawn()
    async for _ in poll(STOP_SECONDS):
        snapshot = await tab.wait_until_drawn()
        if not snapshot.stoppable and tab.condition != PageCondition.GENERATING:
            # Behind a login or a challenge, there is no telling.
            return tab.condition not in (PageCondition.LOGIN, PageCondition.CHALLENGE)
        if snapshot.stoppable:
            if snapshot.user_turns:
                # A reply that is cut short gains the finished marker too.
                tab.stopped_turn = snapshot.user_turns[-1].id
                await asyncio.to_thread(tab.store.mark_stopped, tab.stopped_turn)
            await Composer(tab.page, tab.css()).press("stop")
    if not snapshot.stoppable and snapshot.turns != first.turns:
        raise selectors.missing_selector_error("stop")
    return False


def own_images(urls: Iterable[str], site: str) -> tuple[str, ...]:
    """Returns the URLs that ChatGPT itself serves. A model can write any URL into an image."""
    return tuple(
        url
        for url in urls
        if addresses.is_on(url.removeprefix("blob:"), site) or _IMAGE_HOST.match(url)
    )


async def fetch_image(tab: ChatTab, url: str) -> ChatFile:
    await tab.visit()
    snapshot = await tab.wait_until_drawn()
    if not any(url in own_images(turn.images, tab.site) for turn in snapshot.turns):
        raise _image_absent_error("No reply in the conversation has that image.")
    untrusted = await dom.run_script(
        tab.page, "picture", url=url, maxBytes=MAX_IMAGE_BYTES, milliseconds=FETCH_SECONDS * 1000
    )
    if untrusted["size"] > MAX_IMAGE_BYTES:
        message = f"The image is larger than {MAX_IMAGE_BYTES >> 20} MiB."
        raise HitchError(Code.TOO_LARGE, message, "Take a screenshot instead.")
    data = base64.b64decode(untrusted["data"])
    if not (kind := image_type(data)):
        raise _image_absent_error("The image's address gives no PNG, JPEG, GIF or WebP.")
    return ChatFile(name=f"image.{kind.removeprefix('image/')}", mime_type=kind, data=data)


def _finished_replies(tab: ChatTab, record: SendRecord, snapshot: PageSnapshot) -> list[ShownTurn]:
    """Returns the turns that reply to the message; none while more may come. Raises if none can."""
    ours = tab.find(record, snapshot)
    if ours is None:
        if snapshot.obstacle:
            return []
        raise _message_absent_error() if record.turn_id else sending.unconfirmed_error()
    if record.stopped:
        raise _reply_error("The reply was stopped before it was whole.")
    later = snapshot.turns[snapshot.turns.index(ours) + 1 :]
    replies = list(takewhile(lambda turn: turn.role == "assistant", later))
    if replies and snapshot.is_finished(replies[-1]):
        if not any(turn.size for turn in replies):
            raise _reply_error("ChatGPT's reply is empty.")
        return replies
    if len(later) > len(replies):
        raise _reply_error("Another message followed before this one had its reply.")
    if snapshot.obstacle:
        return []
    if "failure" in snapshot.signs:
        raise _reply_error("ChatGPT shows an error in place of a whole reply.")
    if tab.is_stalled and replies:
        raise selectors.missing_selector_error("finished" if replies[-1].size else "stop")
    if tab.is_stalled:
        raise _reply_error("ChatGPT has not begun to reply, and shows no sign of working.")
    return []


def _join_replies(replies: list[ShownTurn], site: str) -> ChatTurn:
    return ChatTurn(
        id=replies[-1].id,
        role="assistant",
        text="\n\n".join(turn.text for turn in replies if turn.text),
        images=own_images([url for turn in replies for url in turn.images], site),
    )


def _image_absent_error(message: str) -> HitchError:
    return HitchError(Code.NOT_FOUND, message, "Take a screenshot instead.")


def _reply_error(message: str) -> HitchError:
    return HitchError(Code.REPLY_FAILED, message, "Look at the conversation, or ask again.")


def _message_absent_error() -> HitchError:
    return HitchError(
        Code.CHAT_LOST,
        f"The message is not among the last {MAX_TURNS} turns of the conversation that is open.",
        "Ask again, or go on in a fresh chat.",
    )
