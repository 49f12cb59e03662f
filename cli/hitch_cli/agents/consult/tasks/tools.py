"""The eight hitch_* tools."""

from pydantic import Field

from hitch.common.values import Value
from hitch_cli.agents.c2c import TASK_ID, MessageState
from hitch_cli.agents.consult.calls import AgentArguments, AgentCall, tool
from hitch_cli.agents.consult.tasks import chats, replies, send


class TaskArguments(AgentArguments):
    task_id: str | None = Field(None, pattern=f"^{TASK_ID}$", description="Default: the current")


class OpenChatArguments(TaskArguments):
    url: str | None = Field(None, max_length=2000)
    fresh: bool = False


class SendStateArguments(AgentArguments):
    message: str = Field(max_length=100_000)


class WaitDirectiveArguments(AgentArguments):
    timeout_seconds: float = Field(300, ge=0, le=600)


class WaitReplyArguments(WaitDirectiveArguments, TaskArguments):
    expect_state: MessageState | None = None


class OpenedChat(Value):
    ok: bool = True
    # None until ChatGPT has given a new chat its address.
    url: str | None


@tool("Open a chat")
def hitch_open_chat(call: AgentCall, arguments: OpenChatArguments) -> Value:
    """Make a ChatGPT chat the current one: the one at `url`, else the task's, else the last one.
    `fresh` or an unknown task opens a new one. INIT needs no call of this."""
    chat = chats.open_chat(call, arguments.url, arguments.task_id, arguments.fresh)
    return OpenedChat(url=chat.url)


@tool("Send a [C2C] message", idempotent=True)
def hitch_send_state(call: AgentCall, arguments: SendStateArguments) -> Value:
    r"""Send ChatGPT a message of at most 1024 bytes, then call hitch_wait_reply. Begin with
    "[C2C]\nSTATE: INIT\nTASK_ID: <a new id>\nITERATION: 0\n\nGOAL:\n...". When a PLAN is carried
    out, send STATE: EXECUTED with that PLAN's ITERATION, and RESULT, CHANGED_FILES and TESTS. Also:
    ERROR with a REASON, EXECUTING, and FOLLOW in the user's own chat. hitch opens the chat, briefs
    ChatGPT, and keeps the checkpoint and the record. A repeat is not sent twice."""
    return send.send_state(call, arguments.message)


@tool("Resume a task in a new chat")
def hitch_send_handoff(call: AgentCall, arguments: TaskArguments) -> Value:
    """When a task's chat is lost or too long: open a new chat, and tell ChatGPT where the task
    stands, from its checkpoint. Then call hitch_wait_reply."""
    return send.send_handoff(call, arguments.task_id)


@tool("Wait for ChatGPT's reply")
def hitch_wait_reply(call: AgentCall, arguments: WaitReplyArguments) -> Value:
    """Wait for a finished reply that you have not had yet, and move the task on. `status` is
    replied; generating or timeout (call again, never resend); or error (tell the user the `note`).
    Any state ends the wait. Do not act on a reply with `mismatch` or `limitReached`."""
    return replies.wait_for_reply(
        call, arguments.task_id, arguments.timeout_seconds, arguments.expect_state
    )


@tool("Read the last reply", read_only=True)
def hitch_read_reply(call: AgentCall, arguments: TaskArguments) -> Value:
    """Look once at the chat's last reply, new or not. It does not move the task on."""
    return replies.read_reply(call, arguments.task_id)


@tool("Chat and checkpoint", read_only=True, open_world=False)
def hitch_chat_info(call: AgentCall, arguments: TaskArguments) -> Value:
    """The chat's address, where the task stands, and the unfinished tasks. Starts no browser."""
    return chats.chat_info(call, arguments.task_id)


@tool("Has the user called for you?", read_only=True)
def hitch_check_dispatch(call: AgentCall, arguments: AgentArguments) -> Value:
    """Whether the user's own last turn in the current chat mentions the marker, such as @agent."""
    return replies.check_mention(call)


@tool("Wait for a directive")
def hitch_wait_directive(call: AgentCall, arguments: WaitDirectiveArguments) -> Value:
    """In the user's own chat, wait until they mention the marker and ChatGPT answers with a
    DIRECTIVE. Each is handed out once. Do only what `userText` asks for."""
    return replies.wait_for_directive(call, arguments.timeout_seconds)
