"""The way to the sandboxes: a request goes in, and a job comes out."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from contextvars import copy_context
from functools import partial

from hitch import relaying
from hitch.approvals.store import Approvals
from hitch.audit.trail import Trail
from hitch.containers.layers import SCRATCH
from hitch.containers.scrap import scrap
from hitch.errors import Code, HitchError
from hitch.policy.schema import SandboxPolicy, Tier
from hitch.sandbox.controls import Controls
from hitch.sandbox.jobs.course import Sequel, begun, ended
from hitch.sandbox.jobs.job import Job
from hitch.sandbox.jobs.jobs import Jobs
from hitch.sandbox.jobs.joining import can_join
from hitch.sandbox.jobs.recording import record_end
from hitch.sandbox.jobs.turns import Turns
from hitch.sandbox.lease import is_launcher_up, lease, unavailable
from hitch.sandbox.output import Output
from hitch.sandbox.probe import Isolation, probe
from hitch.sandbox.requests import Request, is_home
from hitch.sandbox.resident import Resident
from hitch.sandbox.transaction import Finished, transact
from hitch.workspace.changes.gate import Gate
from hitch.workspace.registry import Workspace

LAUNCHER_START_SECONDS = 30

log = logging.getLogger("hitch.jobs")


class Commands:
    def __init__(
        self, gate: Gate, approvals: Approvals, jobs: Jobs, trail: Trail, limits: SandboxPolicy
    ) -> None:
        self.trail = trail
        self._gate = gate
        self._approvals = approvals
        self._limits = limits
        self._jobs = jobs
        self._turns = Turns(limits)
        self._admitting = threading.Lock()
        self._probing = threading.Lock()
        self._isolation: Isolation | None = None

    def start(self) -> None:
        scrap(SCRATCH)
        deadline = time.monotonic() + LAUNCHER_START_SECONDS
        while not is_launcher_up() and time.monotonic() < deadline:
            time.sleep(0.02)
        self.isolation()

    def isolation(self) -> Isolation:
        """A probe that failed on an engine is tried again; any other stands."""
        with self._probing:
            if not (self._isolation and (self._isolation.ok or self.are_absent)):
                self._isolation = probe(self._limits)
            return self._isolation

    @property
    def are_absent(self) -> bool:
        """For as long as this bridge runs, so that its catalogue does not come and go."""
        return self._isolation is not None and self._isolation.kind == "none"

    def require_present(self) -> None:
        if self.are_absent:
            raise HitchError(
                Code.SANDBOX_UNAVAILABLE,
                "Commands are off: this machine has no sandbox for them.",
                "Read, search and patch instead. `hitch status` tells the owner what is missing.",
            )

    def warm(self, workspace: Workspace) -> None:
        """Have sandboxes waiting before the first command."""
        with suppress(HitchError):
            self.require_present()
            top = workspace.top()
            if top.rules.tier is Tier.WRITE_EXEC and not is_home(workspace, top):
                with lease(workspace, top, self.isolation().view):
                    pass

    def submit(
        self,
        request: Request,
        sequel: Sequel | None = None,
        cleanup: Callable[[], object] = lambda: None,
    ) -> Job:
        """`sequel` runs unless the sandbox fails. `cleanup` runs once, last, whatever happens:
        also when the request is refused here."""
        try:
            request.check()
            with self._admitting:
                return self._admit(request, None, sequel, cleanup)
        except BaseException:
            cleanup()
            raise

    def submit_once(
        self, request: Request, call: str, all_workspaces: Iterable[Workspace]
    ) -> tuple[Job, bool]:
        """The job for the call with this digest, and whether it was there already."""
        request.check()
        with self._admitting:
            if original := self._jobs.awaited(call):
                if can_join(original, request.workspace, all_workspaces, self._gate.journal):
                    return original, True
                self._jobs.release(original)
            return self._admit(request, call), False

    def reside(self, request: Request, stack: ExitStack) -> Resident:
        """It takes no turn, so whoever asks has to limit how many there are."""
        request.check()
        if problem := self.isolation().problem:
            raise unavailable(problem)
        return Resident(self._gate, self._approvals, request, stack)

    def stop(self, job: Job) -> None:
        job.controls.stop()
        if work := self._turns.withdraw(job.id):
            work()

    def stop_jobs_of(self, grant_id: str, workspace_id: str | None = None) -> None:
        """Stops a grant's jobs, in one workspace or in all. Their changes are withheld."""
        for job in self._jobs.running():
            run = job.execution
            is_grants = relaying.grant_of(run.grant_id or "") == grant_id
            if is_grants and workspace_id in (None, run.workspace):
                self.stop(job)

    def _admit(
        self,
        request: Request,
        call: str | None,
        sequel: Sequel | None = None,
        cleanup: Callable[[], object] = lambda: None,
    ) -> Job:
        self.require_present()
        self._turns.require_room()
        job = Job(begun(request), Output(), Controls(request.stdin, request.interactive), call)
        self._jobs.begin(job)
        # However much later its changes land, they are on record as this call's.
        work = partial(copy_context().run, self._work, job, request, sequel, cleanup)
        self._turns.enter(job.id, work)
        return job

    def _work(
        self, job: Job, request: Request, sequel: Sequel | None, cleanup: Callable[[], object]
    ) -> None:
        job.is_queued = False
        execution = ended(job, request, partial(self._transact, job, request), sequel)
        try:
            cleanup()
        except Exception:
            log.exception("%s was not cleaned up", job.id)
        # Before the reply, or the caller's next command could find its own place still taken.
        self._turns.leave(job.id)
        record_end(self.trail, request, execution)
        self._jobs.end(job, execution)

    def _transact(self, job: Job, request: Request) -> Finished:
        isolation = self.isolation()
        if isolation.problem:
            raise unavailable(isolation.problem)
        return transact(
            self._gate, self._approvals, request, job.output, job.controls, isolation.view
        )
