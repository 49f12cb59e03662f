"""Waits for ChatGPT's reply, or for a directive in the user's own chat, and delivers it once."""

from typing import Literal

from hitch.browser.messages import ChatAnswer, ChatTurn, ChatView, PageCondition
from hitch.common.errors import Code, HitchError
from hitch.common.values import Omissible, Value
from hitch_cli.agents import c2c
from hitch_cli.agents.c2c import MessageState
from hitch_cli.agents.consult.calls import AgentCall
from hitch_cli.agents.consult.tasks import protocol
from hitch_cli.agents.consult.tasks.chats import ChatService, open_page
from hitch_cli.agents.consult.tasks.store import StoredMessage, TaskChat
from hitch_cli.agents.mentions import authorizes, is_from_user, last_exchange, parse_directive

MAX_TEXT_CHARS = 100_000
POLL_SECONDS = 0.5

_NEEDS_OWNER = {
    PageCondition.LOGIN: "ChatGPT asks for a login. The owner has to run `hitch login`.",
    PageCondition.CHALLENGE: "ChatGPT shows a challenge. The owner answers it in `hitch login`.",
    PageCondition.RATE_LIMITED: "ChatGPT's limit is reached. Later, ask again by sending ERROR.",
    PageCondition.CONFIRMATION: "ChatGPT asks to call a tool. The owner answers in `hitch login`.",
}
_AGAIN = "Call hitch_wait_reply again. Never resend."
_STALE = "The last reply was delivered, and nothing is newer. hitch_read_reply shows it again."


class ReplyResult(Value):
    status: Literal["replied", "generating", "timeout", "error"]
    text: str = ""
    is_control_message: bool = False
    # The reply's own headers.
    state: MessageState | None = None
    task_id: str | None = None
    iteration: int | None = None
    # Why the task did not go on from this reply.
    mismatch: Omissible[str] = None
    limit_reached: Omissible[bool] = None
    condition: Omissible[PageCondition] = None
    note: Omissible[str] = None
    url: str | None = None


class MentionResult(Value):
    authorized: bool
    marker: str
    # None unless the user typed the last user turn.
    user_text: str | None
    condition: Omissible[PageCondition] = None
    note: Omissible[str] = None


class DirectiveResult(MentionResult):
    status: Literal["directive", "timeout", "error"]
    reply_text: str | None = None
    directive: str | None = None


def wait_for_reply(
    call: AgentCall, task_id: str | None, seconds: float, expected: MessageState | None
) -> ReplyResult:
    """Waits for a finished reply that the agent has not had yet, and moves the task on."""
    service, limit = ChatService.of(call), call.workdir.config.max_iterations
    chat = service.select(task_id, is_for_reply=True)
    # Waits for a send that is in progress.
    with service.state.send_locks[chat.task.task_id if chat.task else None]:
        chat = service.store.reload(chat)
    sent, answer = _last_sent(chat), ChatAnswer()
    with open_page(call, service, chat):
        for part in call.slices(seconds):
            answer = _poll_reply(call, chat, sent, part)
            chat = service.bind(chat, answer.url)
            call.raise_if_cancelled()
            if answer.reply and (result := _claim_reply(service, chat, sent, answer.reply)):
                return _add_advice(result, expected, limit)
            if answer.reply:
                sent = _last_sent(service.store.reload(chat))
            elif answer.condition.needs_person:
                break
    return _no_reply_result(chat, answer.condition, _STALE if sent.delivered else _AGAIN)


def read_reply(call: AgentCall, task_id: str | None) -> ReplyResult:
    """Returns the last finished reply, without changing the task."""
    service = ChatService.of(call)
    chat = service.select(task_id, is_for_reply=True)
    with open_page(call, service, chat):
        view = call.driver.look(chat.key)
    chat, reply = service.bind(chat, view.url), last_exchange(view.turns).reply
    if reply is None:
        is_unfinished = any(not turn.finished for turn in view.turns)
        is_writing = view.condition is PageCondition.READY and is_unfinished
        condition = PageCondition.GENERATING if is_writing else view.condition
        return _no_reply_result(chat, condition, "There is no finished reply to the last message.")
    note = "Call hitch_wait_reply to move the task on." if chat.awaits_reply else None
    return _reply_result(chat, reply).model_copy(update={"note": note})


def check_mention(call: AgentCall) -> MentionResult:
    """Returns whether the user's last turn in the current chat mentions the marker."""
    service = ChatService.of(call)
    chat = service.select(None)
    with open_page(call, service, chat):
        return _read_mention(call.driver.look(chat.key), call.workdir.config.dispatch_marker)


def wait_for_directive(call: AgentCall, seconds: float) -> DirectiveResult:
    """Waits until the user mentions the marker and ChatGPT answers with a DIRECTIVE."""
    service, marker = ChatService.of(call), call.workdir.config.dispatch_marker
    chat, view, was_taken = service.select(None), ChatView(), False
    with open_page(call, service, chat):
        for part in call.slices(seconds):
            view = call.driver.look(chat.key)
            chat, exchange = service.bind(chat, view.url), last_exchange(view.turns)
            if view.condition.needs_person:
                return DirectiveResult(status="error", **dict(_read_mention(view, marker)))
            asked, reply = exchange.asked, exchange.reply
            work = parse_directive(reply.text) if reply else None
            if asked and reply and work and authorizes(asked, marker):
                call.raise_if_cancelled()
                if _claim_directive(service, chat, asked.id, work):
                    return DirectiveResult(
                        status="directive",
                        reply_text=reply.text[:MAX_TEXT_CHARS],
                        directive=work[:MAX_TEXT_CHARS],
                        **dict(_read_mention(view, marker)),
                    )
                was_taken = True
            call.cancelled.wait(min(part, POLL_SECONDS))
    note = f"Work needs the user's own {marker}, and then a DIRECTIVE from ChatGPT."
    if was_taken:
        note = f"The last directive was handed out. Another needs a new {marker} from the user."
    return DirectiveResult(status="timeout", **dict(_read_mention(view, marker)) | {"note": note})


def _last_sent(chat: TaskChat) -> StoredMessage:
    if chat.last is None:
        hint = "Send a message first. hitch_read_reply shows what is there."
        raise HitchError(Code.NOT_FOUND, "Nothing was sent in this chat.", hint)
    if not chat.last.is_sent:
        message = f"The last {chat.last.state} is not known to have gone."
        raise HitchError(Code.SEND_FAILED, message, "Send it again. It will not go twice.")
    return chat.last


def _poll_reply(call: AgentCall, chat: TaskChat, sent: StoredMessage, seconds: float) -> ChatAnswer:
    """Polls for a new reply. A second can come, as when the owner answers BLOCKED in the chat."""
    if not sent.delivered:
        return call.driver.answer(chat.key, sent.id, seconds)
    view = call.driver.look(chat.key)
    reply = last_exchange(view.turns).reply
    # A page that is still loading may end in an older turn.
    is_later = any(turn.id in sent.delivered for turn in view.turns[:-1])
    if reply is None or reply.id in sent.delivered or not is_later:
        reply = None
        call.cancelled.wait(min(seconds, POLL_SECONDS))
    return ChatAnswer(url=view.url, condition=view.condition, reply=reply)


def _claim_reply(
    service: ChatService, chat: TaskChat, sent: StoredMessage, reply: ChatTurn
) -> ReplyResult | None:
    """Stores the reply as delivered, and returns it. Returns None if another call was first."""
    with service.store.transaction():
        now = service.store.reload(chat)
        last, task = now.last, now.task
        if last is None or last.id != sent.id or reply.id in last.delivered:
            return None
        found, mismatch = c2c.find_message(reply.text), None
        if task and last.state not in (MessageState.EXECUTING, MessageState.FOLLOW):
            mismatch = protocol.explain_mismatch(task, found)
            task = protocol.apply_reply(task, found) if found and not mismatch else task
        last = last.model_copy(update={"delivered": (*last.delivered, reply.id)})
        service.store.save(now.replace(last=last, task=task))
    result = _reply_result(now, reply)
    if task and mismatch:
        note = (
            "Do not act on it. To ask again, send STATE: ERROR with "
            f"ITERATION: {task.iteration} and a REASON."
        )
        return result.model_copy(update={"mismatch": mismatch, "note": note})
    return result


def _add_advice(result: ReplyResult, expected: MessageState | None, limit: int) -> ReplyResult:
    if result.mismatch:
        return result
    refusal = protocol.iteration_limit_error(result.iteration or 0, limit)
    if refusal and result.state is MessageState.PLAN:
        note = f"{refusal.message} Do not carry out this plan. {refusal.hint}"
        return result.model_copy(update={"limit_reached": True, "note": note})
    if expected and result.state is not expected:
        # ChatGPT has finished, so waiting on would bring nothing.
        note = f"ChatGPT answered {result.state or 'in its own words'}, not {expected}."
        return result.model_copy(update={"note": note})
    return result


def _reply_result(chat: TaskChat, reply: ChatTurn) -> ReplyResult:
    found = c2c.find_message(reply.text)
    is_cut = len(reply.text) > MAX_TEXT_CHARS
    return ReplyResult(
        status="replied",
        text=reply.text[:MAX_TEXT_CHARS] + "\n[The rest was cut.]" * is_cut,
        is_control_message=found is not None,
        state=found.state if found else None,
        task_id=found.task_id if found else None,
        iteration=found.iteration if found else None,
        url=chat.url,
    )


def _no_reply_result(chat: TaskChat, condition: PageCondition, note: str) -> ReplyResult:
    if condition.needs_person:
        return ReplyResult(
            status="error", condition=condition, note=_NEEDS_OWNER[condition], url=chat.url
        )
    if condition is PageCondition.GENERATING:
        return ReplyResult(status="generating", note=_AGAIN, url=chat.url)
    return ReplyResult(status="timeout", note=note, url=chat.url)


def _claim_directive(service: ChatService, chat: TaskChat, asking_turn: str, work: str) -> bool:
    """Claims a directive by the user's turn, so that a regenerated reply does not run it again."""
    with service.store.transaction():
        if not service.store.take_directive(f"{chat.url} {asking_turn}"):
            return False
        now = service.store.reload(chat)
        task = now.task and protocol.assign_work(now.task, work)
        service.store.save(now.replace(is_followed=True, task=task))
    return True


def _read_mention(view: ChatView, marker: str) -> MentionResult:
    asked = last_exchange(view.turns).asked
    return MentionResult(
        authorized=asked is not None and authorizes(asked, marker),
        marker=marker,
        user_text=asked.text[:MAX_TEXT_CHARS] if asked and is_from_user(asked) else None,
        condition=view.condition if view.condition.needs_person else None,
        note=_NEEDS_OWNER.get(view.condition),
    )
