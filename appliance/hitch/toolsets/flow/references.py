"""How a step's input names an earlier output: {"$from": "step.key.0"}. Text is never searched."""

from collections.abc import Callable, Mapping
from typing import Any

from hitch.errors import Code, HitchError

FROM = "$from"
LITERAL = "$literal"
MAX_DEPTH = 32
MAX_REFERENCE_CHARS = 256
# In one step. Each may stand for a whole output.
MAX_REFERENCES = 64

_FORM = (
    f'Write {{"{FROM}": "STEP.key.0"}} with no other key, '
    f'or {{"{LITERAL}": VALUE}} for a value that only looks like a reference.'
)


def filled(untrusted: Mapping[str, Any], value_of: Callable[[str], object]) -> dict[str, Any]:
    """What `value_of` gives is not looked into, so no output can pose as a reference."""

    def fill(value: object) -> object:
        if isinstance(value, list):
            return [fill(each) for each in value]
        if not isinstance(value, dict):
            return value
        if value.keys() == {LITERAL}:
            return value[LITERAL]
        if FROM in value or LITERAL in value:
            return value_of(_reference(value))
        return {key: fill(each) for key, each in value.items()}

    return {name: fill(value) for name, value in untrusted.items()}


def sources(untrusted: Mapping[str, Any]) -> list[str]:
    """The ids of the steps that an input refers to."""
    found: list[str] = []
    filled(untrusted, found.append)
    if len(found) > MAX_REFERENCES:
        message = f"It has more than {MAX_REFERENCES} references."
        raise HitchError(Code.TOO_LARGE, message, "Divide the step.")
    return list(dict.fromkeys(reference.partition(".")[0] for reference in found))


def looked_up(reference: str, outputs: Mapping[str, Any]) -> object:
    reached, *keys = reference.split(".")
    value = outputs[reached]
    for key in keys:
        if isinstance(value, list):
            inside = {str(index): each for index, each in enumerate(value)}
            offer = f"{reached} is a list of {len(value)}, counted from 0."
        else:
            inside = value if isinstance(value, dict) else {}
            offer = f"{reached} has: {', '.join(inside)[:400] or 'no keys'}."
        if key not in inside:
            raise HitchError(Code.NOT_FOUND, f"The reference {reference} leads nowhere.", offer)
        reached, value = f"{reached}.{key}", inside[key]
    if value is None:
        # A tool would take null for "not given", and act on its default.
        message = f"The reference {reference} leads to null."
        raise HitchError(Code.NOT_FOUND, message, "flow_get with `step` shows an output.")
    return value


def require_shallow(untrusted: object, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise HitchError(Code.TOO_LARGE, f"It is over {MAX_DEPTH} levels deep.", "Flatten it.")
    if isinstance(untrusted, dict | list):
        for each in untrusted.values() if isinstance(untrusted, dict) else untrusted:
            require_shallow(each, depth + 1)


def _reference(untrusted: dict[str, Any]) -> str:
    text = untrusted.get(FROM)
    if len(untrusted) > 1 or not isinstance(text, str) or len(text) > MAX_REFERENCE_CHARS:
        raise HitchError(Code.INVALID_ARGUMENTS, "A reference is malformed.", _FORM)
    return text
