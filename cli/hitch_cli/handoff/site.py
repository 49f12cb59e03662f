"""Where a handoff happens: a project, the files that a model can read, and those that it cannot."""

import os
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hitch.errors import Code, HitchError
from hitch.handoff.folder import FOLDER, Name, folder_of, present
from hitch.handoff.plan import Plan
from hitch.workspace.changes.changeset import Change, File, Waiver
from hitch.workspace.changes.journal import Record
from hitch.workspace.git.discover import work_tree_of
from hitch.workspace.paths import DeniedError, WorkspacePath
from hitch.workspace.registry import Workspace
from hitch_cli import host, locks, roots
from hitch_cli.control.place import Place
from hitch_cli.host_journal import HostJournal
from hitch_cli.instance import Instance

KEPT_RUNS = 50
KEPT_LOG_BYTES = 256 * 1024


@dataclass(frozen=True)
class Site:
    instance: Instance
    place: Place

    @classmethod
    def find(cls, instance: Instance, folder: Path) -> Self:
        """A folder that hitch does not serve is under the owner's policy all the same."""
        start, config = Path(roots.resolved(str(folder))), instance.config()
        root = roots.around(str(start), config.roots)
        if root is None:
            root = str(work_tree_of(start) or start)
            roots.check(root, host.policy(config), host.describe(instance, config))
        return cls(instance, Place.inside(instance, root, start))

    def anew(self) -> Self:
        """Under the owner's policy as it is now."""
        return self.find(self.instance, self.location)

    @property
    def workspace(self) -> Workspace:
        return self.place.workspace

    @property
    def project(self) -> WorkspacePath:
        return self.workspace.again(self.place.project)

    @property
    def location(self) -> Path:
        return Path(self.place.project.location)

    @property
    def private(self) -> Path:
        """In hitch's state, which no model can read or write."""
        self.instance.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = self.instance.folder / "handoff" / self.workspace.id
        (folder / "runs").mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    def plan(self) -> Plan | None:
        return Plan.current(self.project)

    def require_plan(self) -> Plan:
        if plan := self.plan():
            return plan
        message = f"There is no plan in {self.location / FOLDER / Name.PLAN}."
        hint = "Have ChatGPT call handoff_to_agent, or name the project with -w."
        raise HitchError(Code.NOT_FOUND, message, hint)

    def require_allowed(self) -> None:
        if not host.policy(self.instance.config()).dispatch.allowed:
            hint = "It says `dispatch: {allowed: false}`. `hitch status` names the file."
            raise HitchError(Code.NOT_AVAILABLE, "Policy lets no local agent be started.", hint)

    @contextmanager
    def turn(self) -> Iterator[int | None]:
        """The workspace's lock, or None while another run has it."""
        with locks.if_free(self.private / "lock") as lock:
            yield lock

    def next_run(self) -> Path:
        """Not made yet."""
        return self.private / "runs" / f"{time.time_ns() // 10**6}-{secrets.token_hex(2)}"

    def forget_old_runs(self) -> None:
        for old in sorted((self.private / "runs").iterdir())[:-KEPT_RUNS]:
            shutil.rmtree(old, ignore_errors=True)

    def write_context(self, data: bytes) -> Record | None:
        changes = [self._change(Name.CONTEXT, data)]
        return HostJournal(self.instance).write(self.workspace, changes, "Export context")

    def publish(self, files: Mapping[Name, bytes], summary: str) -> None:
        """Writes a run's status files in the given order, as one change."""
        folder_of(self.project)
        changes = []
        for name, data in files.items():
            with suppress(DeniedError):  # No model could read it.
                changes.append(self._change(name, data))
        HostJournal(self.instance).write(self.workspace, changes, summary, is_bookkeeping=True)

    def log_with(self, line: str) -> bytes:
        """Returns the end of the execution log, with one more line."""
        earlier = b""
        if path := present(self.project, Name.LOG):
            with path.open() as stream:
                if (excess := stream.seek(0, os.SEEK_END) - KEPT_LOG_BYTES) > 0:
                    stream.seek(excess)
                    stream.readline()
                else:
                    stream.seek(0)
                earlier = stream.read(KEPT_LOG_BYTES)
        return b"\n".join([*earlier.splitlines(), line.encode(), b""])

    def _change(self, name: Name, data: bytes) -> Change:
        """This is the owner's own act, so only a denial stops it. A link there is replaced."""
        path = folder_of(self.project).child(name.value)
        return Change(path, File.replacing(path, data), waived=Waiver.ALL)
