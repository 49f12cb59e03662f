"""Which of a command's effects are build output: no diff would show them, so they never land."""

import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from hitch.sandbox.effects import Effect
from hitch.settings import Host, Registration
from hitch.workspace.changes.changeset import File
from hitch.workspace.git.ignored import ignored
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import installed_folder
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind

MAX_IGNORE_BYTES = 1024 * 1024


def build_output(
    workspace: Workspace, project: WorkspacePath, effects: Mapping[WorkspacePath, Effect]
) -> set[WorkspacePath]:
    output, questions = set(), {}
    new_environments = {
        path.parent
        for path in effects
        if path.name == "pyvenv.cfg" and path.parent and path.parent.kind is Kind.MISSING
    }
    for path, effect in effects.items():
        is_dir = Kind.DIR is (path.kind if effect.kind is Kind.MISSING else effect.kind)
        if (
            path.parent in output
            or path in new_environments
            or path.rules.caches.decides(str(path), is_dir)
            or ((is_dir or effect.kind is Kind.LINK) and installed_folder(path))
        ):
            output.add(path)
        else:
            questions[effect.path + "/" * is_dir] = path
    if questions:
        new = [question for question, path in questions.items() if path.kind is Kind.MISSING]
        answers = ignored(workspace, project, questions) | _newly_ignored(workspace, effects, new)
        # An attempt on a path that policy names is reported even where git ignores it, unless
        # it lies in a folder of output. Sorted, each folder comes before its entries.
        for answer in sorted(answers):
            path = questions[answer]
            is_named = path.rules.protects_by_name(str(path), answer.endswith("/"))
            if path.parent in output or not is_named:
                output.add(path)
    return output


def _newly_ignored(
    workspace: Workspace, effects: Mapping[WorkspacePath, Effect], new: list[str]
) -> set[str]:
    """By the .gitignore files that the command itself wrote, which are not on the host yet."""
    written = {
        effect.path: effect.content
        for path, effect in effects.items()
        if path.name == ".gitignore" and isinstance(effect.content, File)
    }
    if not written or not new:
        return set()
    with tempfile.TemporaryDirectory() as scratch:
        for name, file in written.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            with file.open() as stream:
                Path(scratch, name).write_bytes(stream.read(MAX_IGNORE_BYTES))
        alone = Workspace(Registration(root=scratch), workspace.policy, Host())
        with closing(alone.root):
            return ignored(alone, alone.top(), new)
