"""One command from start to end: take a sandbox, show it the project, run, land."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from hitch.environments.installed import InstalledDependencies, load_installed
from hitch.gate.apply import Gate
from hitch.gate.approvals.store import ApprovalStore
from hitch.git.filtered.cache import link_filtered_repository
from hitch.launcher.containers.spec import MB
from hitch.launcher.protocol import ProjectStore
from hitch.policy.schema import View
from hitch.sandbox.backend import (
    ExitStatus,
    LeasedSandbox,
    ProcessControls,
    SandboxLimit,
    SandboxProcess,
    lease_sandbox,
    request_script,
    sandbox_unavailable,
)
from hitch.sandbox.changes import AppliedChanges, WithholdReason, apply_changes
from hitch.sandbox.git_guard import GitOutcome, inspect_git
from hitch.sandbox.output import CommandOutput
from hitch.sandbox.request import CommandRequest
from hitch.views.build_output import build_output_layer
from hitch.views.disk import DiskWatch
from hitch.views.file_changes import FileChange, filter_changes
from hitch.views.view import OpenView, ignores_case, open_view
from hitch.workspace.changeset import FileContent
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import Root
from hitch.workspace.scanning import Scan, Scanner


@dataclass(frozen=True)
class CommandOutcome:
    ending: ExitStatus
    duration_ms: int
    survey: Scan
    landing: AppliedChanges
    # Build output had outgrown its limit, or the disk, and is gone.
    is_output_lost: bool = False


def run_in_sandbox(
    gate: Gate,
    approvals: ApprovalStore | None,
    request: CommandRequest,
    output: CommandOutput,
    controls: ProcessControls,
    view: View,
) -> CommandOutcome:
    workspace, project = request.workspace, request.project
    if request.tree or ignores_case(project):
        view = View.COPY
    try:
        with lease_sandbox(workspace, project, view) as sandbox:
            dependencies = load_installed(ProjectStore(project.location), sandbox.generation)
            with _shown(request, sandbox, dependencies) as (survey, shown):
                process = SandboxProcess(sandbox, output, controls)
                started = time.monotonic()
                ending = _run(request, process, shown, dependencies)
                duration_ms = round((time.monotonic() - started) * 1000)
                finished = CommandOutcome(ending, duration_ms, survey, AppliedChanges())
                if request.tree:
                    return finished
                effects = shown.effects()
                git = inspect_git(sandbox.slot.top / ".git", effects, process.git_trace.take())
                untrusted = list(filter_changes(effects, dependencies.roots))
                sandbox.confirm()
                return finish_command(
                    gate, approvals, request, shown.written, untrusted, git, finished
                )
    except OSError as error:
        raise sandbox_unavailable(f"{error.strerror or error}, and nothing was kept") from error


def scan_for_sandbox(request: CommandRequest, sandbox: LeasedSandbox) -> Scan:
    """The project as it is now. The sandbox gets a stand-in repository to match."""
    workspace, store = request.workspace, ProjectStore(request.project.location)
    survey = _surveyor(request.project).survey(workspace.recheck(request.project))
    link_filtered_repository(workspace, survey, store.git, sandbox.slot.top / ".git")
    return survey


@contextmanager
def _shown(
    request: CommandRequest, sandbox: LeasedSandbox, dependencies: InstalledDependencies
) -> Iterator[tuple[Scan, OpenView]]:
    """After the wait for a sandbox, so that the view is of this moment."""
    survey, store = scan_for_sandbox(request, sandbox), ProjectStore(request.project.location)
    layers: list[Path] = [sandbox.slot.top, *dependencies.layers]
    with ExitStack() as stack:
        if request.tree:
            layers += [request.tree, *dependencies.generated]
            shown = stack.enter_context(open_view(sandbox, None, layers))
        else:
            with build_output_layer(store).held():
                build_output_layer(store).reconcile(survey)
                shown = stack.enter_context(open_view(sandbox, survey, [*layers, store.output]))
        yield survey, shown


def _run(
    request: CommandRequest,
    process: SandboxProcess,
    shown: OpenView,
    dependencies: InstalledDependencies,
) -> ExitStatus:
    cwd = request.cwd_in_project
    limit_mb = request.workspace.policy.sandbox.disk_mb
    return process.run(
        request_script(dependencies.preamble(cwd), request.argv, cwd),
        DiskWatch(Path(shown.written.path), limit_mb, shown.bytes_before),
        request.timeout_ms / 1000,
    )


def finish_command(
    gate: Gate,
    approvals: ApprovalStore | None,
    request: CommandRequest,
    written: Root,
    untrusted: Sequence[FileChange],
    git: GitOutcome,
    finished: CommandOutcome,
) -> CommandOutcome:
    limits, ending, survey = request.workspace.policy.sandbox, finished.ending, finished.survey
    if any(_size(effect) >= limits.file_mb * MB for effect in untrusted):
        ending = replace(ending, limit=ending.limit or SandboxLimit.FILE)
    landing = apply_changes(
        gate, approvals, request, survey, untrusted, git, _withhold(request, ending)
    )
    is_lost = False
    # Half-written output would pass for finished with a build tool that goes by times.
    if untrusted and landing.keeps_output:
        layer = build_output_layer(ProjectStore(request.project.location))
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
def _surveyor(project: WorkspacePath) -> Scanner:
    return Scanner()


def _size(effect: FileChange) -> int:
    return effect.content.size if isinstance(effect.content, FileContent) else 0


def _withhold(request: CommandRequest, ending: ExitStatus) -> WithholdReason | None:
    if ending.exit_code is None or ending.limit is SandboxLimit.FILE:
        return WithholdReason.UNFINISHED
    return None if request.keep_changes else WithholdReason.NOT_KEPT
