"""The project of a handoff, with the files that a model can read and those that it cannot."""

import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from hitch.common.errors import Code, HitchError
from hitch.common.files import write_atomically
from hitch.common.values import Value
from hitch.gate.journal import JournalRecord
from hitch.git.repository import find_work_tree
from hitch.toolsets.handoff.folder import (
    HANDOFF_FOLDER,
    HandoffFile,
    HandoffPlan,
    find_handoff_file,
    handoff_folder,
)
from hitch.workspace.changeset import Change, FileContent, Override
from hitch.workspace.paths import DeniedError, WorkspacePath
from hitch.workspace.registry import Workspace
from hitch_cli.admin.workdir import AgentWorkdir
from hitch_cli.common import locks
from hitch_cli.deploy import host, roots
from hitch_cli.deploy.host_journal import HostJournal
from hitch_cli.deploy.instance import Instance

KEPT_RUNS = 50
KEPT_LOG_BYTES = 256 * 1024
KEPT_PLANS = 10_000


@dataclass(frozen=True)
class HandoffProject:
    instance: Instance
    workdir: AgentWorkdir

    @classmethod
    def find(cls, instance: Instance, folder: Path) -> Self:
        """Finds the project. The owner's policy applies even if hitch does not serve the folder."""
        start, config = Path(roots.resolve(str(folder))), instance.config()
        root = roots.innermost(str(start), config.roots)
        if root is None:
            root = str(find_work_tree(start) or start)
            roots.check(root, host.load_policy(config), host.describe(instance, config))
        return cls(instance, AgentWorkdir.inside(instance, root, start))

    def reopen(self) -> Self:
        """Returns the same project under the owner's current policy."""
        return self.find(self.instance, self.location)

    @property
    def workspace(self) -> Workspace:
        return self.workdir.workspace

    @property
    def project(self) -> WorkspacePath:
        return self.workspace.recheck(self.workdir.project)

    @property
    def location(self) -> Path:
        return Path(self.workdir.project.location)

    @property
    def private(self) -> Path:
        """The folder in hitch's state, which no model can read or write."""
        self.instance.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = self.instance.folder / "handoff" / self.workspace.id
        (folder / "runs").mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    def plan(self) -> HandoffPlan | None:
        return HandoffPlan.current(self.project)

    def require_plan(self) -> HandoffPlan:
        if plan := self.plan():
            return plan
        message = f"There is no plan in {self.location / HANDOFF_FOLDER / HandoffFile.PLAN}."
        hint = "Have ChatGPT call handoff_to_agent, or name the project with -w."
        raise HitchError(Code.NOT_FOUND, message, hint)

    def require_allowed(self) -> None:
        if not host.load_policy(self.instance.config()).dispatch.allowed:
            hint = "It says `dispatch: {allowed: false}`. `hitch status` names the file."
            raise HitchError(Code.NOT_AVAILABLE, "Policy lets no local agent be started.", hint)

    def try_lock(self) -> AbstractContextManager[int | None]:
        """Yields the workspace's lock, or None while another run has it."""
        return locks.try_hold(self.private / "lock")

    def next_run(self) -> Path:
        """Returns the path for a new run's folder, without creating it."""
        return self.private / "runs" / f"{time.time_ns() // 10**6}-{secrets.token_hex(2)}"

    def forget_old_runs(self) -> None:
        for old in sorted((self.private / "runs").iterdir())[:-KEPT_RUNS]:
            shutil.rmtree(old, ignore_errors=True)

    def write_context(self, data: bytes) -> JournalRecord | None:
        changes = [self._change(HandoffFile.CONTEXT, data)]
        return HostJournal(self.instance).write(self.workspace, changes, "Export context")

    def publish(self, files: Mapping[HandoffFile, bytes], summary: str) -> None:
        """Writes a run's status files in the given order, as one change."""
        handoff_folder(self.project)
        changes = []
        for name, data in files.items():
            with suppress(DeniedError):  # No model could read it.
                changes.append(self._change(name, data))
        HostJournal(self.instance).write(self.workspace, changes, summary, is_bookkeeping=True)

    def log_with(self, line: str) -> bytes:
        """Returns the end of the execution log, with one more line."""
        earlier = b""
        if path := find_handoff_file(self.project, HandoffFile.LOG):
            with path.open() as stream:
                if (excess := stream.seek(0, os.SEEK_END) - KEPT_LOG_BYTES) > 0:
                    stream.seek(excess)
                    stream.readline()
                else:
                    stream.seek(0)
                earlier = stream.read(KEPT_LOG_BYTES)
        return b"\n".join([*earlier.splitlines(), line.encode(), b""])

    def _change(self, name: HandoffFile, data: bytes) -> Change:
        """Builds a write. It is the owner's own, so only a denial stops it. It replaces a link."""
        path = handoff_folder(self.project).child(name.value)
        return Change(path, FileContent.replacing(path, data), waived=Override.ALL)


class _StartedPlansFile(Value):
    version: Literal[1]
    started: tuple[str, ...]


@dataclass(frozen=True)
class StartedPlans:
    """The plans that have been started, so that a watcher starts none twice."""

    file: Path

    @classmethod
    def at(cls, project: HandoffProject) -> Self:
        digest = hashlib.sha256(os.fsencode(project.location)).hexdigest()[:12]
        return cls(project.private / f"started-{digest}.json")

    def __contains__(self, plan: HandoffPlan) -> bool:
        return plan.sha256 in self._started()

    def add(self, plan: HandoffPlan) -> None:
        """Records a plan. Call it with the workspace's lock held."""
        started = tuple(dict.fromkeys((*self._started(), plan.sha256)))[-KEPT_PLANS:]
        self.file.parent.mkdir(parents=True, exist_ok=True)
        stored = _StartedPlansFile(version=1, started=started)
        write_atomically(self.file, stored.model_dump_json())

    def _started(self) -> tuple[str, ...]:
        try:
            return _StartedPlansFile.model_validate_json(self.file.read_bytes()).started
        except FileNotFoundError:
            return ()
        except ValueError as error:
            message = f"{self.file} is not a list of started plans that this hitch can read."
            hint = "If you remove it, a watcher runs the present plan once more."
            raise HitchError(Code.STATE_UNREADABLE, message, hint) from error
