"""What goes into a tool and what comes out of it, for the bridge and the control plane alike."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from hitch import replies
from hitch.errors import Code, HitchError
from hitch.values import Value

MAX_MESSAGE_CHARS = 8000
# In all the lists and objects of one call's arguments.
MAX_VALUES = 20_000

_Model = TypeVar("_Model", bound=BaseModel)


@dataclass(frozen=True)
class Image:
    data: bytes
    mime_type: str


@dataclass(frozen=True)
class Reply:
    """A tool returns its `Value`, or this when there is more to go with it."""

    value: Value
    images: tuple[Image, ...] = ()
    # Called on the event loop just before the reply is sent, if the client is still there.
    on_delivery: Callable[[], None] | None = None


@dataclass(frozen=True)
class Outcome:
    data: dict[str, Any]
    text: str
    is_error: bool
    images: tuple[Image, ...] = ()
    on_delivery: Callable[[], None] | None = None


def success(reply: Reply) -> Outcome:
    return Outcome(*_sendable(reply.value.model_dump()), False, reply.images, reply.on_delivery)


def failure(error: HitchError) -> Outcome:
    message = error.message[:MAX_MESSAGE_CHARS]
    data = {"error": error.code.value, "message": message, "hint": error.hint}
    if error.approval_id:
        data["approvalId"] = error.approval_id
    return Outcome(*_sendable(data), True)


def validated(tool: str, model: type[_Model], untrusted: Mapping[str, Any]) -> _Model:
    _refuse_many(untrusted)
    # Models write null for "not given".
    given = {name: value for name, value in untrusted.items() if value is not None}
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, problem['loc'])) or 'arguments'}: {problem['msg']}"
            for problem in error.errors()[:5]
        )
        hint = f"{tool} takes: {_spelt(model) or 'no arguments'}."
        raise HitchError(Code.INVALID_ARGUMENTS, "; ".join(problems), hint) from error


def _spelt(model: type[BaseModel]) -> str:
    """The names, and in a list of objects theirs."""
    names = []
    for name, field in model.model_fields.items():
        kinds = [field.annotation]
        for kind in kinds:
            kinds += get_args(kind)
        items = [k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)]
        names.append((field.alias or name) + (f"[{{{_spelt(items[0])}}}]" if items else ""))
    return ", ".join(names)


def _refuse_many(untrusted: Mapping[str, Any]) -> None:
    """Validation describes each wrong value, and a few megabytes of them would fill the memory."""
    values: list[Any] = [untrusted]
    for value in values:
        if isinstance(value, Mapping | list):
            if len(values) + len(value) > MAX_VALUES:
                message = f"The arguments hold more than {MAX_VALUES:,} values."
                raise HitchError(Code.INVALID_ARGUMENTS, message, "Ask for less at once.")
            values.extend(value.values() if isinstance(value, Mapping) else value)


def _sendable(data: dict[str, Any]) -> tuple[dict[str, Any], str]:
    # Half a surrogate pair, echoed from an argument, would make the whole reply unsendable.
    encoded = replies.compact(data).encode(errors="replace")
    return json.loads(encoded), encoded.decode()
