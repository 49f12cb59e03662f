"""Sorting a command's effects: changes for the gate, build output, and what is withheld."""

import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from hitch.errors import Code, HitchError
from hitch.sandbox.effects import Effect
from hitch.sandbox.ignoring import build_output
from hitch.workspace.changes.changeset import Change, File, Link
from hitch.workspace.changes.steps import digest
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind
from hitch.workspace.survey import Survey


class Reason(StrEnum):
    DENIED = "denied"
    PROTECTED = "protected"
    READ_ONLY = "read-only"
    CONFLICT = "conflict"
    GIT = "git"
    SPECIAL = "special file"
    LINK = "symlink leaves the project"
    BAD_PATH = "path cannot be made"
    TOO_LARGE = "too large"
    UNFINISHED = "command did not finish"
    NOT_KEPT = "keep_changes is false"

    @classmethod
    def of(cls, error: HitchError) -> "Reason":
        return _REASONS.get(error.code, cls.BAD_PATH)


_REASONS = {
    Code.ACCESS_DENIED_SENSITIVE_FILE: Reason.DENIED,
    Code.PROTECTED_PATH: Reason.PROTECTED,
    Code.MODE_DISABLED: Reason.READ_ONLY,
    Code.PATH_OUTSIDE_WORKSPACE: Reason.LINK,
    Code.CONFLICT: Reason.CONFLICT,
    Code.TOO_LARGE: Reason.TOO_LARGE,
}


@dataclass(frozen=True)
class Sorted:
    changes: list[Change] = field(default_factory=list)
    output: list[Effect] = field(default_factory=list)
    # They would replace what someone else wrote meanwhile.
    conflicts: list[Change] = field(default_factory=list)
    # By path from the workspace's root.
    withheld: dict[str, Reason] = field(default_factory=dict)


def sort(workspace: Workspace, survey: Survey, untrusted: Sequence[Effect]) -> Sorted:
    result = Sorted()
    checked = _Checked(workspace.again(survey.project))
    candidates: dict[WorkspacePath, Effect] = {}
    for effect in _spelt_out(survey, untrusted):
        try:
            path = checked.path(effect.path, effect.kind)
        except HitchError as error:
            result.withheld[survey.project.prefix + effect.path] = Reason.of(error)
            continue
        if effect.kind is Kind.SPECIAL:
            result.withheld[str(path)] = Reason.SPECIAL
        else:
            candidates[path] = effect
    output = build_output(workspace, survey.project, candidates)
    for path, effect in candidates.items():
        if path in output:
            result.output.append(effect)
        elif _is_as_on_host(path, effect):
            continue
        elif _was_changed_meanwhile(survey, path, effect):
            result.withheld[str(path)] = Reason.CONFLICT
            result.conflicts.append(Change(path, effect.content))
        else:
            result.changes.append(Change(path, effect.content))
    return result


class _Checked:
    """Checked paths by the rules as they are now, each folder looked up once."""

    def __init__(self, project: WorkspacePath) -> None:
        self._folders = {"": project}

    def path(self, relative: str, kind: Kind) -> WorkspacePath:
        folder, _, name = relative.rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = self.path(folder, Kind.DIR)
        return self._folders[folder].child(name, as_dir=kind is Kind.DIR)


def _spelt_out(survey: Survey, effects: Sequence[Effect]) -> Iterator[Effect]:
    """Removing a folder removes what the command could see in it, and nothing hidden or newer."""
    named = {effect.path for effect in effects}
    for effect in effects:
        yield effect
        if effect.kind is not Kind.DIR or effect.is_emptied:
            for path in survey.below(effect.path):
                if path not in named:
                    named.add(path)
                    yield Effect(path, Kind.MISSING)


def _is_as_on_host(path: WorkspacePath, effect: Effect) -> bool:
    """A file that was only opened for writing is in the upper layer too."""
    if path.kind is not effect.kind:
        return False
    match effect.content:
        case Link(target):
            return target == path.link_target()
        case File() as file:
            status = path.stat()
            if not status or (status.st_size, status.st_mode & 0o777) != (file.size, file.mode):
                return False
            with path.open() as ours, file.open() as theirs:
                return digest(ours) == digest(theirs)
    return True


def _was_changed_meanwhile(survey: Survey, path: WorkspacePath, effect: Effect) -> bool:
    if path.kind is not survey.kind(effect.path):
        return True
    status = path.stat()
    return bool(
        status and not stat.S_ISDIR(status.st_mode) and status.st_ctime_ns > survey.started_ns
    )
