"""How a ceiling's effect and a new allowance are shown."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from hitch.policy.ceiling import Clamp

if TYPE_CHECKING:
    from hitch_cli.policy.allowance import Allowance

_CHARS = 200


def clamp_lines(clamps: Sequence[Clamp]) -> Iterator[str]:
    for clamp in clamps:
        yield f"Team policy: {clamp.key} {_effect(clamp)} ({clamp.file}, line {clamp.line})"


def allowance_lines(new: "Allowance", everywhere: bool) -> Iterator[str]:
    yield f"Allowed in {'every workspace' if everywhere else new.root}, by {new.file}:"
    for each in new.allowed:
        is_conditional = each.is_tracked and not everywhere
        yield f"  {each.path}{'  (while it has the committed content)' * is_conditional}"
    for each in new.still_hidden:
        yield f"Still hidden: {each.path}. `hitch policy explain` says why."


def _effect(clamp: Clamp) -> str:
    asked, given = clamp.asked, clamp.given
    if isinstance(given, dict):
        return "has " + _text(tuple(f"{k}: {v}" for k, v in given.items() if asked.get(k) != v))
    if isinstance(asked, tuple) and (lost := tuple(each for each in asked if each not in given)):
        return f"loses {_text(lost)}"
    return f"is {_text(given)}" + ("" if asked is None else f", not {_text(asked)}")


def _text(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(value) or "empty"
    return str(value).lower() if isinstance(value, bool) else str(value)[:_CHARS]
