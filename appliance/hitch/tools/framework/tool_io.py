"""MERGED: write one docstring for this file.

What a tool's function says of itself, for the bridge and the control plane alike.

A tool's arguments as JSON Schema, as short as it can truthfully be: the model reads it all.

What goes into a tool and what comes out of it, for the bridge and the control plane alike.

An outcome, as MCP carries it.
"""

import base64
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar, get_args, get_type_hints

import mcp_types as types
from pydantic import BaseModel, ValidationError

from hitch.common import replies
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value

_Arguments = TypeVar("_Arguments")


@dataclass(frozen=True)
class ToolFunction(Generic[_Arguments]):
    function: Callable[..., Any]

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def description(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").split())

    @cached_property
    def arguments(self) -> type[_Arguments]:
        model: type[_Arguments] = get_type_hints(self.function)["arguments"]
        return model


# Sizes are enforced all the same, with an error that names them.
_OMITTED_KEYS = {"title", "maxLength", "minLength", "maxItems", "pattern", "$defs"}


def input_schema(arguments: type[BaseModel]) -> dict[str, Any]:
    schema = arguments.model_json_schema()
    return _shorten(schema, schema.get("$defs", {}))


def _shorten(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    schema = dict(schema)
    # An argument that may be null may as well be left out.
    options = [option for option in schema.pop("anyOf", []) if option != {"type": "null"}]
    if options:
        schema |= options[0] if len(options) == 1 else {"anyOf": options}
    if reference := schema.pop("$ref", None):
        schema = definitions[reference.rpartition("/")[2]] | schema
    if "items" in schema:
        schema["items"] = _shorten(schema["items"], definitions)
    if "properties" in schema:
        schema.pop("description", None)
        schema["properties"] = {
            name: _shorten(each, definitions) for name, each in schema["properties"].items()
        }
    return {
        key: value
        for key, value in schema.items()
        if key not in _OMITTED_KEYS and value is not None
    }


MAX_MESSAGE_CHARS = 8000
# In all the lists and objects of one call's arguments.
MAX_VALUES = 20_000

_Model = TypeVar("_Model", bound=BaseModel)


@dataclass(frozen=True)
class ToolImage:
    data: bytes
    mime_type: str


@dataclass(frozen=True)
class ToolReply:
    """A tool returns its `Value`, or this when there is more to go with it."""

    value: Value
    images: tuple[ToolImage, ...] = ()
    # Called on the event loop just before the reply is sent, if the client is still there.
    on_delivery: Callable[[], None] | None = None


@dataclass(frozen=True)
class ToolResult:
    data: dict[str, Any]
    text: str
    is_error: bool
    images: tuple[ToolImage, ...] = ()
    on_delivery: Callable[[], None] | None = None


def success_result(reply: ToolReply) -> ToolResult:
    return ToolResult(*_encode(reply.value.model_dump()), False, reply.images, reply.on_delivery)


def error_result(error: HitchError) -> ToolResult:
    message = error.message[:MAX_MESSAGE_CHARS]
    data = {"error": error.code.value, "message": message, "hint": error.hint}
    if error.approval_id:
        data["approvalId"] = error.approval_id
    return ToolResult(*_encode(data), True)


def validate_arguments(tool: str, model: type[_Model], untrusted: Mapping[str, Any]) -> _Model:
    _limit_values(untrusted)
    # Models write null for "not given".
    given = {name: value for name, value in untrusted.items() if value is not None}
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, problem['loc'])) or 'arguments'}: {problem['msg']}"
            for problem in error.errors()[:5]
        )
        hint = f"{tool} takes: {_list_fields(model) or 'no arguments'}."
        raise HitchError(Code.INVALID_ARGUMENTS, "; ".join(problems), hint) from error


def _list_fields(model: type[BaseModel]) -> str:
    """The names, and in a list of objects theirs."""
    names = []
    for name, field in model.model_fields.items():
        kinds = [field.annotation]
        for kind in kinds:
            kinds += get_args(kind)
        items = [k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)]
        names.append((field.alias or name) + (f"[{{{_list_fields(items[0])}}}]" if items else ""))
    return ", ".join(names)


def _limit_values(untrusted: Mapping[str, Any]) -> None:
    """Validation describes each wrong value, and a few megabytes of them would fill the memory."""
    values: list[Any] = [untrusted]
    for value in values:
        if isinstance(value, Mapping | list):
            if len(values) + len(value) > MAX_VALUES:
                message = f"The arguments hold more than {MAX_VALUES:,} values."
                raise HitchError(Code.INVALID_ARGUMENTS, message, "Ask for less at once.")
            values.extend(value.values() if isinstance(value, Mapping) else value)


def _encode(data: dict[str, Any]) -> tuple[dict[str, Any], str]:
    # Half a surrogate pair, echoed from an argument, would make the whole reply unsendable.
    encoded = replies.compact(data).encode(errors="replace")
    return json.loads(encoded), encoded.decode()


def to_mcp_result(outcome: ToolResult) -> types.CallToolResult:
    images = (
        types.ImageContent(data=base64.b64encode(image.data).decode(), mime_type=image.mime_type)
        for image in outcome.images
    )
    return types.CallToolResult(
        content=[types.TextContent(text=outcome.text), *images],
        structured_content=outcome.data,
        is_error=outcome.is_error,
    )
