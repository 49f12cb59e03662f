"""The folder and its files. No symlink is followed to any of them, whoever planted it."""

from collections.abc import Mapping
from enum import StrEnum

from hitch.errors import Code, HitchError
from hitch.workspace.changes.changeset import Change, File, Waiver
from hitch.workspace.changes.gate import Gate
from hitch.workspace.changes.journal import Record
from hitch.workspace.changes.protection import Protection
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind

FOLDER = ".ai-bridge"


class Name(StrEnum):
    PLAN = "current-plan.md"
    CONTEXT = "pro-context.md"
    STATE = "handoff-run-state.json"
    STATUS = "agent-status.md"
    DIFF = "implementation-diff.patch"
    LOG = "execution-log.jsonl"


def folder_of(project: WorkspacePath) -> WorkspacePath:
    """It need not exist."""
    return _plain(project.child(FOLDER, as_dir=True), Kind.DIR)


def present(project: WorkspacePath, name: Name) -> WorkspacePath | None:
    path = folder_of(project).child(name.value)
    return path if path.kind is Kind.FILE else None


def file_of(project: WorkspacePath, name: Name) -> WorkspacePath:
    """It need not exist."""
    return _plain(folder_of(project).child(name.value), Kind.FILE)


def write(
    gate: Gate,
    workspace: Workspace,
    project: WorkspacePath,
    files: Mapping[Name, bytes | None],
    summary: str,
) -> Record | None:
    """The one way for a model past the folder's protection. None removes a file."""
    # The waiver is for the folder alone, and not for a protected place that it lies in.
    if Protection(workspace).covers(project.child(Name.PLAN.value), Kind.FILE):
        hint = "Give another project as `path`."
        raise HitchError(Code.PROTECTED_PATH, f"{project} is protected as a whole.", hint)
    with gate.exclusive():
        changes = []
        for name, data in files.items():
            path = file_of(project, name)
            after = None if data is None else File.replacing(path, data)
            changes.append(Change(path, after, waived=Waiver.PROTECTION))
        return gate.apply(workspace, changes, summary)


def is_handoff(record: Record) -> bool:
    """Whether it touched only what `write` is used for."""
    own = {(FOLDER, name) for name in (Name.PLAN, Name.CONTEXT, Name.STATE)}
    return all(
        step.parts[-2:] in own or (step.parts[-1] == FOLDER and not step.after.sha256)
        for step in record.steps
    )


def _plain(path: WorkspacePath, kind: Kind) -> WorkspacePath:
    if path.kind not in (kind, Kind.MISSING):
        message = f"{path} is a {path.kind}, where a handoff needs a plain {kind}."
        raise HitchError(Code.HANDOFF_FAILED, message, "The owner has to remove it.")
    return path
