"""Bringing build output to the host, through the gate, because the owner asked for it."""

from collections.abc import Iterator

from hitch.containers.layers import Store
from hitch.errors import Code, HitchError
from hitch.sandbox.effects import Effect, effect_at, read_upper
from hitch.sandbox.views.artifacts import artifacts
from hitch.workspace.changes.changeset import Change, Waiver
from hitch.workspace.changes.gate import Gate
from hitch.workspace.changes.journal import Record
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import project_of
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind, Root


def export(gate: Gate, workspace: Workspace, source: WorkspacePath) -> Record | None:
    project = project_of(source)
    with artifacts(Store(project.location)).held() as layer, gate.exclusive():
        changes = [
            Change(_place(project, effect), effect.content, waived=Waiver.TIER | Waiver.INSTALLED)
            for effect in _found(layer, source.parts[len(project.parts) :])
            if effect.content
        ]
        if not changes:
            message = f"No command has left build output at {source}."
            hint = "Build it first, as in `hitch run -- make`. Only what git ignores is kept there."
            raise HitchError(Code.FILE_NOT_FOUND, message, hint)
        return gate.apply(workspace, changes, f"Export {source}"[:200])


def _found(layer: Root, parts: tuple[str, ...]) -> Iterator[Effect]:
    kind, path = Kind.of(layer.look(parts)), "/".join(parts)
    if parts and kind is not Kind.MISSING:
        with layer.folder(parts[:-1]) as folder:
            yield effect_at(layer, folder, path)
    if kind is Kind.DIR:
        yield from read_upper(layer, path)


def _place(project: WorkspacePath, effect: Effect) -> WorkspacePath:
    return project.descend(effect.path + "/" * (effect.kind is Kind.DIR))
