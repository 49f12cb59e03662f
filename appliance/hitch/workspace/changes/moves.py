"""Finds the moves in a changeset, so that a moved file or folder keeps its attributes."""

import hashlib
import stat
from collections.abc import Mapping, Sequence
from dataclasses import replace

from hitch.workspace.changes.steps import MISSING, Step
from hitch.workspace.root import Kind

Parts = tuple[str, ...]

_EMPTY = hashlib.sha256().hexdigest()


def carry_attributes(steps: Sequence[Step], declared: Mapping[Parts, Parts]) -> list[Step]:
    """Returns the steps, with each move's attributes at its destination.

    `declared` maps a new path to the old one, as a patch does. A command shows only a deletion and
    a creation, so those are paired by content.
    """
    by_path = {step.parts: step for step in steps}
    sources = _pair_by_content(steps) | dict(declared)
    for new, old in list(sources.items()):
        # A folder has moved if a file went from it to a new folder, and it is gone.
        while (new := new[:-1]) in by_path and (old := old[:-1]) in by_path:
            if by_path[new].before == MISSING and by_path[old].after == MISSING:
                sources.setdefault(new, old)
    for new, old in sources.items():
        step, source = by_path[new], by_path[old].before if old in by_path else MISSING
        if step.after.kind is source.kind and not step.after.attributes:
            special = source.mode & (stat.S_ISGID | stat.S_ISVTX) if source.kind is Kind.DIR else 0
            after = replace(
                step.after, mode=step.after.mode | special, attributes=source.attributes
            )
            by_path[new] = replace(step, after=after)
    return list(by_path.values())


def _pair_by_content(steps: Sequence[Step]) -> dict[Parts, Parts]:
    """Prefers a file of the same name. Empty files are paired by name only."""
    deleted = [step for step in steps if step.before.kind is Kind.FILE and step.after == MISSING]
    by_name = {(step.before.sha256, step.parts[-1]): step.parts for step in deleted}
    by_content = {step.before.sha256: step.parts for step in deleted}
    by_content.pop(_EMPTY, None)
    return {
        step.parts: old
        for step in steps
        if step.before == MISSING and step.after.kind is Kind.FILE
        if (
            old := by_name.get((step.after.sha256, step.parts[-1]))
            or by_content.get(step.after.sha256)
        )
    }
