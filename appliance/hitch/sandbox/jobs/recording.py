"""A job's end, as the audit trail has it. The call that started it may have returned long ago."""

from typing import Any

from hitch.audit.entries import Decision, Kind
from hitch.audit.trail import Trail
from hitch.sandbox.jobs.execution import Execution
from hitch.sandbox.requests import Request


def record_end(trail: Trail, request: Request, ended: Execution) -> None:
    details: dict[str, Any] = {"jobId": ended.id, "command": request.argv, "status": ended.status}
    if report := ended.report:
        details |= report.model_dump(include={"exit_code", "withheld"})
    trail.record(
        Kind.JOB,
        workspace=request.workspace,
        decision=Decision.FAILED if ended.failure else Decision.ALLOWED,
        error=ended.failure.error if ended.failure else None,
        duration_ms=report.duration_ms if report else None,
        change_id=ended.change_id,
        details=details,
    )
