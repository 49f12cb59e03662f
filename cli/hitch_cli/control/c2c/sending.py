"""One message to ChatGPT: checked, stored, sent once, and then entered in the checkpoint."""

import hashlib

from hitch.browser.messages import Message
from hitch.errors import Code, HitchError
from hitch.values import Omissible, Value
from hitch_cli.control.c2c import outgoing, records, wording
from hitch_cli.control.c2c.checkpoint import Checkpoint
from hitch_cli.control.c2c.desk import Desk
from hitch_cli.control.c2c.notation import State
from hitch_cli.control.c2c.opening import showing
from hitch_cli.control.c2c.outgoing import Outgoing
from hitch_cli.control.c2c.store import Chat, Sending
from hitch_cli.control.tool import Call

_OPENERS = (State.INIT, State.HANDOFF)
_REPEATED = "This was sent before, and was not sent again. Call hitch_wait_reply."


class Receipt(Value):
    ok: bool = True
    sent: bool = True
    url: str | None
    task_id: str | None
    repeated: bool = False
    # The text of a HANDOFF that hitch wrote.
    message: Omissible[str] = None
    note: Omissible[str] = None


def send_state(call: Call, text: str) -> Receipt:
    message, desk = Outgoing.read(text), Desk.of(call)
    with desk.memory.sending[message.task_id]:
        return _send(call, desk, message)


def send_handoff(call: Call, task_id: str | None) -> Receipt:
    desk = Desk.of(call)
    if task_id:
        chat = desk.of_task(task_id)
    else:
        # The current chat may be the new one, opened for this.
        chats = desk.store.latest(desk.workspace, call.agent)
        own = [each for each in chats if each.task and each.holder == call.session.id]
        chat = own[0] if own else desk.current()
    task = _resumable(chat)
    with desk.memory.sending[task.task_id]:
        message = Outgoing.read(wording.handoff(task))
        return _send(call, desk, message).model_copy(update={"message": message.text})


def _send(call: Call, desk: Desk, message: Outgoing) -> Receipt:
    call.require_wanted()
    limit, project = call.place.config.max_iterations, records.project_of(call, message)
    with desk.store.transaction():
        chat = _chat_for(desk, message)
        sending = _sending(chat, message)
        if not sending.is_sent:
            chat = _admitted(chat, message, limit).but(last=sending)
        desk.store.save(chat)
    if sending.is_sent:
        return Receipt(url=chat.url, task_id=message.task_id, repeated=True, note=_REPEATED)
    # First, since ChatGPT looks for the record as soon as it has the message.
    note = records.on_behalf(call, chat, message, project)
    # In the same turn: one of its own would cost a reply, and could arrive without the other.
    text = "\n\n".join(filter(None, (message.text, _briefing(call, chat, message, project))))
    with showing(call, desk, chat):
        call.require_wanted()
        url, is_earlier = _deliver(call, chat, Message(id=sending.id, text=text))
    chat = desk.update(
        chat,
        lambda now: now.but(
            url=url or now.url,
            last=sending.model_copy(update={"is_sent": True}),
            has_booted=now.has_booted or message.state in _OPENERS,
            is_followed=now.is_followed or message.state is State.FOLLOW,
            task=now.task and outgoing.once_sent(now.task, message),
        ),
    )
    note = _REPEATED if is_earlier else note
    return Receipt(url=chat.url, task_id=message.task_id, repeated=is_earlier, note=note)


def _deliver(call: Call, chat: Chat, message: Message) -> tuple[str | None, bool]:
    """The chat's address, and whether an earlier wording had gone under the same id."""
    try:
        return call.driver.send(chat.key, message).url, False
    except HitchError as error:
        if error.code is not Code.INVALID_ARGUMENTS:
            raise
    # This fails unless the page shows that one.
    return call.driver.answer(chat.key, message.id, 0).url, True


def _briefing(call: Call, chat: Chat, message: Outgoing, project: str) -> str | None:
    workspace = call.workspace
    if message.state in _OPENERS and not chat.has_booted:
        return wording.boot_prompt(call.agent, workspace.name, workspace.id, project)
    if message.state is State.FOLLOW and not chat.is_followed:
        return wording.follow_rules(call.place.config.dispatch_marker, workspace.id)
    return None


def _chat_for(desk: Desk, message: Outgoing) -> Chat:
    known = desk.of_task(message.task_id) if message.task_id else None
    if message.state is State.HANDOFF:
        _resumable(known)
        if known and not _suits_handoff(known):
            return desk.moved(known, desk.opened() or desk.blank())
    if known:
        return desk.held(known)
    chat = desk.opened() if message.task_id else desk.current()
    if message.state is State.FOLLOW and not (chat and chat.url):
        hint = "First call hitch_open_chat with its url."
        raise HitchError(Code.INVALID_MESSAGE, "FOLLOW is for a chat of the user's own.", hint)
    chat = desk.held(chat or desk.blank())
    return chat.but(task=Checkpoint(task_id=message.task_id)) if message.task_id else chat


def _suits_handoff(chat: Chat) -> bool:
    """A chat that was opened for it, or one in which this is a repeat."""
    is_repeat = chat.last is not None and chat.last.state is State.HANDOFF and chat.awaits_reply
    return not chat.is_lost and (is_repeat or (chat.last is None and not chat.has_booted))


def _sending(chat: Chat, message: Outgoing) -> Sending:
    """The last one, if this repeats it. One that may have gone is repeated in any wording."""
    last, sha256 = chat.last, hashlib.sha256(message.text.encode()).hexdigest()
    if last and (last.state, last.iteration) == (message.state, message.iteration):
        if not last.is_sent:
            return last.model_copy(update={"sha256": sha256})
        # The same complaint may be due again, once it has been answered.
        is_settled = message.state is State.ERROR and not chat.awaits_reply
        if (last.sha256 == sha256 and not is_settled) or message.state in (
            State.HANDOFF,
            State.FOLLOW,
        ):
            return last
    return Sending(state=message.state, iteration=message.iteration, sha256=sha256)


def _admitted(chat: Chat, message: Outgoing, limit: int) -> Chat:
    if chat.task is None or message.state is State.FOLLOW:
        return chat
    outgoing.require_turn(chat.task, message, chat.is_followed)
    if refusal := outgoing.beyond_limit(message.iteration, limit):
        raise refusal
    if chat.is_blank and message.state not in _OPENERS:
        hint = "Call hitch_send_handoff first."
        raise HitchError(Code.INVALID_MESSAGE, "The task's new chat knows nothing of it.", hint)
    return chat.but(task=outgoing.before_sending(chat.task, message))


def _resumable(chat: Chat | None) -> Checkpoint:
    if chat and chat.task and (chat.task.protocol_state or chat.task.original_goal):
        return chat.task
    hint = "Give a task_id from hitch_chat_info, or begin with INIT."
    raise HitchError(Code.NO_CHECKPOINT, "There is no checkpoint to resume from.", hint)
