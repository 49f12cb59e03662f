"""The messages between `dispatch_agent` and the dispatcher on the host."""

from pydantic import Field

from hitch.common.errors import Code
from hitch.common.values import Value

MAX_TASK_CHARS = 4_000
MAX_WAITING = 4
# How long after the call the dispatcher may still commit to starting an agent.
DECIDING_SECONDS = 35


class DispatchRequest(Value):
    """Untrusted, except for `workspace_ids`. It cannot choose a workspace or a program."""

    id: str = Field(pattern=r"^[0-9a-f]{16}$")
    task: str = Field(max_length=MAX_TASK_CHARS)
    harness: str | None = Field(default=None, max_length=32)
    chat_url: str | None = Field(default=None, max_length=2048)
    # The workspaces that the caller's grant covers. None covers all.
    workspace_ids: tuple[str, ...] | None = None


class DispatchStarted(Value):
    task_id: str
    harness: str
    workspace_id: str
    hint: str = "Tell the owner, and end your reply. hitch posts the report here afterwards."


class DispatchRefusal(Value):
    code: Code
    message: str
    hint: str


DispatchVerdict = DispatchStarted | DispatchRefusal
