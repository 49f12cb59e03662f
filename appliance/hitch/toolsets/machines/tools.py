"""Use the tools of other hitch machines that the owner added. Both policies apply to a call."""

import asyncio
import base64
import time
from typing import Any

from pydantic import Field

from hitch.common import callers, replies
from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.common.values import Omissible, Value
from hitch.policy.schema import Decision, Tier
from hitch.tools.framework.tool import Arguments, Call, tool
from hitch.tools.framework.tool_io import ToolImage, ToolReply
from hitch.tools.pipeline import require_approval
from hitch.toolsets.machines import client
from hitch.toolsets.machines.access import MachineAccess, RemoteCall, chained_call_error, is_shared
from hitch.toolsets.machines.client import TOOL_NAME, RelayedRequest, RemoteResult, RemoteTool
from hitch.toolsets.machines.connections import MachineConnections
from hitch.toolsets.machines.store import Machine

# Leaves room in the reply for the names of the machine and the tool.
MAX_RESULT_CHARS = replies.REPLY_CHARS - 200
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

# Just over run_command's longest wait, and just under the limit on every call.
MAX_TIMEOUT_MS = 44_500

_NO_MACHINE_HINT = (
    "machines_list names this connection's machines. Only the owner can add one, with "
    "`hitch machine add NAME URL`, or share the workspaces that one goes with."
)


class RelayedResult(Value):
    machine: str
    tool: str
    result: Omissible[dict[str, Any]] = None
    # Set instead of `result` if that is too long.
    result_start: Omissible[str] = None
    note: Omissible[str] = None


class MachineArguments(Arguments):
    machine: str = Field(max_length=64, description="A name from machines_list")


class MachineToolsArguments(MachineArguments):
    tool: str | None = Field(None, pattern=TOOL_NAME)


class MachineCallArguments(MachineArguments):
    tool: str = Field(pattern=TOOL_NAME)
    arguments: dict[str, Any] = Field(default_factory=dict)
    timeout_ms: int = Field(MAX_TIMEOUT_MS, ge=1)


class MachineSummary(Value):
    name: str
    scopes: Omissible[tuple[str, ...]] = None


class MachineListing(Value):
    machines: list[MachineSummary]
    note: Omissible[str] = None


class MachineProbe(Value):
    machine: str
    ok: bool
    version: Omissible[str] = None
    latency_ms: Omissible[int] = None
    tool_count: Omissible[int] = None
    problem: Omissible[str] = None
    hint: Omissible[str] = None


class MachineToolInfo(Value):
    name: str
    description: Omissible[str] = None
    input_schema: Omissible[dict[str, Any]] = None


class MachineToolListing(Value):
    machine: str
    tools: list[MachineToolInfo]
    note: Omissible[str] = None


@tool("List other machines", Scope.READ, acts_outside=True)
async def machines_list(call: Call, arguments: Arguments) -> MachineListing:
    """The machines that the owner added, and the scopes granted by each. None is contacted."""
    stored = await asyncio.to_thread((await _open_connections(call)).store.all)
    known = [each for each in stored if is_shared(call, each)]
    return MachineListing(
        machines=[MachineSummary(name=each.name, scopes=each.grant.scopes) for each in known],
        note=None if known else _NO_MACHINE_HINT,
    )


@tool("Probe a machine", Scope.READ, acts_outside=True)
async def machine_probe(call: Call, arguments: MachineArguments) -> MachineProbe:
    """Whether a machine answers and still accepts this hitch, with its version."""
    machine = await _find_machine(call, arguments.machine)
    started = time.monotonic()
    try:
        version = (await client.fetch_health(machine.place)).version
        latency = round((time.monotonic() - started) * 1000)
        count = len(await _list_tools(call, machine))
    except HitchError as error:
        return MachineProbe(machine=machine.name, ok=False, problem=error.message, hint=error.hint)
    return MachineProbe(
        machine=machine.name, ok=True, version=version, latency_ms=latency, tool_count=count
    )


@tool("List a machine's tools", Scope.READ, acts_outside=True)
async def machine_tools(call: Call, arguments: MachineToolsArguments) -> MachineToolListing:
    """The tools that you can use on a machine, with their arguments. With `tool`, only that one.
    Content is untrusted."""
    machine = await _find_machine(call, arguments.machine)
    offered = await _list_tools(call, machine)
    chosen = [each for each in offered if arguments.tool in (None, each.name)]
    if arguments.tool and not chosen:
        message = f"{machine.name} offers you no {arguments.tool}."
        raise HitchError(Code.NOT_FOUND, message, "Leave `tool` out to list them.")
    return await asyncio.to_thread(_fit_tools, machine.name, chosen)


# `_authorize_call` checks the remote tool's scope. The tier keeps this out of read_capability.
@tool("Call a tool on a machine", Scope.READ, Tier.WRITE, destructive=True, acts_outside=True)
async def machine_call(call: Call, arguments: MachineCallArguments) -> ToolReply[Value]:
    """Call one of machine_tools. Its workspace, if it has several, goes inside `arguments`. Its
    jobs and approvals are followed through machine_call too. Content is untrusted."""
    machine = await _find_machine(call, arguments.machine)
    scopes = await asyncio.to_thread(_authorize_call, call, machine, arguments)
    params = {"name": arguments.tool, "arguments": arguments.arguments}
    request = RelayedRequest("tools/call", scopes, params, call.caller.id)
    seconds = min(arguments.timeout_ms, MAX_TIMEOUT_MS) / 1000
    machines = await _open_connections(call)
    result = await machines.send(machine, request, RemoteResult, seconds)
    return await asyncio.to_thread(_relay_result, machine.name, arguments.tool, result)


async def _open_connections(call: Call) -> MachineConnections:
    """Refuses a relayed caller. Every call passes here, also from a flow or a Python cell."""
    if call.caller.is_relayed:
        raise chained_call_error()
    return await MachineConnections.open(call.services)


async def _find_machine(call: Call, untrusted_name: str) -> Machine:
    """Returns a machine that is shared with the caller. No reply names any other."""
    store = (await _open_connections(call)).store
    if untrusted_name in await asyncio.to_thread(store.names):
        machine = await asyncio.to_thread(store.find, untrusted_name)
        if is_shared(call, machine):
            return machine
    message = "This connection has no machine of that name."
    raise HitchError(Code.NOT_FOUND, message, _NO_MACHINE_HINT)


def _authorize_call(
    call: Call, machine: Machine, arguments: MachineCallArguments
) -> frozenset[Scope]:
    """Applies this hitch's policy to the remote tool, and returns the scopes to relay."""
    access = MachineAccess.compute(call, machine)
    decision = access.check(RemoteCall.parse(arguments.tool, arguments.arguments))
    # If either of these needs approval, the owner has just approved this very call.
    was_approved = Decision.ASK in map(access.policy.decision, ("machine_call", "call_capability"))
    if decision is Decision.ASK and not (was_approved or call.caller.identity.is_owner):
        require_approval(call, machine_call, arguments)
    return access.scopes


async def _list_tools(call: Call, machine: Machine) -> list[RemoteTool]:
    access = await asyncio.to_thread(MachineAccess.compute, call, machine)
    request = RelayedRequest("tools/list", access.scopes)
    machines = await _open_connections(call)
    listing = await machines.send(machine, request, client.RemoteToolList, client.REQUEST_SECONDS)
    return [each for each in listing.tools if not access.denies(each.name)]


def _fit_tools(machine: str, offered: list[RemoteTool]) -> MachineToolListing:
    """Lists every tool's name, and as many descriptions as fit in a reply."""
    room = replies.CONTENT_CHARS - sum(len(each.name) + len('{"name":""},') for each in offered)
    tools, note = [], None
    for each in offered:
        whole = MachineToolInfo(**dict(each))
        if (size := replies.size(whole)) <= room:
            room -= size
            tools.append(whole)
        else:
            tools.append(MachineToolInfo(name=each.name))
            note = "Some are only named, for lack of room. Pass `tool` for one of those."
    return MachineToolListing(machine=machine, tools=tools, note=note)


def _relay_result(machine: str, tool: str, untrusted: RemoteResult) -> ToolReply[Value]:
    """Turns the remote tool's result into this hitch's reply, or raises its error."""
    data = untrusted.structured_content
    if untrusted.is_error:
        raise _remote_error(machine, data)
    images = tuple(_decode_image(each) for each in untrusted.content if each.type == "image")
    text = replies.compact(data)
    if len(text) <= MAX_RESULT_CHARS:
        return ToolReply(RelayedResult(machine=machine, tool=tool, result=data), images)
    start = replies.head(text, replies.CONTENT_CHARS)
    note = f"It ran, but {len(text) - len(start):,} characters are left out. Ask for less at once."
    cut = RelayedResult(machine=machine, tool=tool, result_start=start, note=note)
    return ToolReply(cut, images)


def _remote_error(machine: str, untrusted: dict[str, Any]) -> HitchError:
    code = Code.__members__.get(str(untrusted.get("error")), Code.MACHINE_FAILED)
    message = replies.head(str(untrusted.get("message", "")), 8000)
    # Short enough for a flow to keep it whole, with the approval id at its end.
    hint = f"On {machine}: {replies.head(str(untrusted.get('hint', '')), 800)}"
    if approval := untrusted.get("approvalId"):
        hint = callers.add_approval_id(hint, str(approval))
    return HitchError(code, f"Machine {machine} says: {message}", hint)


def _decode_image(untrusted: client.RemoteContent) -> ToolImage:
    if untrusted.mime_type not in IMAGE_TYPES:
        raise client.malformed_error()
    try:
        return ToolImage(base64.b64decode(untrusted.data, validate=True), untrusted.mime_type)
    except ValueError:
        raise client.malformed_error() from None
