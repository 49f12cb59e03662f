"""A program that stays in its sandbox, while its changes land and its view is kept up to date.

It is always on the copy view: an overlay cannot be masked again once it has been looked into.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from hitch.approvals.store import Approvals
from hitch.containers.layers import Store
from hitch.containers.scrap import scrap
from hitch.errors import Code, HitchError
from hitch.policy.schema import View
from hitch.sandbox.controls import Controls
from hitch.sandbox.disk import DiskWatch
from hitch.sandbox.git.guard import inspect_git, is_in_repository
from hitch.sandbox.installed import installed
from hitch.sandbox.landing import Landing
from hitch.sandbox.lease import lease
from hitch.sandbox.output import Output
from hitch.sandbox.process import Ending, Process, request_script
from hitch.sandbox.requests import Request
from hitch.sandbox.transaction import Finished, settle, surveyed
from hitch.sandbox.views.artifacts import artifacts
from hitch.sandbox.views.copy import Copy
from hitch.sandbox.views.live import LiveCopy
from hitch.sandbox.views.sifting import sifted
from hitch.workspace.changes.gate import Gate
from hitch.workspace.root import Root
from hitch.workspace.survey import Survey

# Is given whatever is written to the sandbox's `status` FIFO.
Listener = Callable[[bytes], None]


class Resident:
    """For one thread. Closing `stack` removes the sandbox. Any method may raise `OSError`."""

    def __init__(
        self, gate: Gate, approvals: Approvals, request: Request, stack: ExitStack
    ) -> None:
        self._gate, self._approvals, self._request, self._stack = gate, approvals, request, stack
        self._limit_mb = request.workspace.policy.sandbox.disk_mb
        self._store = Store(request.project.location)
        self._sandbox = stack.enter_context(lease(request.workspace, request.project, View.COPY))
        self._dependencies = installed(self._store, self._sandbox.generation)
        written = stack.enter_context(closing(Root(str(self._sandbox.copy))))
        with self._layers() as (self._survey, layers):
            fresh = Copy(written, self._survey, layers)
        self._view = LiveCopy(fresh)
        self._disk = DiskWatch(Path(written.path), self._limit_mb, fresh.bytes_before)
        self._controls = Controls(is_open=True)
        self.process = Process(self._sandbox, Output(), self._controls)

    def start(self, argv: Sequence[str], listener: Listener) -> None:
        cwd = self._request.cwd_in_project
        script = request_script(self._dependencies.preamble(cwd), argv, cwd)
        self.process.listener = listener
        self._stack.enter_context(self.process.started(script, self._disk, math.inf))

    def send(self, text: str) -> None:
        self._controls.write(text)
        self.process.feed()

    def take_output(self) -> Output:
        self.process.drain()
        taken, self.process.output = self.process.output, Output()
        return taken

    def refresh(self) -> None:
        with self._layers() as (survey, layers), self._private_folder() as drafts:
            # Taking a file out of the view would not take it out of the program's memory.
            if survey.rules_digest != self._survey.rules_digest:
                message = "What policy denies in the project has changed."
                raise HitchError(Code.JOB_LOST, message, "Start it again.")
            self._view.refresh(survey, layers, drafts)
            self._survey = survey

    def settle(self, ending: Ending, duration_ms: int) -> Finished:
        """Land what has changed, as if a command had ended so. `refresh` has to come next."""
        with self._private_folder() as captured:
            found, roots = self._view.effects(), self._dependencies.roots
            # All of .git is captured, so that `refresh` puts all of it back, the index too.
            moving = [each for each in sifted(found, roots) if not is_in_repository(each)]
            moving += filter(is_in_repository, found)
            effects = list(self._view.capture(moving, captured, self._limit_mb))
            self.process.drain()
            git = inspect_git(
                self._sandbox.slot.top / ".git", effects, self.process.git_trace.take()
            )
            untrusted = list(sifted(effects, roots))
            self._sandbox.confirm()
            finished = Finished(ending, duration_ms, self._survey, Landing())
            return settle(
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
            scrap(folder)

    @contextmanager
    def _layers(self) -> Iterator[tuple[Survey, list[Path]]]:
        top = self._sandbox.slot.top
        scrap(top / ".git")
        survey = surveyed(self._request, self._sandbox)
        with artifacts(self._store).held():
            artifacts(self._store).reconcile(survey)
            yield survey, [top, *self._dependencies.layers, self._store.output]
