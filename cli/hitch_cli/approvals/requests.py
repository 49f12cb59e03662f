"""What waits for the owner, as the bridge tells it."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from hitch_cli.owner import Owner

Approval = dict[str, Any]


@dataclass(frozen=True)
class Request:
    owner: Owner
    id: str

    def shown(self) -> Approval:
        found: Approval = self.owner.call("GET", self._path)
        return found

    def approve(self, digest: str, on_host: bool = False) -> Approval:
        return self._post("approve", digest=digest, onHost=on_host)

    def reject(self, reason: str | None) -> Approval:
        return self._post("reject", reason=reason)

    def finish(self, problem: str | None) -> Approval:
        return self._post("finish", problem=problem)

    @property
    def _path(self) -> str:
        # Without an id, this would be the list's path.
        return f"approvals/{quote(self.id.replace('/', '?') or '?', safe='', errors='replace')}"

    def _post(self, action: str, **body: object) -> Approval:
        done: Approval = self.owner.call("POST", f"{self._path}/{action}", json.dumps(body))
        return done


def line(approval: Approval) -> str:
    when = time.strftime("%b %d %H:%M", time.localtime(approval["createdAt"] / 1000))
    parts = (approval["approvalId"], when, approval["status"], approval["workspaceName"])
    return "  ".join(filter(None, [*parts, approval["summary"]]))


def in_full(approval: Approval, lines: list[str]) -> Iterator[str]:
    """The facts come last, where the owner's eye is when the question is put."""
    # With the margin, no line of a file can pass for one of hitch's own.
    yield from (f"| {each}" for each in lines)
    yield ""
    yield line(approval)
    yield f"Asked by {approval['clientName']}, with {approval['tool']}. {len(lines)} line(s) above."
    if approval["note"]:
        yield f"Note: {approval['note']}"
