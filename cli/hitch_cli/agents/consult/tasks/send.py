"""MERGED: write one docstring for this file.

An agent's account of its work, on its way to the bridge's ledger.

One message to ChatGPT: checked, stored, sent once, and then entered in the checkpoint.
"""

import hashlib
import re

from hitch.browser.messages import ChatMessage
from hitch.common.errors import Code, HitchError
from hitch.common.filetypes import encoding_of, is_binary
from hitch.common.values import Omissible, Value
from hitch.sandbox.jobs.agent_report import MAX_OUTPUT_BYTES, NOTES_CHARS, TESTS_CHARS, AgentReport
from hitch.workspace.root import FileKind
from hitch_cli.admin.workdir import AgentWorkdir
from hitch_cli.agents.c2c import MessageState, truncate_utf8
from hitch_cli.agents.consult.calls import AgentCall
from hitch_cli.agents.consult.tasks import protocol
from hitch_cli.agents.consult.tasks.chats import ChatService, open_page
from hitch_cli.agents.consult.tasks.protocol import OutgoingMessage
from hitch_cli.agents.consult.tasks.store import StoredMessage, TaskChat, TaskCheckpoint
from hitch_cli.deploy.instance import Instance


def submit_report(instance: Instance, account: AgentReport) -> str:
    """Gives the record's id."""
    from hitch_cli.deploy.stack import Stack

    owner = Stack.of(instance).admin_client()
    return str(owner.call("POST", "records", account.model_dump_json())["id"])


def _record_execution(
    call: AgentCall, chat: TaskChat, message: OutgoingMessage, project: str
) -> str | None:
    """Records an EXECUTED unless the agent has. Gives a note if that failed."""
    if message.state is not MessageState.EXECUTED or chat.task is None:
        return None
    account = AgentReport(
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
        submit_report(call.instance, account)
    except (HitchError, OSError) as error:
        reason = f"{error.message} {error.hint}" if isinstance(error, HitchError) else error
        return f"It was sent, but not recorded, and ChatGPT may not reach the code. {reason}"
    return None


def _project_dir(call: AgentCall, message: OutgoingMessage) -> str:
    named = message.fields.header("PROJECT_DIR")
    return str(call.workspace.resolve(named).expect(FileKind.DIR) if named else call.place.project)


def count_files(changed_files: str) -> int:
    """Of a number, or of names with commas or lines between them."""
    text = changed_files.strip()
    if number := re.fullmatch(r"([0-9]{1,6})(?: files?\b.*)?", text, re.S):
        return int(number[1])
    names = [name.strip(" \t\r-*.") for name in re.split(r"[,\n]", text)]
    return sum(name.lower() not in ("", "none") for name in names)


def read_output_file(place: AgentWorkdir, absolute: str) -> str:
    """ChatGPT will read it, so it has to be a file that ChatGPT could read."""
    try:
        path = place.workspace.resolve(absolute)
    except HitchError as error:
        if error.code is not Code.PATH_OUTSIDE_WORKSPACE:
            raise
        raise HitchError(error.code, error.message, "Keep the file in the workspace.") from error
    with path.open() as stream:
        data = stream.read(MAX_OUTPUT_BYTES + 1)
    require_output_fits(data)
    if is_binary(data):
        raise HitchError(Code.BINARY_FILE, f"{path} is not text.", "Give the command's output.")
    encoding = encoding_of(data)
    return data.removeprefix(encoding.bom).decode(encoding.codec, errors="replace")


def require_output_fits(output: bytes) -> None:
    if len(output) > MAX_OUTPUT_BYTES:
        message = f"The output may have {MAX_OUTPUT_BYTES // 1024} KiB."
        raise HitchError(Code.TOO_LARGE, message, "Give its end, where the summary is.")


_OPENERS = (MessageState.INIT, MessageState.HANDOFF)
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
    message, desk = OutgoingMessage.read(text), ChatService.of(call)
    with desk.memory.sending[message.task_id]:
        return _send(call, desk, message)


def send_handoff(call: AgentCall, task_id: str | None) -> SendReceipt:
    desk = ChatService.of(call)
    if task_id:
        chat = desk.of_task(task_id)
    else:
        # The current chat may be the new one, opened for this.
        chats = desk.store.latest(desk.workspace, call.agent)
        own = [each for each in chats if each.task and each.holder == call.session.id]
        chat = own[0] if own else desk.current()
    task = _require_checkpoint(chat)
    with desk.memory.sending[task.task_id]:
        message = OutgoingMessage.read(protocol.handoff_message(task))
        return _send(call, desk, message).model_copy(update={"message": message.text})


def _send(call: AgentCall, desk: ChatService, message: OutgoingMessage) -> SendReceipt:
    call.require_wanted()
    limit, project = call.place.config.max_iterations, _project_dir(call, message)
    with desk.store.transaction():
        chat = _choose_chat(desk, message)
        sending = _stored_message(chat, message)
        if not sending.is_sent:
            chat = _check_and_apply(chat, message, limit).but(last=sending)
        desk.store.save(chat)
    if sending.is_sent:
        return SendReceipt(url=chat.url, task_id=message.task_id, repeated=True, note=_REPEATED)
    # First, since ChatGPT looks for the record as soon as it has the message.
    note = _record_execution(call, chat, message, project)
    # In the same turn: one of its own would cost a reply, and could arrive without the other.
    text = "\n\n".join(filter(None, (message.text, _briefing(call, chat, message, project))))
    with open_page(call, desk, chat):
        call.require_wanted()
        url, is_earlier = _deliver(call, chat, ChatMessage(id=sending.id, text=text))
    chat = desk.update(
        chat,
        lambda now: now.but(
            url=url or now.url,
            last=sending.model_copy(update={"is_sent": True}),
            has_booted=now.has_booted or message.state in _OPENERS,
            is_followed=now.is_followed or message.state is MessageState.FOLLOW,
            task=now.task and protocol.apply_after_send(now.task, message),
        ),
    )
    note = _REPEATED if is_earlier else note
    return SendReceipt(url=chat.url, task_id=message.task_id, repeated=is_earlier, note=note)


def _deliver(call: AgentCall, chat: TaskChat, message: ChatMessage) -> tuple[str | None, bool]:
    """The chat's address, and whether an earlier wording had gone under the same id."""
    try:
        return call.driver.send(chat.key, message).url, False
    except HitchError as error:
        if error.code is not Code.INVALID_ARGUMENTS:
            raise
    # This fails unless the page shows that one.
    return call.driver.answer(chat.key, message.id, 0).url, True


def _briefing(
    call: AgentCall, chat: TaskChat, message: OutgoingMessage, project: str
) -> str | None:
    workspace = call.workspace
    if message.state in _OPENERS and not chat.has_booted:
        return protocol.boot_prompt(call.agent, workspace.name, workspace.id, project)
    if message.state is MessageState.FOLLOW and not chat.is_followed:
        return protocol.follow_rules(call.place.config.dispatch_marker, workspace.id)
    return None


def _choose_chat(desk: ChatService, message: OutgoingMessage) -> TaskChat:
    known = desk.of_task(message.task_id) if message.task_id else None
    if message.state is MessageState.HANDOFF:
        _require_checkpoint(known)
        if known and not _suits_handoff(known):
            return desk.moved(known, desk.opened() or desk.blank())
    if known:
        return desk.held(known)
    chat = desk.opened() if message.task_id else desk.current()
    if message.state is MessageState.FOLLOW and not (chat and chat.url):
        hint = "First call hitch_open_chat with its url."
        raise HitchError(Code.INVALID_MESSAGE, "FOLLOW is for a chat of the user's own.", hint)
    chat = desk.held(chat or desk.blank())
    return chat.but(task=TaskCheckpoint(task_id=message.task_id)) if message.task_id else chat


def _suits_handoff(chat: TaskChat) -> bool:
    """A chat that was opened for it, or one in which this is a repeat."""
    is_repeat = (
        chat.last is not None and chat.last.state is MessageState.HANDOFF and chat.awaits_reply
    )
    return not chat.is_lost and (is_repeat or (chat.last is None and not chat.has_booted))


def _stored_message(chat: TaskChat, message: OutgoingMessage) -> StoredMessage:
    """The last one, if this repeats it. One that may have gone is repeated in any wording."""
    last, sha256 = chat.last, hashlib.sha256(message.text.encode()).hexdigest()
    if last and (last.state, last.iteration) == (message.state, message.iteration):
        if not last.is_sent:
            return last.model_copy(update={"sha256": sha256})
        # The same complaint may be due again, once it has been answered.
        is_settled = message.state is MessageState.ERROR and not chat.awaits_reply
        if (last.sha256 == sha256 and not is_settled) or message.state in (
            MessageState.HANDOFF,
            MessageState.FOLLOW,
        ):
            return last
    return StoredMessage(state=message.state, iteration=message.iteration, sha256=sha256)


def _check_and_apply(chat: TaskChat, message: OutgoingMessage, limit: int) -> TaskChat:
    if chat.task is None or message.state is MessageState.FOLLOW:
        return chat
    protocol.require_in_sequence(chat.task, message, chat.is_followed)
    if refusal := protocol.iteration_limit_error(message.iteration, limit):
        raise refusal
    if chat.is_blank and message.state not in _OPENERS:
        hint = "Call hitch_send_handoff first."
        raise HitchError(Code.INVALID_MESSAGE, "The task's new chat knows nothing of it.", hint)
    return chat.but(task=protocol.apply_before_send(chat.task, message))


def _require_checkpoint(chat: TaskChat | None) -> TaskCheckpoint:
    if chat and chat.task and (chat.task.protocol_state or chat.task.original_goal):
        return chat.task
    hint = "Give a task_id from hitch_chat_info, or begin with INIT."
    raise HitchError(Code.NO_CHECKPOINT, "There is no checkpoint to resume from.", hint)
