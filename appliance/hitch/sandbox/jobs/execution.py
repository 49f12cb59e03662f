"""The record of one thing that ran. It is stored, so a field that is added needs a default."""

from enum import StrEnum
from typing import Any

from hitch.errors import Code, HitchError
from hitch.identity import Identity
from hitch.sandbox.report import Report
from hitch.values import Value

_MAX_MESSAGE_CHARS = 2000


class Status(StrEnum):
    RUNNING = "running"
    OK = "ok"
    FAILED = "failed"
    TIMEOUT = "timeout"
    STOPPED = "stopped"
    # It could not run, or its sandbox broke.
    BLOCKED = "blocked"
    # hitch stopped while it ran.
    LOST = "lost"
    # A local agent reported it, and did not say.
    UNKNOWN = "unknown"


class Testing(StrEnum):
    # Exit code 0 means that the tests passed.
    DECISIVE = "decisive"
    # As in `pytest | tail`: the exit code may be another program's.
    MASKED = "masked"


class Failure(Value):
    error: Code
    message: str
    hint: str

    @classmethod
    def of(cls, error: HitchError) -> "Failure":
        return cls(error=error.code, message=error.message[:_MAX_MESSAGE_CHARS], hint=error.hint)


class Execution(Value):
    id: str
    workspace: str
    # The grant that ran it, or the owner. None in a report, and in a record of format 1.
    grant_id: str | None = None
    command: str
    # From the workspace's root.
    cwd: str = "."
    project: str = "."
    started_ns: int
    ended_ns: int | None = None
    status: Status = Status.RUNNING
    # None for a command that runs no tests.
    testing: Testing | None = None
    # The test runner's own summary.
    tests: str | None = None
    changed_files: int = 0
    output_bytes: int = 0
    notes: str | None = None
    # For work that a local agent did, and reported.
    reported_by: str | None = None
    task_id: str | None = None
    iteration: int | None = None
    report: Report | None = None
    failure: Failure | None = None
    sequel: dict[str, Any] | None = None

    @property
    def change_id(self) -> str | None:
        return self.report.change_id if self.report else None

    @property
    def is_shared(self) -> bool:
        """A local agent's report is for every client of the workspace."""
        return self.reported_by is not None

    def is_visible(self, workspace_id: str, identity: Identity) -> bool:
        return self.workspace == workspace_id and (self.is_shared or identity.owns(self.grant_id))
