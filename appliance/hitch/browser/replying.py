"""MERGED: write one docstring for this file.

The images in ChatGPT's replies.

The reply to one message: whole on positive proof, or not at all.
"""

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
from hitch.browser.tabs import ChatTab
from hitch.common.errors import Code, HitchError
from hitch.common.filetypes import image_type

MAX_IMAGE_BYTES = 25 << 20
FETCH_SECONDS = 25

_STORE = re.compile(r"https://[a-z0-9.-]+\.oaiusercontent\.com/")


def own_images(urls: Iterable[str], site: str) -> tuple[str, ...]:
    """Those that ChatGPT itself serves. A model can write any address into an image."""
    return tuple(
        url for url in urls if addresses.is_on(url.removeprefix("blob:"), site) or _STORE.match(url)
    )


async def fetch_image(tab: ChatTab, url: str) -> ChatFile:
    sight = await tab.see()
    if not any(url in own_images(turn.images, tab.site) for turn in sight.turns):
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


def _image_absent_error(message: str) -> HitchError:
    return HitchError(Code.NOT_FOUND, message, "Take a screenshot instead.")


STOP_SECONDS = 5


async def read_answer(tab: ChatTab, record: SendRecord) -> ChatAnswer:
    """What has followed the message so far."""
    sight = await tab.see()
    if replies := _finished(tab, record, sight):
        # Judged again with the text, so that the proof and the text are of one moment.
        sight = await tab.see(written=[turn.id for turn in replies])
        whole = _finished(tab, record, sight)
        if [turn.id for turn in whole] == [turn.id for turn in replies]:
            return ChatAnswer(url=tab.url, condition=tab.condition, reply=_joined(whole, tab.site))
    return ChatAnswer(url=tab.url, condition=sight.obstacle or PageCondition.GENERATING)


async def stop_reply(tab: ChatTab) -> bool:
    first = await tab.see()
    async for _ in poll(STOP_SECONDS):
        sight = await tab.see()
        if not sight.stoppable and tab.condition != PageCondition.GENERATING:
            # Behind a wall, there is no telling.
            return tab.condition not in (PageCondition.LOGIN, PageCondition.CHALLENGE)
        if sight.stoppable:
            if sight.asked:
                # A reply that is cut short gains the finished marker too.
                tab.stopped = sight.asked[-1].id
                await asyncio.to_thread(tab.ledger.mark_stopped, tab.stopped)
            await Composer(tab.page, tab.css()).press("stop")
    if not sight.stoppable and sight.turns != first.turns:
        raise selectors.missing_selector_error("stop")
    return False


def _finished(tab: ChatTab, record: SendRecord, sight: PageSnapshot) -> list[ShownTurn]:
    """ChatGPT's turns after the message, or none while more may come. Raises when none can."""
    ours = tab.find(record, sight)
    if ours is None:
        if sight.obstacle:
            return []
        raise _message_absent_error() if record.turn_id else sending.unconfirmed_error()
    if record.stopped:
        raise _failed("The reply was stopped before it was whole.")
    later = sight.turns[sight.turns.index(ours) + 1 :]
    replies = list(takewhile(lambda turn: turn.role == "assistant", later))
    if replies and sight.is_finished(replies[-1]):
        if not any(turn.size for turn in replies):
            raise _failed("ChatGPT's reply is empty.")
        return replies
    if len(later) > len(replies):
        raise _failed("Another message followed before this one had its reply.")
    if sight.obstacle:
        return []
    if "failure" in sight.signs:
        raise _failed("ChatGPT shows an error in place of a whole reply.")
    if tab.is_stalled and replies:
        raise selectors.missing_selector_error("finished" if replies[-1].size else "stop")
    if tab.is_stalled:
        raise _failed("ChatGPT has not begun to reply, and shows no sign of working.")
    return []


def _joined(replies: list[ShownTurn], site: str) -> ChatTurn:
    return ChatTurn(
        id=replies[-1].id,
        role="assistant",
        text="\n\n".join(turn.text for turn in replies if turn.text),
        images=own_images([url for turn in replies for url in turn.images], site),
    )


def _failed(message: str) -> HitchError:
    return HitchError(Code.REPLY_FAILED, message, "Look at the conversation, or ask again.")


def _message_absent_error() -> HitchError:
    return HitchError(
        Code.CHAT_LOST,
        f"The message is not among the last {MAX_TURNS} turns of the conversation that is open.",
        "Ask again, or go on in a fresh chat.",
    )
