"""A program that stays in its sandbox, while its changes land and its view is kept up to date.

It is always on the copy view: an overlay cannot be masked again once it has been looked into.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch.common.files import remove_tree
from hitch.environments.installed import load_installed
from hitch.gate.apply import Gate
from hitch.gate.approvals.store import ApprovalStore
from hitch.launcher.protocol import ProjectStore
from hitch.policy.schema import View
from hitch.sandbox.backend import (
    ExitStatus,
    ProcessControls,
    SandboxProcess,
    lease_sandbox,
    request_script,
)
from hitch.sandbox.changes import AppliedChanges
from hitch.sandbox.git_guard import inspect_git, is_in_repository
from hitch.sandbox.output import CommandOutput
from hitch.sandbox.request import CommandRequest
from hitch.sandbox.run import CommandOutcome, finish_command, scan_for_sandbox
from hitch.views.build_output import build_output_layer
from hitch.views.copy import CopyView
from hitch.views.disk import DiskWatch
from hitch.views.file_changes import filter_changes
from hitch.views.live import LiveCopyView
from hitch.workspace.root import Root
from hitch.workspace.scanning import Scan

# Is given whatever is written to the sandbox's `status` FIFO.
Listener = Callable[[bytes], None]


class SessionSandbox:
    """For one thread. Closing `stack` removes the sandbox. Any method may raise `OSError`."""

    def __init__(
        self, gate: Gate, approvals: ApprovalStore, request: CommandRequest, stack: ExitStack
    ) -> None:
        self._gate, self._approvals, self._request, self._stack = gate, approvals, request, stack
        self._limit_mb = request.workspace.policy.sandbox.disk_mb
        self._store = ProjectStore(request.project.location)
        self._sandbox = stack.enter_context(
            lease_sandbox(request.workspace, request.project, View.COPY)
        )
        self._dependencies = load_installed(self._store, self._sandbox.generation)
        written = stack.enter_context(closing(Root(str(self._sandbox.copy))))
        with self._layers() as (self._survey, layers):
            fresh = CopyView(written, self._survey, layers)
        self._view = LiveCopyView(fresh)
        self._disk = DiskWatch(Path(written.path), self._limit_mb, fresh.bytes_before)
        self._controls = ProcessControls(is_open=True)
        self.process = SandboxProcess(self._sandbox, CommandOutput(), self._controls)

    def start(self, argv: Sequence[str], listener: Listener) -> None:
        cwd = self._request.cwd_in_project
        script = request_script(self._dependencies.preamble(cwd), argv, cwd)
        self.process.listener = listener
        self._stack.enter_context(self.process.started(script, self._disk, math.inf))

    def send(self, text: str) -> None:
        self._controls.write(text)
        self.process.feed()

    def take_output(self) -> CommandOutput:
        self.process.drain()
        taken, self.process.output = self.process.output, CommandOutput()
        return taken

    def refresh(self) -> None:
        with self._layers() as (survey, layers), self._private_folder() as drafts:
            # Taking a file out of the view would not take it out of the program's memory.
            if survey.rules_digest != self._survey.rules_digest:
                message = "What policy denies in the project has changed."
                raise HitchError(Code.JOB_LOST, message, "Start it again.")
            self._view.refresh(survey, layers, drafts)
            self._survey = survey

    def settle(self, ending: ExitStatus, duration_ms: int) -> CommandOutcome:
        """Land what has changed, as if a command had ended so. `refresh` has to come next."""
        with self._private_folder() as captured:
            found, roots = self._view.effects(), self._dependencies.roots
            # All of .git is captured, so that `refresh` puts all of it back, the index too.
            moving = [each for each in filter_changes(found, roots) if not is_in_repository(each)]
            moving += filter(is_in_repository, found)
            effects = list(self._view.capture(moving, captured, self._limit_mb))
            self.process.drain()
            git = inspect_git(
                self._sandbox.slot.top / ".git", effects, self.process.git_trace.take()
            )
            untrusted = list(filter_changes(effects, roots))
            self._sandbox.confirm()
            finished = CommandOutcome(ending, duration_ms, self._survey, AppliedChanges())
            return finish_command(
                self._gate, self._approvals, self._request, captured, untrusted, git, finished
            )

    @contextmanager
    def _private_folder(self) -> Iterator[Root]:
        """On the view's disk, and out of the sandbox's reach."""
        folder = self._sandbox.slot.folder / "private"
        folder.mkdir()
        try:
            with closing(Root(str(folder))) as root:
                yield root
        finally:
            remove_tree(folder)

    @contextmanager
    def _layers(self) -> Iterator[tuple[Scan, list[Path]]]:
        top = self._sandbox.slot.top
        remove_tree(top / ".git")
        survey = scan_for_sandbox(self._request, self._sandbox)
        with build_output_layer(self._store).held():
            build_output_layer(self._store).reconcile(survey)
            yield survey, [top, *self._dependencies.layers, self._store.output]
