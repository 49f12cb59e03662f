"""Runs one command from start to end: open a sandbox, run the process, apply its changes."""

import time
from dataclasses import dataclass, field, replace

from hitch.gate.apply import Gate
from hitch.gate.approvals.store import ApprovalStore
from hitch.launcher.containers.spec import MB
from hitch.policy.schema import View
from hitch.sandbox.backend import (
    TICK_SECONDS,
    ExitStatus,
    ProcessControls,
    ProcessSpec,
    Sandbox,
    SandboxBackend,
    SandboxLimit,
    SandboxSpec,
    sandbox_unavailable,
)
from hitch.sandbox.changes import AppliedChanges, WithholdReason, apply_changes
from hitch.sandbox.git_guard import inspect_git
from hitch.sandbox.output import CommandOutput
from hitch.sandbox.request import CommandRequest
from hitch.views.file_changes import FileChange, filter_changes
from hitch.workspace.changeset import FileContent
from hitch.workspace.scanning import Scan


@dataclass(frozen=True)
class CommandOutcome:
    """All that happened to a command. `report.py` turns it into the reply."""

    ending: ExitStatus
    duration_ms: int
    # The files that the command started from.
    scan: Scan
    changes: AppliedChanges = field(default_factory=AppliedChanges)
    # The project's build output outgrew its limit, or the disk, and was dropped.
    is_output_lost: bool = False


@dataclass(frozen=True)
class CommandRunner:
    backend: SandboxBackend
    gate: Gate
    # With None, as in the probe, the owner is not asked about what is withheld.
    approvals: ApprovalStore | None

    def run(
        self, request: CommandRequest, view: View, output: CommandOutput, controls: ProcessControls
    ) -> CommandOutcome:
        spec = SandboxSpec(request.workspace, request.project, view, request.tree)
        cwd, timeout = request.cwd_in_project, request.timeout_ms / 1000
        try:
            with self.backend.open(spec) as sandbox:
                started = time.monotonic()
                process = sandbox.start(ProcessSpec(request.argv, cwd, timeout, output, controls))
                while not (ending := process.advance(TICK_SECONDS)):
                    pass
                duration_ms = round((time.monotonic() - started) * 1000)
                if request.tree:
                    return CommandOutcome(ending, duration_ms, sandbox.scan)
                return self.finish(request, sandbox, ending, duration_ms)
        except OSError as error:
            raise sandbox_unavailable(f"{error.strerror or error}, and nothing was kept") from error

    def finish(
        self, request: CommandRequest, sandbox: Sandbox, ending: ExitStatus, duration_ms: int
    ) -> CommandOutcome:
        """Reads the sandbox's changes, applies the permitted ones, and keeps the build output."""
        with sandbox.read_changes() as found:
            git = inspect_git(found.repository, found.untrusted_files, found.untrusted_git_use)
            untrusted = list(filter_changes(found.untrusted_files, found.dependency_folders))
            sandbox.check_alive()
            max_bytes = request.workspace.policy.sandbox.file_mb * MB
            if any(_file_size(each) >= max_bytes for each in untrusted):
                ending = replace(ending, limit=ending.limit or SandboxLimit.FILE)
            withhold = _reason_to_withhold_all(request, ending)
            applied = apply_changes(
                self.gate, self.approvals, request, sandbox.scan, untrusted, git, withhold
            )
            is_lost = False
            # A build tool that compares modification times would take half-written output for
            # finished, so output is kept only together with the other changes.
            if untrusted and applied.keeps_output:
                is_lost = not sandbox.keep_build_output(untrusted, applied.output)
        return CommandOutcome(ending, duration_ms, sandbox.scan, applied, is_lost)


def _file_size(change: FileChange) -> int:
    return change.content.size if isinstance(change.content, FileContent) else 0


def _reason_to_withhold_all(request: CommandRequest, ending: ExitStatus) -> WithholdReason | None:
    if ending.exit_code is None or ending.limit is SandboxLimit.FILE:
        return WithholdReason.UNFINISHED
    return None if request.keep_changes else WithholdReason.NOT_KEPT
