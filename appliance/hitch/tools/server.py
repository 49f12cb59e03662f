"""The tool that describes the running hitch. No tool can change or update it."""

from hitch import __version__
from hitch.common import replies
from hitch.common.callers import Scope
from hitch.common.values import Omissible, Value
from hitch.common.version import RunningCode
from hitch.policy.schema import Tier, Toolset
from hitch.sandbox.jobs.job import Job
from hitch.sandbox.probe import IsolationReport
from hitch.tools.framework.tool import Arguments, Call, tool

MAX_JOBS = 8
COMMAND_CHARS = 100

_LIMITS = ("memory_mb", "cpus", "processes", "scratch_mb", "file_mb", "disk_mb", "project_mb")
_STALE = "Tell the owner to run `hitch upgrade` or `hitch up`. You cannot update hitch."


class IsolationSummary(Value):
    kind: str
    # Whether each passed. The reason for a failure may name the host's paths, so it is left out.
    checks: dict[str, bool]
    not_enforced: tuple[str, ...]


class RunningJob(Value):
    job_id: str
    command: str
    # These are missing while it is queued, or if its sandbox does not answer.
    processes: Omissible[tuple[str, ...]] = None
    process_count: Omissible[int] = None
    ports: Omissible[tuple[int, ...]] = None


class ServerInfo(Value):
    version: str
    newer_installed: bool
    tier: Tier
    # By policy key.
    limits: dict[str, int | float]
    toolsets: tuple[Toolset, ...]
    # Missing until the probe has run.
    isolation: Omissible[IsolationSummary] = None
    # Missing for a caller that may not read jobs.
    jobs: Omissible[list[RunningJob]] = None
    note: Omissible[str] = None


@tool("Describe hitch", Scope.READ)
def server_info(call: Call, arguments: Arguments) -> ServerInfo:
    """Gives hitch's version, limits and isolation, and your running jobs' processes and ports."""
    services, policy = call.services, call.services.settings.policy
    is_stale = services.toolset_state.shared(RunningCode).is_stale()
    notes, jobs = [_STALE] if is_stale else [], None
    if call.may_use("execution_summary", Scope.EXECUTION):
        place, identity = call.workspace.id, call.caller.identity
        own = [job for job in services.jobs.running() if job.record.is_visible(place, identity)]
        jobs = [_describe_job(call, job) for job in own[:MAX_JOBS]]
        if len(own) > MAX_JOBS:
            notes.append(f"{len(own) - MAX_JOBS} more jobs run: see execution_summary.")
    limits = {f"sandbox.{k}": getattr(policy.sandbox, k) for k in (*_LIMITS, "running", "queued")}
    report = services.commands.isolation.latest
    return ServerInfo(
        version=__version__,
        newer_installed=is_stale,
        tier=call.workspace.tier,
        limits=limits | {"imports.file_mb": policy.imports.file_mb},
        toolsets=policy.toolsets,
        isolation=_summarize_isolation(report) if report else None,
        jobs=jobs,
        note=" ".join(notes) or None,
    )


def _summarize_isolation(report: IsolationReport) -> IsolationSummary:
    checks = {check.name: check.ok for check in report.checks}
    return IsolationSummary(kind=report.kind, checks=checks, not_enforced=report.not_enforced)


def _describe_job(call: Call, job: Job) -> RunningJob:
    slot, command = job.controls.slot, replies.head(job.record.command, COMMAND_CHARS)
    activity = call.services.commands.runner.backend.inspect(slot) if slot else None
    return RunningJob(job_id=job.id, command=command, **dict(activity or {}))
