"""One command from start to end: take a sandbox, hide, run, land."""

import shlex
import time
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache

from hitch.containers.spec import MB
from hitch.sandbox import mask
from hitch.sandbox.disk import DiskWatch
from hitch.sandbox.effects import Effect, read_upper
from hitch.sandbox.landing import Landing, land
from hitch.sandbox.lease import lease, unavailable
from hitch.sandbox.output import Output
from hitch.sandbox.process import Ending, Limit, Process, request_script
from hitch.sandbox.requests import Request
from hitch.sandbox.sorting import Reason
from hitch.workspace.changes.changeset import File
from hitch.workspace.changes.gate import Gate
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import Root
from hitch.workspace.survey import Survey, Surveyor


@dataclass(frozen=True)
class Finished:
    ending: Ending
    duration_ms: int
    survey: Survey
    landing: Landing


def transact(gate: Gate, request: Request, output: Output) -> Finished:
    workspace, project = request.workspace, request.project
    limits = workspace.policy.sandbox
    cwd = "/".join(request.cwd.parts[len(project.parts) :])
    try:
        with lease(workspace, project) as sandbox, closing(Root(str(sandbox.slot.upper))) as upper:
            # After the wait for a sandbox, so that the mask is of this moment.
            survey = _surveyor(project).survey(workspace.again(project))
            mask.hide(sandbox.slot, survey)
            started = time.monotonic()
            ending = Process(sandbox, output, request.stdin.encode()).run(
                request_script(request.argv, cwd),
                request.timeout_ms / 1000,
                DiskWatch(sandbox.slot.upper, limits.disk_mb),
            )
            duration_ms = round((time.monotonic() - started) * 1000)
            untrusted = read_upper(upper)
            sandbox.confirm()
            if any(_size(effect) >= limits.file_mb * MB for effect in untrusted):
                ending = replace(ending, limit=ending.limit or Limit.FILE)
            summary = shlex.join(request.argv)[:200]
            landing = land(gate, workspace, survey, untrusted, summary, _withhold(request, ending))
    except OSError as error:
        raise unavailable(f"{error.strerror or error}, and nothing was kept") from error
    return Finished(ending, duration_ms, survey, landing)


@lru_cache(maxsize=8)
def _surveyor(project: WorkspacePath) -> Surveyor:
    return Surveyor()


def _size(effect: Effect) -> int:
    return effect.content.size if isinstance(effect.content, File) else 0


def _withhold(request: Request, ending: Ending) -> Reason | None:
    if ending.exit_code is None or ending.limit is Limit.FILE:
        return Reason.UNFINISHED
    return None if request.keep_changes else Reason.NOT_KEPT
