"""Ignore patterns and attributes from outside the project, rewritten to start at the project."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from hitch.workspace.git.layout import contents
from hitch.workspace.git.private import excludes
from hitch.workspace.git.repository import Repository

# Where dependencies appear in a view, whether or not the project ignores them.
DEPENDENCIES = b"/.hitch-env\n.venv\nnode_modules\n"

# A line's sign, its pattern, and the rest.
_IGNORE_LINE = re.compile(r"(!?)(.*?)(/? *)")
_ATTRIBUTES_LINE = re.compile(r"(\s*)(\S*)(.*)")


def files_above(repository: Repository, name: str) -> list[Path]:
    """From the top of the work tree down to a workspace that is a subfolder of it."""
    names = _names(repository)
    return [repository.layout.work_tree.joinpath(*names[:n], name) for n in range(len(names))]


def all_excludes(repository: Repository) -> bytes:
    own = _rebased(excludes(repository), _IGNORE_LINE, _names(repository))
    return own + _inherited(repository, ".gitignore", _IGNORE_LINE) + DEPENDENCIES


def own_attributes(repository: Repository) -> bytes:
    """These outrank the project's .gitattributes files."""
    data = contents(repository.layout.common_dir / "info/attributes")
    return _rebased(data, _ATTRIBUTES_LINE, _names(repository))


def inherited_attributes(repository: Repository) -> bytes:
    """The project's .gitattributes files outrank these."""
    return _inherited(repository, ".gitattributes", _ATTRIBUTES_LINE)


def _names(repository: Repository) -> list[str]:
    return repository.prefix.split("/")[:-1]


def _inherited(repository: Repository, name: str, form: re.Pattern[str]) -> bytes:
    return b"".join(
        _rebased(contents(file), form, _names(repository)[depth:])
        for depth, file in enumerate(files_above(repository, name))
        # Git follows none either, and it could lead to a secret.
        if not file.is_symlink()
    )


def _rebased(data: bytes, form: re.Pattern[str], names: Sequence[str]) -> bytes:
    """Without comments, or patterns about the folders beside the project."""
    lines = []
    for line in map(os.fsdecode, data.splitlines()):
        if (match := form.fullmatch(line)) and match[2] and not line.lstrip().startswith("#"):
            sign, pattern, rest = match.groups()
            lines += [f"{sign}{each}{rest}\n" for each in _below(pattern, names)]
    return os.fsencode("".join(lines))


def _below(pattern: str, names: Sequence[str]) -> Iterator[str]:
    """What is left of `pattern` inside the folder that `names` lead to."""
    if "/" not in pattern or not names:
        yield pattern
        return
    steps = pattern.removeprefix("/").split("/")
    places = {0}
    for name in names:
        # `**` matches no folder, or any number of them.
        places |= {n + 1 for n in places if steps[n] == "**" and n + 1 < len(steps)}
        places = {n + (steps[n] != "**") for n in places if fnmatchcase(name, steps[n])}
        places.discard(len(steps))
    yield from ("/" + "/".join(steps[n:]) for n in sorted(places))
