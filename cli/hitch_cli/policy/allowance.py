"""`hitch policy allow`: the entries that would reveal what is hidden at or below a path."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch.policy import load, source
from hitch.policy.patterns import fold, literal, path_below
from hitch.workspace.git.repository import repository_of
from hitch.workspace.git.screen import Screen
from hitch.workspace.git.tracked import tracked
from hitch.workspace.paths import DeniedError, WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind
from hitch.workspace.survey import Surveyor, join
from hitch_cli.instance import Config, Instance
from hitch_cli.policy import subjects
from hitch_cli.policy.insertion import with_list_item

MAX_ALLOWED_AT_ONCE = 200


@dataclass(frozen=True)
class HiddenPath:
    # From the workspace's root, with a slash after a folder.
    path: str
    is_tracked: bool


@dataclass(frozen=True)
class Allowance:
    file: Path
    content: bytes
    root: str
    allowed: Sequence[HiddenPath]
    # What an entry would not reveal, so that none was added.
    still_hidden: Sequence[HiddenPath]


def draft_allowance(
    instance: Instance, config: Config, text: str, everywhere: bool, only_tracked: bool
) -> Allowance | None:
    """Returns the owner's policy file as it would be, or None if nothing is hidden there."""
    root, inside = subjects.located(config, text)
    if not os.path.lexists(location := Path(root, inside)):
        raise HitchError(Code.FILE_NOT_FOUND, f"{location} does not exist.", "Check the path.")
    with subjects.open_workspace(instance, config, root) as workspace:
        found = _find_hidden(workspace, inside)
        hidden = [each for each in found if each.is_tracked or not only_tracked]
    if not hidden:
        return None
    if len(hidden) > MAX_ALLOWED_AT_ONCE:
        message = f"{text} has {len(hidden)} hidden files, and the limit is {MAX_ALLOWED_AT_ONCE}."
        hint = "Name a smaller folder, or write a pattern under paths.allow_in in your policy."
        raise HitchError(Code.TOO_LARGE, message, hint)
    file, data = _own_file(instance, config.policy or load.DEFAULT)
    with tempfile.NamedTemporaryFile() as draft:
        Path(draft.name).write_bytes(_with_entries(file, data, root, hidden, everywhere))
        drafted = config.model_copy(update={"policy": draft.name})
        with subjects.open_workspace(instance, drafted, root) as workspace:
            screen = Screen(workspace.top())
            allowed = [each for each in hidden if screen.permits(each.path)]
        if not allowed:
            error = _stays_denied(instance, drafted, Path(root, hidden[0].path))
            raise HitchError(error.code, error.message.replace(draft.name, str(file)), error.hint)
    content = _with_entries(file, data, root, allowed, everywhere)
    return Allowance(file, content, root, allowed, [e for e in hidden if e not in allowed])


def _find_hidden(workspace: Workspace, inside: str) -> list[HiddenPath]:
    """Lists each hidden entry by itself, so that no secret that comes later is allowed with it."""
    try:
        path = workspace.resolve(inside)
    except DeniedError as error:
        # For a symlink, it is the target that is hidden.
        asked = error.path if path_below(inside, error.path) is None else inside
        return list(_describe(workspace, asked))
    if path.kind is not Kind.DIR:
        return []
    names = sorted(path.prefix + each for each in Surveyor().survey(path).denied)
    return [
        entry
        for name in names
        if fold(os.path.basename(name)) != ".git"
        for entry in _describe(workspace, name)
    ]


def _describe(workspace: Workspace, path: str) -> Iterator[HiddenPath]:
    """Yields the entry itself or, for a folder with tracked files, each file in it."""
    above = _nearest_permitted(workspace, path)
    repository = repository_of(workspace, above)
    index = tracked(repository) if repository else None
    start = repository.project.prefix if repository else ""

    def is_tracked(entry: str) -> bool:
        return bool(index and index.holds(entry.removeprefix(start)))

    location = Path(workspace.root.path, path)
    if location.is_symlink() or not location.is_dir():
        yield HiddenPath(path, is_tracked(path))
    elif is_tracked(path):
        for name in sorted(os.listdir(location)):
            yield from _describe(workspace, join(path, name))
    else:
        yield HiddenPath(f"{path}/", False)


def _nearest_permitted(workspace: Workspace, path: str) -> WorkspacePath:
    folder = workspace.top()
    for name in path.split("/")[:-1]:
        try:
            folder = folder.child(name, as_dir=True)
        except DeniedError:
            break
    return folder


def _with_entries(
    file: Path, data: bytes, root: str, hidden: Sequence[HiddenPath], everywhere: bool
) -> bytes:
    for each in hidden:
        if everywhere:
            keys, item = ["paths", "allow"], literal(each.path)
        elif each.is_tracked:
            keys, item = ["paths", "allow_committed_in", root], each.path
        else:
            keys, item = ["paths", "allow_in", root], literal(each.path)
        data = with_list_item(str(file), data, keys, item)
    return data


def _stays_denied(instance: Instance, config: Config, location: Path) -> HitchError:
    after = subjects.path(instance, config, str(location))
    hint = "An allowance lifts neither a team's rule nor a workspace's .c2cignore."
    if after.subject != str(location):
        hint = f"The way to it leads through {after.subject}, which has to be allowed first."
    elif any("allow_committed_in" in rule.rule for rule in after.rules):
        hint = "Restore the committed content, or list it under paths.allow_in in your policy."
    message = f"{location} stays denied: {'; '.join(map(str, after.rules))}."
    return HitchError(Code.ACCESS_DENIED_SENSITIVE_FILE, message, hint)


def _own_file(instance: Instance, choice: str) -> tuple[Path, bytes]:
    if choice not in load.BUILTIN:
        return Path(choice), source.read(Path(choice))
    # An earlier one that was given up is neither revived nor overwritten.
    files = (instance.folder / f"policy-{n}.yaml".replace("-1.", ".") for n in count(1))
    return next(file for file in files if not file.exists()), f"extends: {choice}\n".encode()
