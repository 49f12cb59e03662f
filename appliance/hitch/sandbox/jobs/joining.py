"""When a call is the repetition of one whose result never arrived."""

import hashlib
import time
from collections.abc import Iterable

from hitch.sandbox.jobs.execution import Status
from hitch.sandbox.jobs.freshness import changed_since, is_overtaken
from hitch.sandbox.jobs.job import Job
from hitch.sandbox.requests import Request
from hitch.workspace.changes.journal import Journal
from hitch.workspace.registry import Workspace

# How long a result waits for a repeated call. Later, the same words are a new wish.
AWAITED_SECONDS = 600


def call_digest(grant_id: str, request: Request, interactive: bool | None) -> str:
    """`interactive` as it was given: its default follows wait_ms, in which a repeat may differ."""
    place = (grant_id, request.workspace.id, request.cwd.parts)
    options = (request.stdin, request.timeout_ms, request.keep_changes, interactive)
    return hashlib.sha256(ascii((place, request.argv, options)).encode()).hexdigest()


def can_join(
    job: Job, workspace: Workspace, all_workspaces: Iterable[Workspace], journal: Journal
) -> bool:
    run = job.execution
    if run.failure or run.status is Status.STOPPED or job.controls.is_stopped:
        return False
    if run.ended_ns and time.time_ns() - run.ended_ns > AWAITED_SECONDS * 10**9:
        return False
    if is_overtaken(workspace, all_workspaces, journal, run):
        return False
    # An edit by the owner does not show that the call is new, so it makes no write happen twice.
    has_written_nothing = run.ended_ns is not None and run.change_id is None
    return not (has_written_nothing and changed_since(workspace, journal, run))
