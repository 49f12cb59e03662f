"""Cleans up after a crash: rolls back interrupted changes, and clears the locks of a commit.

When no bridge runs, the CLI runs this module in a container of its own, with the workspaces' roots
as its arguments.
"""

import os
import sqlite3
import sys
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from hitch.audit.log import AuditLog
from hitch.common.database import Database
from hitch.common.errors import HitchError
from hitch.common.locations import STATE
from hitch.gate.apply import Gate
from hitch.gate.commit.writer import clear_stale_lock
from hitch.gate.journal import Journal
from hitch.git.hidden_files import open_workspace
from hitch.git.repository import GitLayout
from hitch.policy.load import builtin_policy
from hitch.policy.settings import Host, Registration

_FORMATS = ["CREATE TABLE visits (git_dir BLOB PRIMARY KEY, common_dir BLOB NOT NULL)"]


def roll_back_roots(gate: Gate, roots: Iterable[str]) -> list[str]:
    """Rolls back each workspace that it can, and returns why the others failed."""
    problems = []
    for root in roots:
        try:
            # A rollback asks no policy, so a faulty policy file must not stop it.
            workspace = open_workspace(Registration(root=root), builtin_policy(), Host())
            with closing(workspace.root):
                gate.recover(workspace)
        except (HitchError, OSError) as error:
            problems.append(f"{root}: {error.message if isinstance(error, HitchError) else error}")
    return problems


def roll_back_state(state: Path, roots: Iterable[str]) -> list[str]:
    """Rolls back each workspace with the journal and the audit log of a stopped bridge."""
    with closing(Journal(state)) as journal, closing(AuditLog(state)) as audit_log:
        return roll_back_roots(Gate(journal, audit_log), roots)


def clear_commit_lock(layout: GitLayout) -> None:
    """Removes the locks that an interrupted commit of hitch's left in one repository."""
    clear_stale_lock(layout.git_dir, layout.common_dir)


class CommitLocks:
    """Remembers where hitch has committed, so that the next start can clear stale locks there."""

    def __init__(self, state: Path) -> None:
        self._database = Database(state / "commits.db", _FORMATS)

    def note(self, layout: GitLayout) -> None:
        # If this fails, the next commit there still clears a stale lock.
        with suppress(sqlite3.Error):
            folders = bytes(layout.git_dir), bytes(layout.common_dir)
            self._database.rows("INSERT OR IGNORE INTO visits VALUES (?, ?)", *folders)

    def recover(self) -> None:
        for row in self._database.rows("SELECT git_dir, common_dir FROM visits"):
            clear_stale_lock(*(Path(os.fsdecode(folder)) for folder in row))
        with suppress(sqlite3.Error):
            self._database.rows("DELETE FROM visits")


if __name__ == "__main__":
    sys.exit(" ".join(roll_back_state(STATE, sys.argv[1:])) or None)
