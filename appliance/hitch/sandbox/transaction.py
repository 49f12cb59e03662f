"""One command from start to end: take a sandbox, show it the project, run, land."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from hitch.approvals.store import Approvals
from hitch.containers.layers import Store
from hitch.containers.spec import MB
from hitch.policy.schema import View
from hitch.sandbox.controls import Controls
from hitch.sandbox.disk import DiskWatch
from hitch.sandbox.effects import Effect
from hitch.sandbox.git.guard import GitOutcome, inspect_git
from hitch.sandbox.installed import Installed, installed
from hitch.sandbox.landing import Landing, land
from hitch.sandbox.lease import Leased, lease, unavailable
from hitch.sandbox.output import Output
from hitch.sandbox.process import Ending, Limit, Process, request_script
from hitch.sandbox.requests import Request
from hitch.sandbox.sorting import Reason
from hitch.sandbox.views.artifacts import artifacts
from hitch.sandbox.views.sifting import sifted
from hitch.sandbox.views.view import OpenView, finds_other_spellings, opened
from hitch.workspace.changes.changeset import File
from hitch.workspace.changes.gate import Gate
from hitch.workspace.git.standin import place_stand_in
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import Root
from hitch.workspace.survey import Survey, Surveyor


@dataclass(frozen=True)
class Finished:
    ending: Ending
    duration_ms: int
    survey: Survey
    landing: Landing
    # Build output had outgrown its limit, or the disk, and is gone.
    is_output_lost: bool = False


def transact(
    gate: Gate,
    approvals: Approvals | None,
    request: Request,
    output: Output,
    controls: Controls,
    view: View,
) -> Finished:
    workspace, project = request.workspace, request.project
    if request.tree or finds_other_spellings(project):
        view = View.COPY
    try:
        with lease(workspace, project, view) as sandbox:
            dependencies = installed(Store(project.location), sandbox.generation)
            with _shown(request, sandbox, dependencies) as (survey, shown):
                process = Process(sandbox, output, controls)
                started = time.monotonic()
                ending = _run(request, process, shown, dependencies)
                duration_ms = round((time.monotonic() - started) * 1000)
                finished = Finished(ending, duration_ms, survey, Landing())
                if request.tree:
                    return finished
                effects = shown.effects()
                git = inspect_git(sandbox.slot.top / ".git", effects, process.git_trace.take())
                untrusted = list(sifted(effects, dependencies.roots))
                sandbox.confirm()
                return settle(gate, approvals, request, shown.written, untrusted, git, finished)
    except OSError as error:
        raise unavailable(f"{error.strerror or error}, and nothing was kept") from error


def surveyed(request: Request, sandbox: Leased) -> Survey:
    """The project as it is now. The sandbox gets a stand-in repository to match."""
    workspace, store = request.workspace, Store(request.project.location)
    survey = _surveyor(request.project).survey(workspace.again(request.project))
    place_stand_in(workspace, survey, store.git, sandbox.slot.top / ".git")
    return survey


@contextmanager
def _shown(
    request: Request, sandbox: Leased, dependencies: Installed
) -> Iterator[tuple[Survey, OpenView]]:
    """After the wait for a sandbox, so that the view is of this moment."""
    survey, store = surveyed(request, sandbox), Store(request.project.location)
    layers: list[Path] = [sandbox.slot.top, *dependencies.layers]
    with ExitStack() as stack:
        if request.tree:
            layers += [request.tree, *dependencies.generated]
            shown = stack.enter_context(opened(sandbox, None, layers))
        else:
            with artifacts(store).held():
                artifacts(store).reconcile(survey)
                shown = stack.enter_context(opened(sandbox, survey, [*layers, store.output]))
        yield survey, shown


def _run(request: Request, process: Process, shown: OpenView, dependencies: Installed) -> Ending:
    cwd = request.cwd_in_project
    limit_mb = request.workspace.policy.sandbox.disk_mb
    return process.run(
        request_script(dependencies.preamble(cwd), request.argv, cwd),
        DiskWatch(Path(shown.written.path), limit_mb, shown.bytes_before),
        request.timeout_ms / 1000,
    )


def settle(
    gate: Gate,
    approvals: Approvals | None,
    request: Request,
    written: Root,
    untrusted: Sequence[Effect],
    git: GitOutcome,
    finished: Finished,
) -> Finished:
    limits, ending, survey = request.workspace.policy.sandbox, finished.ending, finished.survey
    if any(_size(effect) >= limits.file_mb * MB for effect in untrusted):
        ending = replace(ending, limit=ending.limit or Limit.FILE)
    landing = land(gate, approvals, request, survey, untrusted, git, _withhold(request, ending))
    is_lost = False
    # Half-written output would pass for finished with a build tool that goes by times.
    if untrusted and landing.keeps_output:
        layer = artifacts(Store(request.project.location))
        try:
            layer.keep(survey, written, untrusted, landing.output)
            is_lost = layer.trim(limits.disk_mb)
        except OSError:
            # The changes have landed, so this is no failure of the command.
            is_lost = True
            with suppress(OSError):
                layer.clear()
    return replace(finished, ending=ending, landing=landing, is_output_lost=is_lost)


@lru_cache(maxsize=8)
def _surveyor(project: WorkspacePath) -> Surveyor:
    return Surveyor()


def _size(effect: Effect) -> int:
    return effect.content.size if isinstance(effect.content, File) else 0


def _withhold(request: Request, ending: Ending) -> Reason | None:
    if ending.exit_code is None or ending.limit is Limit.FILE:
        return Reason.UNFINISHED
    return None if request.keep_changes else Reason.NOT_KEPT
