"""Binding a chat, and having the browser show it."""

from collections.abc import Iterator
from contextlib import contextmanager

from hitch.errors import Code, HitchError
from hitch_cli.control.c2c.checkpoint import Checkpoint
from hitch_cli.control.c2c.desk import Desk
from hitch_cli.control.c2c.store import Chat
from hitch_cli.control.tool import Call

# The browser knows nothing of tasks, so its own hints name no way on for one.
_HINTS = {
    Code.CHAT_LOST: "Call hitch_send_handoff: it resumes the task in a new chat.",
    Code.SEND_FAILED: "Send it again: it will not go twice. If that fails too, call "
    "hitch_open_chat with task_id and fresh, and then hitch_send_handoff.",
    Code.REPLY_FAILED: "To ask again, send ERROR with the task's ITERATION and a new REASON.",
}


def open_chat(call: Call, url: str | None, task_id: str | None, fresh: bool) -> Chat:
    desk = Desk.of(call)
    with desk.store.transaction():
        known = desk.of_task(task_id) if task_id else desk.current()
        if known and (task_id or not (url or fresh)):
            known = desk.store.save(desk.held(known))
    if known and not (url or fresh):
        with showing(call, desk, known):
            chat = known
    else:
        # Opened first: an address that is refused leaves the task where it was.
        chat = desk.blank()
        chat = _bound(desk, chat.but(url=call.driver.open(chat.key, url, not url).url), task_id)
    desk.memory.opened = chat.key
    return desk.bind(chat, call.driver.bound(chat.key))


@contextmanager
def showing(call: Call, desk: Desk, chat: Chat) -> Iterator[None]:
    """Around every use of a chat's page."""
    try:
        call.driver.open(chat.key, chat.url)
        yield
    except HitchError as error:
        if error.code is Code.CHAT_LOST:
            desk.update(chat, lambda now: now.but(is_lost=True))
        if chat.task and error.code in _HINTS:
            raise HitchError(error.code, error.message, _HINTS[error.code]) from error
        raise


def _bound(desk: Desk, new: Chat, task_id: str | None) -> Chat:
    with desk.store.transaction():
        same = desk.store.at(new.url) if new.url else []
        new = new.but(
            has_booted=any(each.has_booted for each in same),
            is_followed=any(each.is_followed for each in same),
        )
        if not task_id:
            # Its own task's chat, named by address, is still that task's.
            own = (each for each in same if each.holder == new.holder)
            return desk.store.save(next(own, new))
        known = desk.of_task(task_id)
        if known is None:
            return desk.store.save(new.but(task=Checkpoint(task_id=task_id)))
        if new.url and known.url == new.url:
            return desk.store.save(desk.held(known).but(is_lost=False))
        return desk.moved(known, new)
