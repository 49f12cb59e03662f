"""What both back ends do to keep a sandbox's files in step with its project.

That is to choose the layers, to send in later changes, and to notice when policy hides a file that
was sent.
"""

import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

from hitch.common.errors import HitchError
from hitch.common.files import remove_tree
from hitch.common.locations import LAYERS
from hitch.drafts.draft import Draft
from hitch.environments.installed import InstalledDependencies, load_installed
from hitch.launcher.protocol import BUILD_COPY, OBSOLETE, SCRATCH, STORES, ProjectStore
from hitch.sandbox.backend import (
    TICK_SECONDS,
    HiddenFileError,
    ProcessControls,
    ProcessSpec,
    SandboxSpec,
)
from hitch.sandbox.launcher_client import is_launcher_up
from hitch.sandbox.shell import ShellProcess, ShellTransport
from hitch.snapshots.copy_pool import CopyPool
from hitch.snapshots.file_changes import UntrustedChange
from hitch.snapshots.layers import Layer, LayeredCopy, LayerStack
from hitch.snapshots.project_files import CopyContents, FilledCopy, ProjectFiles
from hitch.snapshots.rule_changes import have_rules_changed
from hitch.snapshots.tree import empty_folder
from hitch.workspace.changeset import FileContent
from hitch.workspace.scanning import Scan

LAUNCHER_START_SECONDS = 30
# After a sync of a running job, hitch waits this many times as long as that sync took.
_PAUSE_RATIO = 10


def prepare_volumes(copies: CopyPool) -> None:
    """Removes what the last bridge left, and waits for the launcher."""
    LAYERS.mkdir(0o700, exist_ok=True)
    remove_tree(SCRATCH, *OBSOLETE, *STORES.glob("1/*/git"))
    SCRATCH.mkdir(exist_ok=True)
    deadline = time.monotonic() + LAUNCHER_START_SECONDS
    while not is_launcher_up() and time.monotonic() < deadline:
        time.sleep(0.02)
    with suppress(OSError):  # With no launcher they may be missing. The probe reports that.
        empty_folder(BUILD_COPY)
    copies.start()


def load_dependencies(spec: SandboxSpec) -> InstalledDependencies:
    """Drafts share the dependencies of the owner's project."""
    return load_installed(ProjectStore(spec.workspace.host_location(spec.project)))


def choose_contents(spec: SandboxSpec, installed: InstalledDependencies) -> CopyContents:
    # What a build added to the source tree is in the build output of the owner's project alone.
    generated = installed.generated if spec.commit_folder or spec.workspace.is_draft else ()
    tree = [Layer(spec.commit_folder)] if spec.commit_folder else []
    return CopyContents(installed.layers, replacement=tree, generated_sources=generated)


def _withdraw(contents: CopyContents, installed: InstalledDependencies, scan: Scan) -> CopyContents:
    """Takes out what a build made, if that may hold a file which policy has hidden since."""
    if record := installed.record:
        if record.holds_hidden_file(scan):
            contents = replace(contents, dependencies=())
        if contents.generated_sources and have_rules_changed(record.rules_digest, scan):
            contents = replace(contents, generated_sources=())
    return contents


def _pause_after(started: float) -> float:
    return _PAUSE_RATIO * (time.monotonic() - started)


class SyncedSandbox:
    """The base of a `Sandbox`.

    A `HiddenFileError` is no `HitchError`, so it passes each `suppress` here.
    """

    # `fill` sets these.
    scan: Scan
    _filled: FilledCopy
    # `_start_shell` sets these.
    _process: ShellProcess
    _controls: ProcessControls

    def __init__(
        self,
        spec: SandboxSpec,
        files: ProjectFiles,
        copy: LayeredCopy,
        installed: InstalledDependencies,
    ) -> None:
        self._spec, self._files, self._copy, self._installed = spec, files, copy, installed
        self._limit_mb = spec.workspace.policy.sandbox.disk_mb
        self._contents = choose_contents(spec, installed)

    def fill(self) -> None:
        """Brings the copy up to date with the project. Call it once, before `start`."""
        started, copy = time.monotonic(), self._copy
        draft = self._spec.workspace if isinstance(self._spec.workspace, Draft) else None
        # A draft's files and its repository have to be of the same moment.
        with draft.gate.exclusive() if draft else nullcontext():
            self._filled = self._files.fill(copy, self._contents)
            usable = _withdraw(self._contents, self._installed, self._filled.scan)
            if usable != self._contents:
                self._contents, self._filled = usable, self._files.fill(copy, usable)
        if draft and self._filled.hidden_count:
            draft.require_permitted()
        # A sync sends what is known to have changed. One that polls looks for changes first.
        self._next_sync = time.monotonic() + TICK_SECONDS
        self._next_polling_sync = self._next_sync + min(_pause_after(started), 1)
        self.scan = self._filled.scan

    def sync_from_workspace(self) -> None:
        """Sends later changes in. Each sync waits longer the more time the last one took."""
        started = time.monotonic()
        if self._spec.is_session:
            self._send_to_session()
        elif started >= self._next_sync or self._controls.has_unread:
            poll = started >= self._next_polling_sync
            # While a rule file is invalid or the folder is away, the job goes on with what it has.
            with suppress(HitchError), self._files.update(self._contents, poll) as now:
                self._require_none_hidden(now)
                # It keeps the repository and the dependencies that it started with.
                frozen = self._installed.roots | self._filled.repository.roots | {".git"}
                self._copy.send(LayerStack(self._filled.stack.layers, now.stack.originals), frozen)
            later = time.monotonic() + max(_pause_after(started), TICK_SECONDS)
            if poll:
                self._next_polling_sync = later
            self._next_sync = time.monotonic() + TICK_SECONDS / 2 if poll else later

    def keep_build_output(
        self,
        changes: Sequence[UntrustedChange],
        output: Sequence[UntrustedChange],
        touched: Sequence[UntrustedChange],
    ) -> bool:
        try:
            self._files.set_times(
                (change.path, change.basis.sha256, change.content.mtime_ns or 0)
                for change in touched
                if change.basis and isinstance(change.content, FileContent)
            )
            return self._files.output.keep(self.scan, changes, output, self._limit_mb)
        except OSError:
            with suppress(OSError):
                self._files.output.clear()
            return False

    def _start_shell(self, process: ProcessSpec, transport: ShellTransport) -> ShellProcess:
        self._controls = process.controls
        # Check the rules again at exit, unless the command took no input and less than one tick.
        self._rules_expire_at = 0 if self._controls.is_open else time.monotonic() + TICK_SECONDS
        activation = self._installed.activation_script(process.cwd)
        self._process = ShellProcess(transport, process, activation)
        return self._process

    def _check_rules_at_exit(self) -> None:
        if not self._spec.is_session and time.monotonic() >= self._rules_expire_at:
            # A rule may have come after the last look, and before the process read the file.
            with suppress(HitchError):
                self._require_none_hidden(self._files.check_rules())

    def _send_to_session(self) -> None:
        with self._files.update(self._contents, poll=True) as now:
            # Taking a file out of the sandbox would not take it out of the process's memory.
            if now.scan.rules_digest != self.scan.rules_digest:
                raise HiddenFileError
            self._require_none_hidden(now)
            self._copy.send(now.stack, self._installed.roots, is_new_start=True)
            self._filled, self.scan = now, now.scan

    def _require_none_hidden(self, now: FilledCopy) -> None:
        if now.hidden_count != self._filled.hidden_count:
            raise HiddenFileError
