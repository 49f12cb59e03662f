"""A call of a tool that policy marks `ask`."""

import hashlib
import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from hitch.approvals.approval import Asker, Proposal, Status, ToolCall
from hitch.approvals.showing import whole
from hitch.approvals.store import Approvals


def let_through(approvals: Approvals, asker: Asker, arguments: Mapping[str, Any]) -> None:
    """Spend the approval of this very call, or ask for one and refuse."""
    approval = approvals.ask(asker, _proposal(asker.tool, arguments))
    if approval.status is not Status.APPROVED:
        raise approval.refusal(f"Policy has the owner approve this call of {asker.tool}.")
    approvals.move(approval.approval_id, [Status.APPROVED], Status.DONE)


def _proposal(tool: str, arguments: Mapping[str, Any]) -> Proposal:
    sha256 = hashlib.sha256(json.dumps(arguments, sort_keys=True).encode()).hexdigest()
    lines = whole(line for name, value in arguments.items() for line in _shown(name, value))
    summary = f"{tool} {shlex.join(arguments.get('command', ()))}".strip()
    return Proposal(ToolCall(arguments_sha256=sha256), summary, lines or ["No arguments."])


def _shown(name: str, value: object) -> Iterator[str]:
    """Each word of an argv has a line. Behind the margin, no text can pass for an argument."""
    match value:
        case None:
            return
        case dict():
            for key, inner in value.items():
                yield from _shown(f"{name}.{key}", inner)
        case list():
            for number, inner in enumerate(value):
                yield from _shown(f"{name}[{number}]", inner)
        case str() if "\n" in value:
            yield f"{name}:"
            yield from (f"  |{line}" for line in value.split("\n"))
        case str() if value:
            yield f"{name}: {value}"
        case _:
            yield f"{name}: {json.dumps(value)}"
