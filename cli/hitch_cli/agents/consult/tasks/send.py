"""Sends one [C2C] message: checks it, stores it, sends it once, and updates the checkpoint."""

import hashlib

from hitch.browser.messages import ChatMessage
from hitch.common.errors import Code, HitchError
from hitch.common.values import Omissible, Value
from hitch.sandbox.jobs.agent_report import NOTES_CHARS, TESTS_CHARS, AgentReport
from hitch.workspace.root import FileKind
from hitch_cli.agents import mentions
from hitch_cli.agents.agent_reports import count_files, submit_report
from hitch_cli.agents.c2c import MessageState, truncate_utf8
from hitch_cli.agents.consult.calls import AgentCall
from hitch_cli.agents.consult.tasks import protocol
from hitch_cli.agents.consult.tasks.chats import ChatService, open_page
from hitch_cli.agents.consult.tasks.protocol import OutgoingMessage
from hitch_cli.agents.consult.tasks.store import StoredMessage, TaskChat, TaskCheckpoint

_REPEATED = "This was sent before, and was not sent again. Call hitch_wait_reply."


class SendReceipt(Value):
    ok: bool = True
    sent: bool = True
    url: str | None
    task_id: str | None
    repeated: bool = False
    # The text of a HANDOFF that hitch wrote.
    message: Omissible[str] = None
    note: Omissible[str] = None


def send_state(call: AgentCall, text: str) -> SendReceipt:
    message, service = OutgoingMessage.read(text), ChatService.of(call)
    with service.state.send_locks[message.task_id]:
        return _send(call, service, message)


def send_handoff(call: AgentCall, task_id: str | None) -> SendReceipt:
    """Resumes a task in a new chat, from its checkpoint."""
    service = ChatService.of(call)
    if task_id:
        chat = service.of_task(task_id)
    else:
        # The current chat may be the new one, opened for this.
        chats = service.store.latest(service.workspace, call.agent)
        own = [each for each in chats if each.task and each.holder == call.session.id]
        chat = own[0] if own else service.current()
    task = _require_checkpoint(chat)
    with service.state.send_locks[task.task_id]:
        message = OutgoingMessage.read(protocol.handoff_message(task))
        return _send(call, service, message).model_copy(update={"message": message.text})


def _send(call: AgentCall, service: ChatService, message: OutgoingMessage) -> SendReceipt:
    call.raise_if_cancelled()
    limit, project = call.workdir.config.max_iterations, _project_dir(call, message)
    with service.store.transaction():
        chat = _choose_chat(service, message)
        stored = _stored_message(chat, message)
        if not stored.is_sent:
            chat = _check_and_apply(chat, message, limit).replace(last=stored)
        service.store.save(chat)
    if stored.is_sent:
        return SendReceipt(url=chat.url, task_id=message.task_id, repeated=True, note=_REPEATED)
    # First, since ChatGPT looks for the record as soon as it has the message.
    note = _record_execution(call, chat, message, project)
    # The briefing goes in the same turn: a separate one would cost a reply, and could arrive alone.
    text = "\n\n".join(filter(None, (message.text, _briefing(call, chat, message, project))))
    with open_page(call, service, chat):
        call.raise_if_cancelled()
        url, is_earlier = _deliver(call, chat, ChatMessage(id=stored.id, text=text))
    chat = service.update(
        chat,
        lambda now: now.replace(
            url=url or now.url,
            last=stored.model_copy(update={"is_sent": True}),
            has_booted=now.has_booted or message.state in protocol.OPENING_STATES,
            is_followed=now.is_followed or message.state is MessageState.FOLLOW,
            task=now.task and protocol.apply_after_send(now.task, message),
        ),
    )
    note = _REPEATED if is_earlier else note
    return SendReceipt(url=chat.url, task_id=message.task_id, repeated=is_earlier, note=note)


def _choose_chat(service: ChatService, message: OutgoingMessage) -> TaskChat:
    known = service.of_task(message.task_id) if message.task_id else None
    if message.state is MessageState.HANDOFF:
        _require_checkpoint(known)
        if known and not _suits_handoff(known):
            return service.move_task(known, service.opened() or service.new_chat())
    if known:
        return service.claim(known)
    chat = service.opened() if message.task_id else service.current()
    if message.state is MessageState.FOLLOW and not (chat and chat.url):
        hint = "First call hitch_open_chat with its url."
        raise HitchError(Code.INVALID_MESSAGE, "FOLLOW is for a chat of the user's own.", hint)
    chat = service.claim(chat or service.new_chat())
    return chat.replace(task=TaskCheckpoint(task_id=message.task_id)) if message.task_id else chat


def _suits_handoff(chat: TaskChat) -> bool:
    """Returns whether the chat is a new one, or already has this HANDOFF unanswered."""
    last = chat.last
    is_repeat = last is not None and last.state is MessageState.HANDOFF and chat.awaits_reply
    return not chat.is_lost and (is_repeat or (last is None and not chat.has_booted))


def _require_checkpoint(chat: TaskChat | None) -> TaskCheckpoint:
    if chat and chat.task and (chat.task.protocol_state or chat.task.original_goal):
        return chat.task
    hint = "Give a task_id from hitch_chat_info, or begin with INIT."
    raise HitchError(Code.NO_CHECKPOINT, "There is no checkpoint to resume from.", hint)


def _stored_message(chat: TaskChat, message: OutgoingMessage) -> StoredMessage:
    """Returns the last message if this one repeats it, and else a new record.

    After a send that may have failed, any wording counts as a repeat.
    """
    last, sha256 = chat.last, hashlib.sha256(message.text.encode()).hexdigest()
    if last and (last.state, last.iteration) == (message.state, message.iteration):
        if not last.is_sent:
            return last.model_copy(update={"sha256": sha256})
        # The same ERROR may be sent again once it has been answered.
        is_answered = message.state is MessageState.ERROR and not chat.awaits_reply
        is_sent_once = message.state in (MessageState.HANDOFF, MessageState.FOLLOW)
        if (last.sha256 == sha256 and not is_answered) or is_sent_once:
            return last
    return StoredMessage(state=message.state, iteration=message.iteration, sha256=sha256)


def _check_and_apply(chat: TaskChat, message: OutgoingMessage, limit: int) -> TaskChat:
    if chat.task is None or message.state is MessageState.FOLLOW:
        return chat
    protocol.require_in_sequence(chat.task, message, chat.is_followed)
    if refusal := protocol.iteration_limit_error(message.iteration, limit):
        raise refusal
    if chat.is_blank and message.state not in protocol.OPENING_STATES:
        hint = "Call hitch_send_handoff first."
        raise HitchError(Code.INVALID_MESSAGE, "The task's new chat knows nothing of it.", hint)
    return chat.replace(task=protocol.apply_before_send(chat.task, message))


def _project_dir(call: AgentCall, message: OutgoingMessage) -> str:
    named = message.fields.header("PROJECT_DIR")
    return str(
        call.workspace.resolve(named).expect(FileKind.DIR) if named else call.workdir.project
    )


def _record_execution(
    call: AgentCall, chat: TaskChat, message: OutgoingMessage, project: str
) -> str | None:
    """Reports an EXECUTED to the bridge, unless the agent has. Returns a note if that failed."""
    if message.state is not MessageState.EXECUTED or chat.task is None:
        return None
    report = AgentReport(
        workspace=call.workspace.id,
        project=project,
        agent=call.agent,
        task_id=chat.task.task_id,
        iteration=message.iteration,
        changed_files=count_files(message.fields.section("CHANGED_FILES")),
        tests=truncate_utf8(message.fields.section("TESTS"), TESTS_CHARS) or None,
        notes=truncate_utf8(message.fields.section("RESULT"), NOTES_CHARS) or None,
        unless_recorded_since=chat.task.planned_at,
    )
    try:
        submit_report(call.instance, report)
    except (HitchError, OSError) as error:
        reason = f"{error.message} {error.hint}" if isinstance(error, HitchError) else error
        return f"It was sent, but not recorded, and ChatGPT may not reach the code. {reason}"
    return None


def _deliver(call: AgentCall, chat: TaskChat, message: ChatMessage) -> tuple[str | None, bool]:
    """Returns the chat's URL, and whether an earlier wording was already sent under this id."""
    try:
        return call.driver.send(chat.key, message).url, False
    except HitchError as error:
        if error.code is not Code.INVALID_ARGUMENTS:
            raise
    # This fails unless the page shows the earlier message.
    return call.driver.answer(chat.key, message.id, 0).url, True


def _briefing(
    call: AgentCall, chat: TaskChat, message: OutgoingMessage, project: str
) -> str | None:
    """Returns the instructions that this chat has not had yet, if any."""
    workspace = call.workspace
    if message.state in protocol.OPENING_STATES and not chat.has_booted:
        return protocol.boot_prompt(call.agent, workspace.name, workspace.id, project)
    if message.state is MessageState.FOLLOW and not chat.is_followed:
        return mentions.follow_rules(call.workdir.config.dispatch_marker, workspace.id)
    return None
