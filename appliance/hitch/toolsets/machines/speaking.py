"""MCP as a client: one request, marked as relayed, and the shapes of its answers."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from hitch import relaying
from hitch.errors import Code, HitchError
from hitch.scopes import Scope
from hitch.toolsets.machines.places import Place
from hitch.toolsets.machines.store import Machine
from hitch.toolsets.machines.wire import Answer, send

VERSION = "2026-07-28"
TOOL_NAME = r"^[A-Za-z0-9_.-]{1,64}$"
_META = {
    "io.modelcontextprotocol/protocolVersion": VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
}
_Result = TypeVar("_Result", bound=BaseModel)


class _Theirs(BaseModel):
    """Untrusted, and perhaps from a newer hitch with more fields."""

    model_config = ConfigDict(frozen=True, alias_generator=to_camel)


class Health(_Theirs):
    service: Literal["hitch-bridge"]
    version: str = Field(max_length=64)


class Offer(_Theirs):
    name: str = Field(pattern=TOOL_NAME)
    description: str = ""
    input_schema: dict[str, Any]


class Catalogue(_Theirs):
    tools: list[Offer] = Field(max_length=256)


class Content(_Theirs):
    type: str
    data: str = ""
    mime_type: str = ""


class Result(_Theirs):
    structured_content: dict[str, Any]
    content: list[Content] = Field(max_length=64)
    is_error: bool = False


class _Fault(_Theirs):
    message: str


class _Envelope(_Theirs, Generic[_Result]):
    result: _Result | None = None
    error: _Fault | None = None


@dataclass(frozen=True)
class Request:
    method: str
    # The first caller's. The machine grants none but these, whatever its token allows.
    scopes: Iterable[Scope]
    params: Mapping[str, Any] = field(default_factory=dict)
    caller_id: str = ""

    async def send(self, machine: Machine) -> Answer:
        """It has no time limit of its own."""
        headers = {
            "Authorization": f"Bearer {machine.grant.access_token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": VERSION,
            "Mcp-Method": self.method,
            **({"Mcp-Name": self.params["name"]} if "name" in self.params else {}),
            **relaying.mark(self.scopes),
            **relaying.name_client(self.caller_id),
        }
        return await send(machine.place, "POST", "/mcp", headers, None, content=self._body())

    def _body(self) -> bytes:
        params = {**self.params, "_meta": _META}
        body = {"jsonrpc": "2.0", "id": 1, "method": self.method, "params": params}
        try:
            return json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
        except (ValueError, RecursionError):
            message = "The arguments hold NaN or half a surrogate pair, or are nested too deeply."
            raise HitchError(Code.INVALID_ARGUMENTS, message, "Send plain JSON.") from None


def result_of(name: str, answer: Answer, shape: type[_Result]) -> _Result:
    # A request that MCP refuses comes back with 400, and says why.
    if answer.status != 400:
        answer.expect(200)
    envelope = answer.read(_Envelope[shape])  # type: ignore[valid-type]
    if envelope.result is None:
        why = envelope.error.message[:500] if envelope.error else "The request was refused."
        hint = "machine_tools lists its tools. Its capabilities are behind its capability_registry."
        raise HitchError(Code.MACHINE_FAILED, f"Machine {name} says: {why}", hint)
    return envelope.result


async def health(place: Place) -> Health:
    """Sends no token, so it can find out first whether a hitch is there at all."""
    answer = await send(place, "GET", "/health")
    answer.expect(200)
    return answer.read(Health)
