"""The queue in front of the sandboxes."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from hitch.containers.layers import SCRATCH
from hitch.containers.scrap import scrap
from hitch.errors import Code, HitchError
from hitch.policy.schema import SandboxPolicy, Tier
from hitch.sandbox.lease import is_launcher_up, lease, unavailable
from hitch.sandbox.output import Output
from hitch.sandbox.probe import Isolation, probe
from hitch.sandbox.report import Report, report
from hitch.sandbox.requests import Request, is_home
from hitch.sandbox.transaction import transact
from hitch.workspace.changes.gate import Gate
from hitch.workspace.registry import Workspace

LAUNCHER_START_SECONDS = 30


class Commands:
    def __init__(self, gate: Gate, limits: SandboxPolicy) -> None:
        self._gate = gate
        self._limits = limits
        self._workers = ThreadPoolExecutor(limits.running)
        self._places = threading.Semaphore(limits.running + limits.queued)
        self._probing = threading.Lock()
        self._isolation: Isolation | None = None

    def start(self) -> None:
        scrap(SCRATCH)
        deadline = time.monotonic() + LAUNCHER_START_SECONDS
        while not is_launcher_up() and time.monotonic() < deadline:
            time.sleep(0.02)
        self.isolation()

    def isolation(self) -> Isolation:
        """A probe that failed is tried again; one that passed stands."""
        with self._probing:
            if not (self._isolation and self._isolation.ok):
                self._isolation = probe(self._limits)
            return self._isolation

    def warm(self, workspace: Workspace) -> None:
        """Have sandboxes waiting before the first command."""
        with suppress(HitchError):
            top = workspace.top()
            if top.rules.tier is Tier.WRITE_EXEC and not is_home(workspace, top):
                with lease(workspace, top, self.isolation().view):
                    pass

    def submit(self, request: Request) -> Future[Report]:
        request.check()
        if not self._places.acquire(blocking=False):
            message = f"{self._limits.running} commands are running and the queue is full."
            raise HitchError(Code.BUSY, message, "Wait for one to finish, then try again.")
        return self._workers.submit(self._run, request)

    def _run(self, request: Request) -> Report:
        try:
            if failed := [check.detail for check in self.isolation().checks if not check.ok]:
                raise unavailable(failed[0].removeprefix("No sandbox: "))
            output = Output()
            return report(
                request, output, transact(self._gate, request, output, self.isolation().view)
            )
        finally:
            self._places.release()
