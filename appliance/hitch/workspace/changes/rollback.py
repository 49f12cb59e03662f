"""Rolls back interrupted changes where no bridge runs.

On an engine this runs in a container of its own, with the workspaces' roots as its arguments.
"""

import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from hitch.audit.trail import Trail
from hitch.errors import HitchError
from hitch.places import STATE
from hitch.policy.load import builtin_policy
from hitch.settings import Host, Registration
from hitch.workspace.changes.gate import Gate
from hitch.workspace.changes.journal import Journal
from hitch.workspace.registry import Workspace


def roll_back_roots(gate: Gate, roots: Iterable[str]) -> list[str]:
    """Rolls back each workspace that it can, and returns why the others failed."""
    problems = []
    for root in roots:
        try:
            # A rollback asks no policy, so a faulty policy file must not stop it.
            workspace = Workspace(Registration(root=root), builtin_policy(), Host())
            with closing(workspace.root):
                gate.recover(workspace)
        except (HitchError, OSError) as error:
            problems.append(f"{root}: {error.message if isinstance(error, HitchError) else error}")
    return problems


def roll_back_state(state: Path, roots: Iterable[str]) -> list[str]:
    """Does the same with the journal and the audit log of a stopped bridge."""
    with closing(Journal(state)) as journal, closing(Trail(state)) as trail:
        return roll_back_roots(Gate(journal, trail), roots)


if __name__ == "__main__":
    sys.exit(" ".join(roll_back_state(STATE, sys.argv[1:])) or None)
