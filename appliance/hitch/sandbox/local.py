"""The back end for this machine: a container or bubblewrap from the launcher, on a working copy.

The bridge fills the working copy before the process starts, reads the changes from it, and resets
it once the reply has gone.
"""

import logging
import os
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from hitch.common.errors import HitchError
from hitch.common.locations import HAS_ENGINE
from hitch.environments.installed import InstalledDependencies
from hitch.launcher.containers.spec import MB
from hitch.launcher.protocol import (
    PROBE,
    SCRATCH,
    LeaseRequest,
    SandboxActivity,
)
from hitch.policy.schema import SandboxPolicy
from hitch.sandbox.backend import (
    NO_ROUTE,
    Guarantee,
    IsolationKind,
    ProcessSpec,
    Sandbox,
    SandboxChanges,
    SandboxSpec,
)
from hitch.sandbox.launcher_client import (
    LeasedSandbox,
    LeaseSource,
    request_activity,
)
from hitch.sandbox.shell import FifoTransport, ShellProcess
from hitch.sandbox.synced import SyncedSandbox, choose_contents, load_dependencies, prepare_volumes
from hitch.snapshots.capture import capture_changes
from hitch.snapshots.copy_pool import CopyPool, ReservedCopy
from hitch.snapshots.disk import DiskWatch, size_of
from hitch.snapshots.working_copy import WorkingCopy
from hitch.workspace.root import Root

MAX_CLEANERS = 16
# The clean-up waits this long, or it would compete with the reply for the processor.
REPLY_FIRST_SECONDS = 0.02

log = logging.getLogger("hitch.sandbox")


class LocalBackend:
    kind: IsolationKind = "container" if HAS_ENGINE else "bubblewrap"
    can_share_loopback = can_forward_ports = HAS_ENGINE
    scratch_folder = SCRATCH
    probe_folder = PROBE

    def __init__(self, copies: CopyPool, limits: SandboxPolicy) -> None:
        self._copies = copies
        self._leases = LeaseSource(leases_ahead=limits.waiting > 0)
        self._cleaners = ThreadPoolExecutor(MAX_CLEANERS)

    def start(self) -> None:
        prepare_volumes(self._copies)

    def list_guarantees(self, limits: SandboxPolicy) -> Iterator[Guarantee]:
        yield NO_ROUTE
        yield Guarantee("ownership", "commands run as the owner", {"Uid": os.getuid()})
        if HAS_ENGINE:
            facts = {"memory": limits.memory_mb * MB, "processes": limits.processes}
            yield Guarantee("limits", "the engine enforces memory and process limits", facts)
        else:
            guarded = {"kernel": "closed", "Seccomp": 2}
            yield Guarantee("kernel", "its settings and calls are guarded", guarded)
            yield Guarantee("limits", "a file's size is limited", {"file": limits.file_mb * MB})

    def inspect(self, slot: str) -> SandboxActivity | None:
        return request_activity(slot)

    def warm(self, spec: SandboxSpec) -> None:
        """Fills a working copy. Ending the lease has the launcher keep sandboxes ready on it."""
        with suppress(HitchError, OSError), self.open(spec):
            pass  # A command gets the same error, and its hint.

    @contextmanager
    def open(self, spec: SandboxSpec) -> Iterator[Sandbox]:
        """Takes a working copy, leases a container that has it mounted, and fills the copy."""
        reserved = self._copies.take(spec.workspace, spec.project)
        try:
            installed = load_dependencies(spec)
            installed.require_permitted(spec.workspace.policy.sandbox)
            lease = self._leases.take(_describe_lease(reserved, installed, spec.loopback_of))
        except BaseException:
            self._give_back(spec, reserved)
            raise
        try:
            with ExitStack() as stack:
                sandbox = _LocalSandbox(spec, reserved, installed, lease, stack)
                sandbox.fill()
                if spec.is_long_lived and not self._copies.has_spare(reserved):
                    # So that a command beside this one need not wait for a copy to be filled.
                    spare = SandboxSpec(spec.workspace, spec.project)
                    threading.Thread(target=self.warm, args=[spare], daemon=True).start()
                yield sandbox
        finally:
            if spec.is_probe:
                lease.close()
                self._give_back(spec, reserved)
            else:
                self._copies.start_cleaning(reserved)
                self._cleaners.submit(self._clean, spec, reserved, lease)

    def _give_back(self, spec: SandboxSpec, reserved: ReservedCopy) -> None:
        self._copies.give_back(reserved, keep=not spec.is_probe)
        if spec.is_probe:
            self._copies.reclaim()

    def _clean(self, spec: SandboxSpec, reserved: ReservedCopy, lease: LeasedSandbox) -> None:
        """Resets a used copy. If this fails or is cut short, the next command finishes it."""
        try:
            self._copies.wait_until_wanted(reserved, REPLY_FIRST_SECONDS)
            with closing(lease):
                lease.kill()
            copy, installed = reserved.open(), load_dependencies(spec)
            contents = choose_contents(replace(spec, commit_folder=None), installed)
            reserved.files.fill(copy, contents, poll=False)
            if copy.verify(should_stop=partial(self._copies.is_wanted, reserved)):
                reserved.files.fill(copy, contents, poll=False)
            self._leases.lease_ahead(_describe_lease(reserved, installed))
        except (HitchError, OSError) as error:
            log.info("A working copy is left for its next command to reset: %s", error)
        finally:
            self._copies.give_back(reserved)


def _describe_lease(
    reserved: ReservedCopy, installed: InstalledDependencies, loopback_of: str | None = None
) -> LeaseRequest:
    return LeaseRequest(
        copy_number=reserved.number, environment=installed.environment, loopback_of=loopback_of
    )


class _LocalSandbox(SyncedSandbox):
    _copy: WorkingCopy

    def __init__(
        self,
        spec: SandboxSpec,
        reserved: ReservedCopy,
        installed: InstalledDependencies,
        lease: LeasedSandbox,
        stack: ExitStack,
    ) -> None:
        super().__init__(spec, reserved.files, reserved.open(), installed)
        self._lease, self._stack = lease, stack

    def start(self, process: ProcessSpec) -> ShellProcess:
        disk = DiskWatch(Path(self._copy.root.path), self._limit_mb, self._measure_layers)
        transport = FifoTransport(self._lease, disk.is_exceeded, self._stack)
        return self._start_shell(process, transport)

    @contextmanager
    def read_changes(self) -> Iterator[SandboxChanges]:
        self._check_rules_at_exit()
        untrusted = self._copy.read_changes(self._installed.roots, self._spec.is_session)
        with ExitStack() as stack:
            if self._spec.is_session:
                folder = stack.enter_context(tempfile.TemporaryDirectory(dir=SCRATCH))
                into = stack.enter_context(closing(Root(folder)))
                untrusted = list(capture_changes(self._copy, untrusted, into, self._limit_mb))
                self._process.read_output()
            yield SandboxChanges(untrusted, self._process.git_trace.take(), self._filled.repository)

    def check_alive(self) -> None:
        self._lease.check_alive()

    def _measure_layers(self) -> int:
        return sum(size_of(layer.folder) for layer in self._filled.stack.layers)
