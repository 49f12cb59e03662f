"""The reply to one message: whole on positive proof, or not at all."""

import asyncio
from itertools import takewhile

from hitch.browser import pictures, selectors, sending
from hitch.browser.composer import Composer
from hitch.browser.ledger import Send
from hitch.browser.messages import Answer, Condition, Turn
from hitch.browser.pacing import during
from hitch.browser.sight import MAX_TURNS, Shown, Sight
from hitch.browser.tab import Tab
from hitch.errors import Code, HitchError

STOP_SECONDS = 5


async def answer(tab: Tab, record: Send) -> Answer:
    """What has followed the message so far."""
    sight = await tab.see()
    if replies := _finished(tab, record, sight):
        # Judged again with the text, so that the proof and the text are of one moment.
        sight = await tab.see(written=[turn.id for turn in replies])
        whole = _finished(tab, record, sight)
        if [turn.id for turn in whole] == [turn.id for turn in replies]:
            return Answer(url=tab.url, condition=tab.condition, reply=_joined(whole, tab.site))
    return Answer(url=tab.url, condition=sight.obstacle or Condition.GENERATING)


async def stop(tab: Tab) -> bool:
    first = await tab.see()
    async for _ in during(STOP_SECONDS):
        sight = await tab.see()
        if not sight.stoppable and tab.condition != Condition.GENERATING:
            # Behind a wall, there is no telling.
            return tab.condition not in (Condition.LOGIN, Condition.CHALLENGE)
        if sight.stoppable:
            if sight.asked:
                # A reply that is cut short gains the finished marker too.
                tab.stopped = sight.asked[-1].id
                await asyncio.to_thread(tab.ledger.mark_stopped, tab.stopped)
            await Composer(tab.page, tab.css()).press("stop")
    if not sight.stoppable and sight.turns != first.turns:
        raise selectors.missing("stop")
    return False


def _finished(tab: Tab, record: Send, sight: Sight) -> list[Shown]:
    """ChatGPT's turns after the message, or none while more may come. Raises when none can."""
    ours = tab.find(record, sight)
    if ours is None:
        if sight.obstacle:
            return []
        raise _absent() if record.turn_id else sending.unconfirmed()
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
        raise selectors.missing("finished" if replies[-1].size else "stop")
    if tab.is_stalled:
        raise _failed("ChatGPT has not begun to reply, and shows no sign of working.")
    return []


def _joined(replies: list[Shown], site: str) -> Turn:
    return Turn(
        id=replies[-1].id,
        role="assistant",
        text="\n\n".join(turn.text for turn in replies if turn.text),
        images=pictures.own([url for turn in replies for url in turn.images], site),
    )


def _failed(message: str) -> HitchError:
    return HitchError(Code.REPLY_FAILED, message, "Look at the conversation, or ask again.")


def _absent() -> HitchError:
    return HitchError(
        Code.CHAT_LOST,
        f"The message is not among the last {MAX_TURNS} turns of the conversation that is open.",
        "Ask again, or go on in a fresh chat.",
    )
