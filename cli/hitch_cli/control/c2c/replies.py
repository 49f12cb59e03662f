"""Waiting for ChatGPT's reply, and handing it over once."""

from typing import Literal

from hitch.browser.messages import Answer, Condition, Turn
from hitch.errors import Code, HitchError
from hitch.values import Omissible, Value
from hitch_cli.control.c2c import incoming, notation, outgoing
from hitch_cli.control.c2c.desk import Desk
from hitch_cli.control.c2c.directives import last_exchange
from hitch_cli.control.c2c.notation import State
from hitch_cli.control.c2c.opening import showing
from hitch_cli.control.c2c.store import Chat, Sending
from hitch_cli.control.tool import Call

MAX_TEXT_CHARS = 100_000
LOOK_SECONDS = 0.5

OBSTACLES = {
    Condition.LOGIN: "ChatGPT asks for a login. The owner has to run `hitch login`.",
    Condition.CHALLENGE: "ChatGPT shows a challenge. The owner answers it in `hitch login`.",
    Condition.RATE_LIMITED: "ChatGPT's limit is reached. Later, ask again by sending ERROR.",
    Condition.CONFIRMATION: "ChatGPT asks to call a tool. The owner answers in `hitch login`.",
}
_AGAIN = "Call hitch_wait_reply again. Never resend."
_STALE = "The last reply was delivered, and nothing is newer. hitch_read_reply shows it again."


class Reading(Value):
    status: Literal["replied", "generating", "timeout", "error"]
    text: str = ""
    is_control_message: bool = False
    # As the reply has them.
    state: State | None = None
    task_id: str | None = None
    iteration: int | None = None
    # Why the task did not go on from this reply.
    mismatch: Omissible[str] = None
    limit_reached: Omissible[bool] = None
    condition: Omissible[Condition] = None
    note: Omissible[str] = None
    url: str | None = None


def wait(call: Call, task_id: str | None, seconds: float, expected: State | None) -> Reading:
    desk, limit = Desk.of(call), call.place.config.max_iterations
    chat = desk.meant(task_id, is_for_reply=True)
    # A send that is under way ends first.
    with desk.memory.sending[chat.task.task_id if chat.task else None]:
        chat = desk.store.chat(chat.key) or chat
    sending, answer = _sent(chat), Answer()
    with showing(call, desk, chat):
        for part in call.slices(seconds):
            answer = _next(call, chat, sending, part)
            chat = desk.bind(chat, answer.url)
            call.require_wanted()
            if answer.reply and (reading := _taken(desk, chat, sending, answer.reply)):
                return _advised(reading, expected, limit)
            if answer.reply:
                sending = _sent(desk.store.chat(chat.key) or chat)
            elif answer.condition.needs_person:
                break
    return _without_reply(chat, answer.condition, _STALE if sending.delivered else _AGAIN)


def read(call: Call, task_id: str | None) -> Reading:
    desk = Desk.of(call)
    chat = desk.meant(task_id, is_for_reply=True)
    with showing(call, desk, chat):
        look = call.driver.look(chat.key)
    chat, reply = desk.bind(chat, look.url), last_exchange(look.turns).reply
    if reply is None:
        is_writing = look.condition is Condition.READY and any(not t.finished for t in look.turns)
        condition = Condition.GENERATING if is_writing else look.condition
        return _without_reply(chat, condition, "There is no finished reply to the last message.")
    note = "Call hitch_wait_reply to move the task on." if chat.awaits_reply else None
    return _reading(chat, reply).model_copy(update={"note": note})


def _sent(chat: Chat) -> Sending:
    if chat.last is None:
        hint = "Send a message first. hitch_read_reply shows what is there."
        raise HitchError(Code.NOT_FOUND, "Nothing was sent in this chat.", hint)
    if not chat.last.is_sent:
        message = f"The last {chat.last.state} is not known to have gone."
        raise HitchError(Code.SEND_FAILED, message, "Send it again. It will not go twice.")
    return chat.last


def _next(call: Call, chat: Chat, sending: Sending, seconds: float) -> Answer:
    """After the first reply another may come, as when the owner answers BLOCKED in the chat."""
    if not sending.delivered:
        return call.driver.answer(chat.key, sending.id, seconds)
    look = call.driver.look(chat.key)
    reply = last_exchange(look.turns).reply
    # A page that is still loading may end in an older turn.
    is_later = any(turn.id in sending.delivered for turn in look.turns[:-1])
    if reply is None or reply.id in sending.delivered or not is_later:
        reply = None
        call.cancelled.wait(min(seconds, LOOK_SECONDS))
    return Answer(url=look.url, condition=look.condition, reply=reply)


def _taken(desk: Desk, chat: Chat, sending: Sending, reply: Turn) -> Reading | None:
    """None if another call was first. It is stored before the agent sees it."""
    with desk.store.transaction():
        now = desk.store.chat(chat.key) or chat
        last, task = now.last, now.task
        if last is None or last.id != sending.id or reply.id in last.delivered:
            return None
        found, mismatch = notation.in_reply(reply.text), None
        if task and last.state not in (State.EXECUTING, State.FOLLOW):
            mismatch = incoming.mismatch(task, found)
            task = incoming.once_received(task, found) if found and not mismatch else task
        last = last.model_copy(update={"delivered": (*last.delivered, reply.id)})
        desk.store.save(now.but(last=last, task=task))
    reading = _reading(now, reply)
    if task and mismatch:
        note = (
            "Do not act on it. To ask again, send STATE: ERROR with "
            f"ITERATION: {task.iteration} and a REASON."
        )
        return reading.model_copy(update={"mismatch": mismatch, "note": note})
    return reading


def _advised(reading: Reading, expected: State | None, limit: int) -> Reading:
    if reading.mismatch:
        return reading
    refusal = outgoing.beyond_limit(reading.iteration or 0, limit)
    if refusal and reading.state is State.PLAN:
        note = f"{refusal.message} Do not carry out this plan. {refusal.hint}"
        return reading.model_copy(update={"limit_reached": True, "note": note})
    if expected and reading.state is not expected:
        # ChatGPT has finished, so waiting on would bring nothing.
        note = f"ChatGPT answered {reading.state or 'in its own words'}, not {expected}."
        return reading.model_copy(update={"note": note})
    return reading


def _reading(chat: Chat, reply: Turn) -> Reading:
    found = notation.in_reply(reply.text)
    is_cut = len(reply.text) > MAX_TEXT_CHARS
    return Reading(
        status="replied",
        text=reply.text[:MAX_TEXT_CHARS] + "\n[The rest was cut.]" * is_cut,
        is_control_message=found is not None,
        state=found.state if found else None,
        task_id=found.task_id if found else None,
        iteration=found.iteration if found else None,
        url=chat.url,
    )


def _without_reply(chat: Chat, condition: Condition, note: str) -> Reading:
    if condition.needs_person:
        return Reading(status="error", condition=condition, note=OBSTACLES[condition], url=chat.url)
    if condition is Condition.GENERATING:
        return Reading(status="generating", note=_AGAIN, url=chat.url)
    return Reading(status="timeout", note=note, url=chat.url)
