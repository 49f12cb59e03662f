"""The gate for what the `hitch` command writes itself: handoff files, images and exports.

The bridge's journal is in a volume, and these writes need no bridge, no engine and no served
folder. So they have a journal of the same format in the state folder.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hitch.audit.records import AuditKind
from hitch.gate.apply import Gate
from hitch.gate.journal import JOURNAL_FILE, Journal, JournalRecord
from hitch.git.hidden_files import open_workspace
from hitch.git.repository import discover_registration
from hitch.workspace.changeset import Change
from hitch.workspace.registry import Workspace
from hitch_cli.common import locks
from hitch_cli.common.terminal import note
from hitch_cli.deploy import audit_spool, host, roots
from hitch_cli.deploy.instance import Instance


@dataclass(frozen=True)
class _SpooledLog:
    instance: Instance

    def record(self, kind: AuditKind, **facts: Any) -> None:
        audit_spool.record(self.instance, kind, **facts)

    # The spool is always durable.
    record_first = record


@dataclass(frozen=True)
class HostJournal:
    instance: Instance

    @property
    def folder(self) -> Path:
        return self.instance.folder / "journal"

    @property
    def exists(self) -> bool:
        return (self.folder / JOURNAL_FILE).exists()

    def write(
        self,
        workspace: Workspace,
        changes: Sequence[Change],
        summary: str,
        is_bookkeeping: bool = False,
    ) -> JournalRecord | None:
        with self.open() as gate:
            # The journal stores only the workspace's id, so a link records its folder.
            if not (link := self.folder / "roots" / workspace.id).is_symlink():
                link.symlink_to(workspace.root.path)
            record = gate.apply(workspace, changes, summary, is_bookkeeping=is_bookkeeping)
        if record and record.note:
            note(f"note: {record.note}")
        return record

    @contextmanager
    def open(self) -> Iterator[Gate]:
        """Opens the gate for this process alone: several `hitch` commands may write at once."""
        self.instance.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locks.hold(self._lock):
            self.folder.mkdir(mode=0o700, exist_ok=True)
            (self.folder / "roots").mkdir(exist_ok=True)
            with closing(Journal(self.folder)) as journal:
                yield Gate(journal, _SpooledLog(self.instance))

    def roots(self) -> dict[str, str]:
        """Returns each folder that was written to, by its workspace id."""
        return {link.name: os.readlink(link) for link in (self.folder / "roots").glob("*")}

    @contextmanager
    def workspaces(self) -> Iterator[list[Workspace]]:
        """Opens the folders that were written to and still exist, under the current policy."""
        config = self.instance.config()
        policy, facts = host.load_policy(config), host.describe(self.instance, config)
        with ExitStack() as cleanup:
            opened = []
            for root in self.roots().values():
                if roots.is_present(root) and os.access(root, os.R_OK | os.X_OK):
                    opened.append(open_workspace(discover_registration(Path(root)), policy, facts))
                    cleanup.callback(opened[-1].root.close)
            yield opened

    def remove(self) -> None:
        if self.folder.exists():
            with locks.hold(self._lock):
                shutil.rmtree(self.folder)

    @property
    def _lock(self) -> Path:
        return self.instance.folder / "journal-lock"
