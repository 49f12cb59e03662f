"""Finds paths that are two files in a sandbox or a draft, but one in a folder that ignores case.

On such a folder, as on a Mac, `README` seems to exist as long as `Readme` does. Whatever reads both
halves of `mv Readme README` has to take the alias for missing, or it would delete the file.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache

from hitch.policy.patterns import fold
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import FileKind, Root

_Parts = tuple[str, ...]


def find_aliases(root: Root, paths: Iterable[_Parts]) -> dict[_Parts, _Parts]:
    """Maps each unlisted spelling of one file to the listed one, or else to the first of them.

    Only the listing can tell: a shared folder's cache shows a removed file under its other names.
    """
    groups = defaultdict(set)
    for parts in filter(None, paths):
        groups[parts[:-1], fold(parts[-1])].add(parts[-1])

    @cache
    def list_names(folder: _Parts) -> dict[str, set[str]]:
        names = defaultdict(set)
        with root.folder(folder) as descriptor:
            for name in os.listdir(descriptor):
                names[fold(name)].add(name)
        return names

    aliases: dict[_Parts, _Parts] = {}
    for (folder, folded), names in groups.items():
        with suppress(OSError):
            if len(names) > 1 and len(listed := list_names(folder)[folded]) < 2 and listed < names:
                real = (*folder, min(listed or names))
                if FileKind.of(root.lstat(real)) is not FileKind.DIR:
                    aliases |= {(*folder, name): real for name in names - listed}
    return aliases


def find_case_clashes(root: Root, after: Mapping[WorkspacePath, FileKind]) -> set[WorkspacePath]:
    """Returns the paths that cannot all become what `after` says. A renamed file's names can."""
    groups = defaultdict(list)
    for path in after:
        groups[fold(str(path))].append(path)
    aliases, ignores_case = find_aliases(root, (p.parts for p in after)), cache(_ignores_case)

    def is_one_file(group: list[WorkspacePath]) -> bool:
        left = [after[path] for path in group if after[path] is not FileKind.MISSING]
        files = {aliases.get(path.parts, path.parts) for path in group}
        return len(files) == 1 and len(left) <= 1 and FileKind.DIR not in left

    several = (group for group in groups.values() if len(group) > 1 and not is_one_file(group))
    return {path for group in several for path in group if ignores_case(path.parent)}


def describe_case_clash(path: WorkspacePath) -> str:
    return f"{path} and another changed path differ only in case, which the owner's folder ignores."


def _ignores_case(start: WorkspacePath | None) -> bool:
    """Returns whether a folder finds a name in another case, by the nearest one that can tell."""
    for folder in start.ancestors() if start else ():
        if folder.kind is FileKind.DIR:
            with folder.folder() as descriptor:
                names = set(os.listdir(descriptor))
            for other in {name.swapcase() for name in names if name.isascii()} - names:
                return folder.root.lstat((*folder.parts, other)) is not None
    return False
