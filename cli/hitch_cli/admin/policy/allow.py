"""`hitch policy allow`: adds the entries that reveal the hidden files at or below a path.

They are inserted into the owner's YAML file as text, so that every other byte stays as it is.
"""

import codecs
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from hitch.common.errors import Code, HitchError
from hitch.common.files import write_atomically
from hitch.git.index import read_tracked_files
from hitch.git.path_filter import GitPathFilter
from hitch.git.repository import find_repository
from hitch.policy import load, parsing
from hitch.policy.parsing import PolicyDocument
from hitch.policy.patterns import fold, literal_pattern, path_below
from hitch.workspace.paths import DeniedError, WorkspacePath, join_path
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scanner
from hitch_cli.admin.policy import explain
from hitch_cli.deploy import startup
from hitch_cli.deploy.instance import Instance, InstanceConfig
from hitch_cli.deploy.stack import Stack

MAX_ALLOWED_AT_ONCE = 200


@dataclass(frozen=True)
class HiddenPath:
    # From the workspace's root, with a slash after a folder.
    path: str
    is_tracked: bool


@dataclass(frozen=True)
class AllowanceDraft:
    file: Path
    content: bytes
    root: str
    allowed: Sequence[HiddenPath]
    # Paths that an entry would not reveal, so none was added for them.
    still_hidden: Sequence[HiddenPath]


def draft_allowance(
    instance: Instance,
    config: InstanceConfig,
    paths: Sequence[str],
    everywhere: bool,
    only_tracked: bool,
) -> AllowanceDraft | None:
    """Returns the owner's policy file as it would be, or None if nothing is hidden at `paths`.

    They must all lie in one workspace.
    """
    hidden: list[HiddenPath] = []
    for text in paths:
        root, inside = explain.locate_path(config, text)
        if not os.path.lexists(location := Path(root, inside)):
            raise HitchError(Code.FILE_NOT_FOUND, f"{location} does not exist.", "Check the path.")
        with explain.open_served_workspace(instance, config, root) as workspace:
            found = (each for each in _find_hidden(workspace, inside) if each not in hidden)
            hidden += [each for each in found if each.is_tracked or not only_tracked]
    if not hidden:
        return None
    if len(hidden) > MAX_ALLOWED_AT_ONCE:
        message = f"{text} has {len(hidden)} hidden files, and the limit is {MAX_ALLOWED_AT_ONCE}."
        hint = "Name a smaller folder, or write a pattern under paths.allow_in in your policy."
        raise HitchError(Code.TOO_LARGE, message, hint)
    file, data = _owner_policy_file(instance, config.policy or load.DEFAULT)
    with tempfile.NamedTemporaryFile() as draft:
        Path(draft.name).write_bytes(_with_entries(file, data, root, hidden, everywhere))
        drafted = config.model_copy(update={"policy": draft.name})
        with explain.open_served_workspace(instance, drafted, root) as workspace:
            path_filter = GitPathFilter(workspace.top())
            allowed = [each for each in hidden if path_filter.permits(each.path)]
        if not allowed:
            error = _still_denied_error(instance, drafted, Path(root, hidden[0].path))
            raise HitchError(error.code, error.message.replace(draft.name, str(file)), error.hint)
    content = _with_entries(file, data, root, allowed, everywhere)
    return AllowanceDraft(file, content, root, allowed, [e for e in hidden if e not in allowed])


def apply_allowance(instance: Instance, config: InstanceConfig, draft: AllowanceDraft) -> bool:
    """Saves the draft as the owner's policy, and returns whether a running hitch now uses it.

    Call it with the instance's lock held.
    """
    running = _find_running_stack(instance)
    write_atomically(Path(os.path.realpath(draft.file)), draft.content, keep_access=True)
    instance.save(config := config.model_copy(update={"policy": str(draft.file)}))
    if running:
        startup.start(running, config)
    return running is not None


def _find_running_stack(instance: Instance) -> Stack | None:
    try:
        stack = Stack.of(instance)
    except HitchError as error:
        if error.code is Code.ENGINE_UNAVAILABLE:
            return None
        raise
    return stack if stack.public_port() is not None else None


def _find_hidden(workspace: Workspace, inside: str) -> list[HiddenPath]:
    """Lists each hidden entry separately, so that a secret added later is not allowed too."""
    try:
        path = workspace.resolve(inside)
    except DeniedError as error:
        # For a symlink, it is the target that is hidden.
        asked = error.path if path_below(inside, error.path) is None else inside
        return list(_describe(workspace, asked))
    if path.kind is not FileKind.DIR:
        return []
    names = sorted(path.prefix + each for each in Scanner().scan(path).denied)
    return [
        entry
        for name in names
        if fold(os.path.basename(name)) != ".git"
        for entry in _describe(workspace, name)
    ]


def _describe(workspace: Workspace, path: str) -> Iterator[HiddenPath]:
    """Yields the entry itself or, for a folder with tracked files, each file in it."""
    above = _nearest_permitted(workspace, path)
    repository = find_repository(workspace, above)
    index = read_tracked_files(repository) if repository else None
    start = repository.project.prefix if repository else ""

    def is_tracked(entry: str) -> bool:
        return bool(index and index.holds(entry.removeprefix(start)))

    location = Path(workspace.root.path, path)
    if location.is_symlink() or not location.is_dir():
        yield HiddenPath(path, is_tracked(path))
    elif is_tracked(path):
        for name in sorted(os.listdir(location)):
            yield from _describe(workspace, join_path(path, name))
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
            keys, item = ["paths", "allow"], literal_pattern(each.path)
        elif each.is_tracked:
            keys, item = ["paths", "allow_committed_in", root], each.path
        else:
            keys, item = ["paths", "allow_in", root], literal_pattern(each.path)
        data = with_list_item(str(file), data, keys, item)
    return data


def _still_denied_error(instance: Instance, config: InstanceConfig, location: Path) -> HitchError:
    after = explain.explain_path(instance, config, str(location))
    hint = "An allowance lifts neither a team's rule nor a workspace's .c2cignore."
    if after.subject != str(location):
        hint = f"Its path leads through {after.subject}, which has to be allowed first."
    elif any("allow_committed_in" in rule.rule for rule in after.rules):
        hint = "Restore the committed content, or list it under paths.allow_in in your policy."
    message = f"{location} stays denied: {'; '.join(map(str, after.rules))}."
    return HitchError(Code.ACCESS_DENIED_SENSITIVE_FILE, message, hint)


def _owner_policy_file(instance: Instance, choice: str) -> tuple[Path, bytes]:
    """Returns the owner's policy file and its content, or a new one that extends a built-in."""
    if choice not in load.BUILTIN:
        return Path(choice), parsing.read_policy_file(Path(choice))
    # A file from an earlier policy is neither reused nor overwritten.
    files = (instance.folder / f"policy-{n}.yaml".replace("-1.", ".") for n in count(1))
    return next(file for file in files if not file.exists()), f"extends: {choice}\n".encode()


def with_list_item(file: str, data: bytes, keys: Sequence[str], value: str) -> bytes:
    """Returns the file with `value` added to the list under `keys`, which is made if need be."""
    before, text = PolicyDocument.of(file, data), data.decode("utf-8-sig")
    if value in (before.get(*keys) or ()):
        return data
    item = json.dumps(value, ensure_ascii=False)
    at, addition = _find_insertion(text, before.tree, keys, item)
    if "\r\n" in text:
        addition = addition.replace("\n", "\r\n")
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    changed = mark + (text[:at] + addition + text[at:]).encode(errors="replace")
    if not _parses_to(file, changed, _with_value(before.stated, keys, value)):
        message = f"{file} is laid out in a way that hitch cannot add to safely."
        hint = f"Add {item} to its {'.'.join(keys)} yourself."
        raise HitchError(Code.POLICY_INVALID, message, hint)
    return changed


def _with_value(stated: Any, keys: Sequence[str], value: str) -> object:
    if not keys:
        return [*(stated or ()), value]
    section = stated or {}
    return section | {keys[0]: _with_value(section.get(keys[0]), keys[1:], value)}


def _quote(key: str) -> str:
    return key if key.isidentifier() else json.dumps(key, ensure_ascii=False)


def _parses_to(file: str, data: bytes, expected: object) -> bool:
    try:
        return PolicyDocument.of(file, data).stated == expected
    except HitchError:
        return False


def _find_insertion(text: str, node: yaml.Node, keys: Sequence[str], item: str) -> tuple[int, str]:
    """Returns where in `text` to insert, and what."""
    if isinstance(node, yaml.SequenceNode):
        if not node.value:
            return node.start_mark.index + 1, item
        end = node.value[-1].end_mark.index
        if node.flow_style:
            return end, f", {item}"
        return _line_end(text, end), _block_lines([], item, node.start_mark.column)
    for key, value in node.value:
        if key.value != keys[0]:
            continue
        if isinstance(value, yaml.ScalarNode):  # A key with nothing under it.
            lines = _block_lines(keys[1:], item, key.start_mark.column + 2)
            return _line_end(text, key.end_mark.index), lines
        return _find_insertion(text, value, keys[1:], item)
    if isinstance(node, yaml.MappingNode) and node.flow_style:
        entry = ": {".join(map(_quote, keys)) + f": [{item}]" + "}" * (len(keys) - 1)
        return node.start_mark.index + 1, entry + (", " if node.value else "")
    return _line_end(text, _last_index(node)), _block_lines(keys, item, node.start_mark.column)


def _last_index(node: yaml.Node) -> int:
    """Returns the index of the node's last character.

    A block's end mark will not do, since it lies past the comments that follow.
    """
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _last_index(last[1] if isinstance(node, yaml.MappingNode) else last)
    return int(node.end_mark.index) - 1


def _line_end(text: str, index: int) -> int:
    return len((text[:index] + text[index:].partition("\n")[0]).removesuffix("\r"))


def _block_lines(keys: Sequence[str], item: str, column: int) -> str:
    lines = [*(f"{_quote(key)}:" for key in keys), f"- {item}"]
    return "".join(f"\n{' ' * (column + 2 * depth)}{line}" for depth, line in enumerate(lines))
