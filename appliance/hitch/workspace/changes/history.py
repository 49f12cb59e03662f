"""A changeset from the journal, in words and as a diff."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

from hitch.values import Value
from hitch.workspace.changes.steps import State, Step
from hitch.workspace.patch import diff
from hitch.workspace.root import Kind
from hitch.workspace.text import encoding_of

MAX_DIFF_LINES = 20_000
MAX_COMPARED_BYTES = 4 * 1024 * 1024


class Changed(Value):
    path: str
    action: Literal["create", "update", "delete"]


def changed(steps: Sequence[Step]) -> list[Changed]:
    """A folder is listed only when nothing in it is."""
    implied = {step.parts[:-1] for step in steps}
    return [
        Changed(path=step.path, action=_action(step))
        for step in sorted(steps, key=lambda step: step.parts)
        if step.parts not in implied
    ]


def diff_lines(contents: Path, steps: Sequence[Step]) -> list[str]:
    """`contents` holds both sides of each step, by their SHA-256."""
    ordered = sorted(steps, key=lambda step: step.parts)
    every = (line for step in ordered for line in _diff(contents, step))
    lines = [line.removesuffix("\n") for line in islice(every, MAX_DIFF_LINES + 1)]
    lines[MAX_DIFF_LINES:] = ["[... the rest is left out ...]"] * (len(lines) > MAX_DIFF_LINES)
    return lines


def _action(step: Step) -> Literal["create", "update", "delete"]:
    if step.after.kind is Kind.MISSING:
        return "delete"
    return "create" if step.before.kind is Kind.MISSING else "update"


def _diff(contents: Path, step: Step) -> Iterator[str]:
    yield f"--- {step.path}  ({_described(step.before)})"
    yield f"+++ {step.path}  ({_described(step.after)})"
    if step.before.sha256 != step.after.sha256:
        old, new = (_text(contents, state) for state in (step.before, step.after))
        yield from (
            ["Binary, or too large to show"] if old is None or new is None else diff.hunks(old, new)
        )


def _described(state: State) -> str:
    return f"{state.kind} {state.mode:o}" if state.mode else state.kind


def _text(contents: Path, state: State) -> str | None:
    if not state.sha256:
        return ""
    try:
        with (contents / state.sha256).open("rb") as stream:
            data = stream.read(MAX_COMPARED_BYTES + 1)
    except FileNotFoundError:
        return None  # The journal has dropped it for its size.
    text = data.decode(encoding_of(data).codec, errors="backslashreplace")
    return None if len(data) > MAX_COMPARED_BYTES or "\0" in text else text
