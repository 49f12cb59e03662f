"""Asks the owner's machine to start a local agent."""

import secrets

from pydantic import Field

from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.tools.framework.tool import Arguments, Call, ToolSwitch, tool
from hitch.toolsets.dispatch.launch_queue import LaunchQueue
from hitch.toolsets.dispatch.messages import (
    MAX_TASK_CHARS,
    DispatchRefusal,
    DispatchRequest,
    DispatchStarted,
)

_ENABLED = ToolSwitch(lambda settings: settings.dispatch, "hitch dispatch enable")


class DispatchArguments(Arguments):
    workspace: str | None = Field(None, max_length=4096, description="Ignored: the owner chooses")
    task: str = Field(max_length=MAX_TASK_CHARS, description="Notes for the agent: plan, files")
    harness: str | None = Field(None, max_length=32, description="The agent that the owner named")
    chat_url: str | None = Field(None, max_length=2048, description="This chat's, if you know it")


@tool(
    "Start a local agent",
    Scope.DISPATCH,
    Tier.WRITE,
    destructive=True,
    switch=_ENABLED,
    acts_outside=True,
)
async def dispatch_agent(call: Call, arguments: DispatchArguments) -> DispatchStarted:
    """Start a coding agent on the owner's machine, outside the sandbox. Call it only when the
    owner's latest message mentions @codex, @opencode or @zcode: hitch reads the conversation to
    check, and that message is the agent's task. One run for each message. Returns at once; the
    report arrives later, as a message in this conversation."""
    if not arguments.task.strip():
        raise HitchError(Code.INVALID_TASK, "task is blank.", "Say what the owner asked for.")
    covered = call.caller.workspaces
    request = DispatchRequest(
        id=secrets.token_hex(8),
        workspace_ids=None if covered is None else tuple(covered),
        **arguments.model_dump(exclude={"workspace"}),
    )
    verdict = await call.services.toolset_state.shared(LaunchQueue).ask(
        request, call.caller.has_left
    )
    if isinstance(verdict, DispatchRefusal):
        raise HitchError(verdict.code, verdict.message, verdict.hint)
    return verdict
