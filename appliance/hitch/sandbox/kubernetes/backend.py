"""Opens sandboxes in a cluster. It implements `sandbox/backend.py`."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from hitch.common.errors import HitchError
from hitch.environments.installed import InstalledDependencies
from hitch.launcher.containers.spec import MB
from hitch.launcher.protocol import PROBE, SCRATCH, SandboxActivity
from hitch.policy.schema import SandboxPolicy
from hitch.sandbox.backend import (
    NO_ROUTE,
    Guarantee,
    IsolationKind,
    ProcessSpec,
    Sandbox,
    SandboxChanges,
    SandboxSpec,
    sandbox_unavailable,
)
from hitch.sandbox.kubernetes.connection import PodConnection, PodFailure, PodRefused
from hitch.sandbox.kubernetes.pool import PodPool, ProjectPod
from hitch.sandbox.launcher_client import request_activity
from hitch.sandbox.shell import ShellProcess
from hitch.sandbox.synced import SyncedSandbox, load_dependencies, prepare_volumes
from hitch.snapshots.copy_pool import CopyPool
from hitch.workspace.root import Root


class KubernetesBackend:
    kind: IsolationKind = "kubernetes"
    can_share_loopback = True
    can_forward_ports = False
    scratch_folder = SCRATCH
    probe_folder = PROBE

    def __init__(self, copies: CopyPool, limits: SandboxPolicy) -> None:
        self._copies, self._pool = copies, PodPool(copies, limits)
        # The pods of the open sandboxes, by slot.
        self._open: dict[str, PodConnection] = {}
        self._tried_listeners = 0

    def start(self) -> None:
        prepare_volumes(self._copies)
        self._pool.start()

    def list_guarantees(self, limits: SandboxPolicy) -> Iterator[Guarantee]:
        if tried := self._tried_listeners:
            # The agent's own proof has passed, or no command would have run.
            yield Guarantee("network", f"a pod reaches none of {tried} listeners nearby", {})
        else:
            yield NO_ROUTE
        yield Guarantee("ownership", "commands do not run as root", {"is_root": "no"})
        facts = {"memory": limits.memory_mb * MB, "user_processes": limits.processes}
        facts["file"] = limits.file_mb * MB
        yield Guarantee("limits", "the node enforces memory, process and file limits", facts)

    def inspect(self, slot: str) -> SandboxActivity | None:
        return request_activity(slot)

    def warm(self, spec: SandboxSpec) -> None:
        with suppress(HitchError, OSError):  # A command gets the same error, and its hint.
            self._pool.fill(spec, load_dependencies(spec))

    @contextmanager
    def open(self, spec: SandboxSpec) -> Iterator[Sandbox]:
        installed = load_dependencies(spec)
        installed.require_permitted(spec.workspace.policy.sandbox)
        with ExitStack() as stack:
            try:
                pod, sandbox = self._get_sandbox(spec, installed)
            except PodFailure as failure:
                raise sandbox_unavailable(str(failure)) from failure
            stack.enter_context(pod.stack)
            connection = self._open[pod.connection.lease.slot] = pod.connection
            stack.callback(self._open.pop, connection.lease.slot)
            self._tried_listeners = connection.tried_listeners
            if spec.loopback_of:
                if not (job := self._open.get(spec.loopback_of)):
                    raise sandbox_unavailable("the job to connect to has ended")
                connection.join(job)
            if not spec.is_probe:
                self._pool.fill(spec, installed)
            yield sandbox
        if sandbox.has_changes:
            self._pool.refresh(spec, installed)

    def _get_sandbox(
        self, spec: SandboxSpec, installed: InstalledDependencies
    ) -> tuple[ProjectPod, "_PodSandbox"]:
        """No command has been sent yet, so a waiting pod that has died can be replaced."""
        try:
            if pod := self._pool.take(spec, installed):
                return pod, _fill(spec, pod, installed)
        except PodRefused:
            raise
        except PodFailure:
            # The same has probably happened to the others.
            self._pool.discard(spec, installed)
        pod = self._pool.start_pod(spec, installed)
        return pod, _fill(spec, pod, installed)


def _fill(spec: SandboxSpec, pod: ProjectPod, installed: InstalledDependencies) -> "_PodSandbox":
    try:
        sandbox = _PodSandbox(spec, pod, installed)
        sandbox.fill()
        pod.copy.wait_until_filled()
    except BaseException:
        pod.stack.close()
        raise
    return sandbox


class _PodSandbox(SyncedSandbox):
    def __init__(
        self, spec: SandboxSpec, pod: ProjectPod, installed: InstalledDependencies
    ) -> None:
        self._pod = pod
        self.has_changes = False
        super().__init__(spec, pod.files, pod.copy, installed)

    def start(self, process: ProcessSpec) -> ShellProcess:
        return self._start_shell(process, self._pod.connection)

    @contextmanager
    def read_changes(self) -> Iterator[SandboxChanges]:
        self._check_rules_at_exit()
        with tempfile.TemporaryDirectory(dir=SCRATCH) as folder, closing(Root(folder)) as into:
            # What is over the limit is not worth fetching, since none of it will be kept.
            untrusted = (
                []
                if self._pod.connection.find_exceeded_limit() and self._process.was_killed
                else self._pod.copy.read_changes(
                    self._installed.roots, self._spec.is_session, into, self._limit_mb
                )
            )
            self.has_changes = bool(untrusted)
            yield SandboxChanges(untrusted, self._process.git_trace.take(), self._filled.repository)

    def check_alive(self) -> None:
        """Does nothing, since `read_changes` returns only once every change has arrived."""
