"""Fetches, decides and formats the requests that wait for the owner's approval."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from hitch.audit.labels import OutcomeLabel
from hitch_cli.common.terminal import format_time
from hitch_cli.deploy.admin_api import AdminClient

ApprovalJson = dict[str, Any]

SHOWN_PATHS = 10


@dataclass(frozen=True)
class ApprovalClient:
    """One approval request, through the admin API."""

    admin: AdminClient
    id: str

    def fetch(self) -> Any:
        return self.admin.get(self._path)

    def approve(self, digest: str, on_host: bool = False) -> Any:
        return self.admin.post(f"{self._path}/approve", digest=digest, onHost=on_host)

    def reject(self, reason: str | None) -> Any:
        return self.admin.post(f"{self._path}/reject", reason=reason)

    def finish(self, problem: str | None, log: str = "", change_id: str | None = None) -> Any:
        fields = {"problem": problem, "log": log or None, "changeId": change_id}
        return self.admin.post(f"{self._path}/finish", **fields)

    @property
    def _path(self) -> str:
        # An empty id must not turn this into the path of the list.
        return f"approvals/{quote(self.id.replace('/', '?') or '?', safe='', errors='replace')}"


def format_summary(approval: ApprovalJson) -> str:
    when = format_time(approval["createdAt"], "%b %d %H:%M")
    status = approval["label"]["text"].lower()
    parts = (approval["approvalId"], when, status, approval["workspaceName"])
    return "  ".join(filter(None, [*parts, approval["summary"]]))


def format_details(approval: ApprovalJson, lines: list[str]) -> Iterator[str]:
    """Formats a request in full. The facts come last, so that they are next to the question."""
    # With the margin, no line of a file can pass for one of hitch's own.
    yield from (f"| {each}" for each in lines)
    yield ""
    yield format_summary(approval)
    count = "One line" if len(lines) == 1 else f"{len(lines)} lines"
    yield f"Asked by {approval['clientName']}, with {approval['tool']}. {count} above."
    if approval["note"]:
        yield f"Note: {approval['note']}"
    yield from format_outcome(approval)


def format_outcome(approval: ApprovalJson) -> Iterator[str]:
    """Formats what has happened so far, and what an approval would overwrite."""
    yield from filter(None, [OutcomeLabel(**approval["label"]).explanation])
    for change in approval["written"]:
        paths = [f"{each['action']} {each['path']}" for each in change["changes"][:SHOWN_PATHS]]
        paths += [f"and {change['totalChanges'] - len(paths)} more"] * (
            change["totalChanges"] > len(paths)
        )
        yield f"{change['changeId']}{' (undone)' * change['undone']}: {', '.join(paths)}"
    yield from filter(None, [approval.get("warning")])
