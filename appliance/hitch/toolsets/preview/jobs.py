"""The job whose pages are shown."""

from hitch.errors import Code, HitchError
from hitch.places import HAS_ENGINE
from hitch.sandbox.jobs.job import Job
from hitch.settings import Settings
from hitch.tools.tool import Call

_SERVE = "Start the server with run_command, with a short wait_ms and a long timeout_ms."
_JOBS_NAMED = 10


def require_browser(settings: Settings) -> None:
    if not HAS_ENGINE:
        message = "Previews need a container engine, and hitch runs without one here."
        raise HitchError(Code.NOT_AVAILABLE, message, "The owner can run `hitch up --docker`.")
    if not settings.preview_image:
        hint = "The owner can run `hitch up`, which builds it. Under Compose there are no previews."
        raise HitchError(Code.NOT_AVAILABLE, "The browser's image has not been built.", hint)


def running(call: Call, untrusted_id: str | None) -> Job:
    if untrusted_id is not None:
        return call.find_job(untrusted_id)
    own = [
        job
        for job in call.services.jobs.running()
        if job.execution.is_visible(call.workspace.id, call.caller.identity)
    ]
    if not own:
        raise HitchError(Code.NOT_FOUND, "No job of yours is running in this workspace.", _SERVE)
    if len(own) > 1:
        named = "; ".join(f"{job.id}: {job.execution.command[:60]}" for job in own[:_JOBS_NAMED])
        raise HitchError(Code.INVALID_ARGUMENTS, "Give job_id: several jobs are running.", named)
    return own[0]


async def sandbox_of(job: Job, deadline: float) -> str:
    """A job that was started a moment ago may have none yet."""
    await job.wait(deadline, lambda: job.is_queued or job.controls.slot is not None)
    if not job.is_running:
        raise HitchError(Code.NOT_FOUND, f"{job.id} has ended; read_job says how.", _SERVE)
    if job.controls.slot is None:
        raise HitchError(Code.BUSY, f"{job.id} has not started yet.", "Try again in a moment.")
    return job.controls.slot
