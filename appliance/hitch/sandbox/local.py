"""The back end for this machine: a sandbox from the launcher, with a view of the project in it.

The launcher starts a container, or bubblewrap, on folders of a volume that it shares with the
bridge. The bridge fills those folders, and reads the changes back from them.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

from hitch.common.files import remove_tree
from hitch.common.locations import HAS_ENGINE
from hitch.environments.installed import load_installed
from hitch.git.filtered.cache import link_filtered_repository
from hitch.launcher.protocol import PROBE, SCRATCH, ProjectStore
from hitch.policy.schema import SandboxPolicy, View
from hitch.sandbox.backend import ProcessSpec, Sandbox, SandboxChanges, SandboxSpec
from hitch.sandbox.launcher_client import FifoProcess, LeasedSandbox, is_launcher_up, lease_sandbox
from hitch.views.build_output import build_output_layer
from hitch.views.copy import CopyView
from hitch.views.disk import DiskWatch
from hitch.views.file_changes import FileChange, filter_changes, is_in_repository
from hitch.views.live import LiveCopyView
from hitch.views.overlay import OverlayView, ignores_case
from hitch.workspace.root import Root
from hitch.workspace.scanning import Scan

LAUNCHER_START_SECONDS = 30


class LocalBackend:
    kind: Literal["container", "bubblewrap"] = "container" if HAS_ENGINE else "bubblewrap"
    scratch_folder = SCRATCH
    probe_folder = PROBE

    def start(self) -> None:
        remove_tree(SCRATCH)
        deadline = time.monotonic() + LAUNCHER_START_SECONDS
        while not is_launcher_up() and time.monotonic() < deadline:
            time.sleep(0.02)

    def list_views(self, limits: SandboxPolicy) -> Sequence[View]:
        if not HAS_ENGINE:
            return [View.COPY]
        return list(View) if limits.view == "auto" else [View(limits.view)]

    def warm(self, spec: SandboxSpec) -> None:
        """Takes a lease and ends it, which makes the launcher fill its pool."""
        with lease_sandbox(spec.workspace, spec.project, spec.view):
            pass

    @contextmanager
    def open(self, spec: SandboxSpec) -> Iterator[Sandbox]:
        # An overlay can show only the project itself, cannot be masked again once it has been
        # read, and hides a name in only one spelling.
        needs_copy = spec.tree or spec.is_session or ignores_case(spec.project)
        view = View.COPY if needs_copy else spec.view
        with lease_sandbox(spec.workspace, spec.project, view) as lease, ExitStack() as stack:
            yield (_LocalSession if spec.is_session else _LocalSandbox)(spec, lease, stack)


class _LocalSandbox:
    """A sandbox whose changes are read where they lie, once its process has ended."""

    def __init__(self, spec: SandboxSpec, lease: LeasedSandbox, stack: ExitStack) -> None:
        self._spec, self._lease, self._stack = spec, lease, stack
        self._limit_mb = spec.workspace.policy.sandbox.disk_mb
        self._store = ProjectStore(spec.project.location)
        self._build_output = build_output_layer(self._store)
        self._dependencies = load_installed(self._store, lease.build_name)
        self._repository = lease.slot.top / ".git"
        # The folder that holds the contents of the changes.
        self._written = stack.enter_context(closing(Root(str(lease.copy or lease.slot.upper))))
        self.scan = spec.scan()
        with self._prepare_layers(self.scan) as layers:
            self._view = (
                CopyView(self._written, None if spec.tree else self.scan, layers)
                if lease.copy
                else OverlayView(self._written, lease.slot.mask, self.scan)
            )

    def start(self, process: ProcessSpec) -> FifoProcess:
        disk = DiskWatch(Path(self._written.path), self._limit_mb, self._view.bytes_before)
        activation = self._dependencies.activation_script(process.cwd)
        self._process = FifoProcess(self._lease, process, activation, disk, self._stack)
        return self._process

    def send_changes(self, scan: Scan) -> None:
        raise NotImplementedError("only a session's sandbox takes later changes")

    @contextmanager
    def read_changes(self) -> Iterator[SandboxChanges]:
        yield self._describe(self._view.read_changes())

    def check_alive(self) -> None:
        self._lease.check_alive()

    def keep_build_output(
        self, changes: Sequence[FileChange], output: Sequence[FileChange]
    ) -> bool:
        try:
            self._build_output.keep(self.scan, self._written, changes, output)
            return not self._build_output.trim(self._limit_mb)
        except OSError:
            with suppress(OSError):
                self._build_output.clear()
            return False

    @contextmanager
    def _prepare_layers(self, scan: Scan) -> Iterator[list[Path]]:
        """Yields the layers that lie over the project, topmost first. An overlay mounts them."""
        link_filtered_repository(self._spec.workspace, scan, self._store.git, self._repository)
        layers = [self._lease.slot.top, *self._dependencies.layers]
        if self._spec.tree:
            yield [*layers, self._spec.tree, *self._dependencies.generated]
        else:
            with self._build_output.lock():
                self._build_output.reconcile(scan)
                yield [*layers, self._store.output]

    def _describe(self, untrusted: Sequence[FileChange]) -> SandboxChanges:
        git_use = self._process.git_trace.take()
        return SandboxChanges(untrusted, git_use, self._repository, self._dependencies.roots)


class _LocalSession(_LocalSandbox):
    """A sandbox whose process keeps running, so its changes are copied out before they are read."""

    def __init__(self, spec: SandboxSpec, lease: LeasedSandbox, stack: ExitStack) -> None:
        super().__init__(spec, lease, stack)
        assert isinstance(self._view, CopyView)
        self._live = LiveCopyView(self._view)

    def send_changes(self, scan: Scan) -> None:
        remove_tree(self._repository)
        with self._prepare_layers(scan) as layers, self._make_private_folder() as staging:
            self._live.refresh(scan, layers, staging)
        self.scan = scan

    @contextmanager
    def read_changes(self) -> Iterator[SandboxChanges]:
        with self._make_private_folder() as self._written:
            found = self._live.read_changes()
            wanted = filter_changes(found, self._dependencies.roots)
            # All of .git is captured, so that `send_changes` restores all of it, the index too.
            moving = [each for each in wanted if not is_in_repository(each)]
            moving += filter(is_in_repository, found)
            captured = list(self._live.capture(moving, self._written, self._limit_mb))
            self._process.read_output()
            yield self._describe(captured)

    @contextmanager
    def _make_private_folder(self) -> Iterator[Root]:
        """Yields a temporary folder on the view's disk, out of the sandbox's reach."""
        folder = self._lease.slot.folder / "private"
        folder.mkdir()
        try:
            with closing(Root(str(folder))) as root:
                yield root
        finally:
            remove_tree(folder)
