"""Runs one command from start to end: open a sandbox, run the process, apply its changes."""

import time
from dataclasses import dataclass, field, replace

from hitch.drafts.draft import Draft
from hitch.gate.apply import Gate
from hitch.gate.approvals.store import ApprovalStore
from hitch.launcher.containers.spec import MB
from hitch.sandbox.backend import (
    TICK_SECONDS,
    ExitStatus,
    HiddenFileError,
    ProcessControls,
    ProcessSpec,
    Sandbox,
    SandboxBackend,
    SandboxLimit,
    SandboxProcess,
    SandboxSpec,
    sandbox_unavailable,
)
from hitch.sandbox.changes import AppliedChanges, apply_changes
from hitch.sandbox.classification import WithholdReason
from hitch.sandbox.draft_changes import apply_draft_changes
from hitch.sandbox.git_guard import inspect_git
from hitch.sandbox.output import CommandOutput
from hitch.sandbox.request import CommandRequest
from hitch.snapshots.file_changes import UntrustedChange, without_git_bookkeeping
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
    # It was stopped because policy had started to hide one of its files.
    had_hidden_file: bool = False
    # What a command that ran git should know about its repository.
    repository_note: str | None = None


@dataclass(frozen=True)
class CommandRunner:
    backend: SandboxBackend
    gate: Gate
    # With None, as in the probe, the owner is not asked about what is withheld.
    approvals: ApprovalStore | None

    def run(
        self,
        request: CommandRequest,
        output: CommandOutput,
        controls: ProcessControls,
        loopback_of: str | None = None,
    ) -> CommandOutcome:
        """Runs the command in a new sandbox, and writes its permitted changes.

        `loopback_of` is the sandbox of the job that the request connects to.
        """
        spec = SandboxSpec(
            request.workspace,
            request.project,
            request.commit_folder,
            is_long_lived=request.interactive,
            loopback_of=loopback_of,
        )
        cwd, timeout = request.cwd_in_project, request.timeout_ms / 1000
        try:
            with self.backend.open(spec) as sandbox:
                started = time.monotonic()
                process = sandbox.start(ProcessSpec(request.argv, cwd, timeout, output, controls))
                try:
                    while not (ending := process.advance(TICK_SECONDS)):
                        sandbox.sync_from_workspace()  # Later edits reach a running command.
                    if request.commit_folder:  # It only checked a commit that is to be made.
                        return _finish_without_changes(sandbox, ending, _elapsed_ms(started))
                    return self.finish(request, sandbox, ending, _elapsed_ms(started))
                except HiddenFileError:
                    return _stop_for_hidden_file(sandbox, process, _elapsed_ms(started))
        except OSError as error:
            raise sandbox_unavailable(f"{error.strerror or error}, and nothing was kept") from error

    def finish(
        self, request: CommandRequest, sandbox: Sandbox, ending: ExitStatus, duration_ms: int
    ) -> CommandOutcome:
        """Reads the sandbox's changes, applies the permitted ones, and keeps the build output."""
        with sandbox.read_changes() as found:
            repository, git_use = found.repository, found.untrusted_git_use
            untrusted = without_git_bookkeeping(found.untrusted_files, repository.roots)
            sandbox.check_alive()
            max_bytes = request.workspace.policy.sandbox.file_mb * MB
            if any(_file_size(each) >= max_bytes for each in untrusted):
                ending = replace(ending, limit=ending.limit or SandboxLimit.FILE)
            withhold = _reason_to_withhold_all(request, ending)
            if isinstance(draft := request.workspace, Draft):
                applied = apply_draft_changes(draft, request, sandbox.scan, found, withhold)
            else:
                # The guard needs git's own files too, to see a new commit or stash.
                git = inspect_git(repository, found.untrusted_files, git_use)
                applied = apply_changes(
                    self.gate, self.approvals, request, sandbox.scan, untrusted, git, withhold
                )
            is_lost = False
            # A build tool that compares modification times would take half-written output for
            # finished, so output is kept only together with the other changes.
            if untrusted and applied.keeps_build_output:
                is_lost = not sandbox.keep_build_output(
                    untrusted, applied.build_output, applied.touched
                )
        note = repository.note if git_use.ran else None
        return CommandOutcome(
            ending, duration_ms, sandbox.scan, applied, is_lost, repository_note=note
        )


def _finish_without_changes(
    sandbox: Sandbox, ending: ExitStatus, duration_ms: int
) -> CommandOutcome:
    with sandbox.read_changes() as found:
        note = found.repository.note if found.untrusted_git_use.ran else None
    return CommandOutcome(ending, duration_ms, sandbox.scan, repository_note=note)


def _stop_for_hidden_file(
    sandbox: Sandbox, process: SandboxProcess, duration_ms: int
) -> CommandOutcome:
    """Kills the process. Its output and its changes may hold that file, so neither is kept."""
    process.output.discard()
    try:
        ending = process.kill(None)
    finally:
        process.output.discard()
    return CommandOutcome(ending, duration_ms, sandbox.scan, had_hidden_file=True)


def _elapsed_ms(started: float) -> int:
    return round((time.monotonic() - started) * 1000)


def _file_size(change: UntrustedChange) -> int:
    return change.content.size if isinstance(change.content, FileContent) else 0


def _reason_to_withhold_all(request: CommandRequest, ending: ExitStatus) -> WithholdReason | None:
    if ending.exit_code is None or ending.limit is SandboxLimit.FILE:
        return WithholdReason.UNFINISHED
    return None if request.keep_changes else WithholdReason.NOT_KEPT
