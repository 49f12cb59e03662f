"""One call's way to its session."""

import asyncio

from hitch.browser.preview.messages import Act, Navigate, Task
from hitch.policy.schema import Tier, Toolset
from hitch.sandbox.jobs.execution import Execution
from hitch.tools.outcome import Reply
from hitch.tools.tool import Call
from hitch.toolsets.preview import jobs
from hitch.toolsets.preview.replies import Closed, reply
from hitch.toolsets.preview.sessions import Session, Sessions, lost

CALL_SECONDS = 42


async def start(call: Call, job_id: str | None, task: Navigate) -> Reply:
    sessions, deadline = await asyncio.to_thread(_sessions, call), call.arrived + CALL_SECONDS
    job = await asyncio.to_thread(jobs.running, call, job_id)
    await asyncio.to_thread(_require_commands, call, job.execution)
    sandbox = await jobs.sandbox_of(job, deadline)
    session = sessions.add(call.caller.id, job.execution)
    try:
        await session.start(sandbox, deadline, call.is_still_granted)
        return reply(session.id, await session.ask(task, deadline))
    except BaseException as error:
        # The caller has not been told its id.
        session.close()
        if isinstance(error, OSError):
            raise lost() from error
        raise


async def ask(call: Call, session_id: str | None, task: Task) -> Reply:
    session = await _session(call, session_id)
    if isinstance(task, Navigate | Act):
        await asyncio.to_thread(_require_commands, call, session.job)
    return reply(session.id, await session.ask(task, call.arrived + CALL_SECONDS))


async def close(call: Call, session_id: str | None) -> Reply:
    session = await _session(call, session_id)
    session.close()
    return Reply(Closed(session_id=session.id))


async def _session(call: Call, session_id: str | None) -> Session:
    sessions = await asyncio.to_thread(_sessions, call)
    workspace = await asyncio.to_thread(lambda: call.workspace)
    return sessions.find(call.caller.id, workspace.id, session_id)


def _sessions(call: Call) -> Sessions:
    jobs.require_browser(call.services.settings)
    return call.services.parts.of(Toolset.PREVIEW, None, Sessions)


def _require_commands(call: Call, job: Execution) -> None:
    """A request can make the job's server do anything, so its folder must still allow a command."""
    call.workspace.resolve(job.cwd).require(Tier.WRITE_EXEC)
