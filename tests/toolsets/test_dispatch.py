"""`dispatch_agent` in the bridge, with the test in the dispatcher's place."""

import asyncio

import pytest

from hitch.policy.load import builtin_policy
from hitch.tools.pipeline import TOOLS_BY_NAME, call_tool, list_tools
from hitch.toolsets.dispatch import launch_queue
from hitch.toolsets.dispatch.messages import MAX_WAITING, DispatchStarted
from support.local import Tools
from support.trees import write

TOOL = TOOLS_BY_NAME["dispatch_agent"]
STARTED = DispatchStarted(task_id="run", harness="codex", workspace_id="the owner's")


@pytest.fixture
def on(tmp_path, root):
    return Tools(tmp_path / "state", root, write(tmp_path / "other", {"a": ""}), dispatch=True)


def queue_of(tools):
    return tools.services.toolset_state.shared(launch_queue.LaunchQueue)


def calling(tools, **arguments):
    call = call_tool(tools.services, tools.caller, TOOL, {"task": "Notes"} | arguments)
    return asyncio.create_task(call)


def test_it_is_absent_until_enabled_and_where_all_is_readonly(tmp_path, root, tools, on):
    readonly = Tools(tmp_path / "state", root, policy=builtin_policy("readonly"), dispatch=True)
    listed = [TOOL in list_tools(each.services, each.caller) for each in (tools, readonly, on)]
    assert listed == [False, False, True]
    assert "dispatch enable" in tools.error(TOOL.name, task="Notes")["hint"]
    assert readonly.error(TOOL.name, task="Notes")["error"] == "MODE_DISABLED"


def test_with_no_dispatcher_it_is_not_available_and_keeps_no_place(on, monkeypatch):
    monkeypatch.setattr(launch_queue, "TAKING_SECONDS", 0)
    for _ in range(MAX_WAITING + 1):
        assert on.error(TOOL.name, task="Notes")["error"] == "NOT_AVAILABLE"


def test_the_models_workspace_never_reaches_the_host(on):
    async def scene():
        queue, call = queue_of(on), calling(on, workspace="other")
        request = await queue.take(on.caller.has_left)
        assert "other" not in request.model_dump_json()
        assert await queue.commit(request.id)
        queue.resolve(request.id, STARTED)
        assert (await call).data["workspaceId"] == "the owner's"

    asyncio.run(scene())


def test_a_request_that_was_answered_as_too_slow_cannot_start(on, monkeypatch):
    monkeypatch.setattr(launch_queue, "DECIDING_SECONDS", 0)

    async def scene():
        call = calling(on)
        request = await queue_of(on).take(on.caller.has_left)
        assert (await call).data["error"] == "DISPATCH_UNVERIFIED"
        assert not await queue_of(on).commit(request.id)

    asyncio.run(scene())


def test_only_so_many_wait(on):
    async def scene():
        queue, calls = queue_of(on), [calling(on) for _ in range(MAX_WAITING)]
        requests = [await queue.take(on.caller.has_left) for _ in calls]
        assert (await calling(on)).data["error"] == "BUSY"
        for request in requests:
            queue.resolve(request.id, STARTED)
        assert not any(outcome.is_error for outcome in await asyncio.gather(*calls))

    asyncio.run(scene())


def test_a_bridge_that_stops_ends_the_poll(on):
    async def scene():
        poll = asyncio.create_task(queue_of(on).take(on.caller.has_left))
        await asyncio.sleep(0)
        assert not poll.done()
        queue_of(on).close()
        assert await asyncio.wait_for(poll, launch_queue.POLL_SECONDS / 2) is None

    asyncio.run(scene())
