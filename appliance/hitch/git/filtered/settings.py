"""Writes the config, the excludes and the attributes of a filtered repository."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from hitch.git.private import read_excludes
from hitch.git.repository import GitRepository, GitSetting, read_git_file, render_config

# Where dependencies appear in a sandbox, whether or not the project ignores them.
_DEPENDENCY_EXCLUDES = b"/.hitch-env\n.venv\nnode_modules\n"

# A line's sign, its pattern, and the rest.
_IGNORE_LINE = re.compile(r"(!?)(.*?)(/? *)")
_ATTRIBUTES_LINE = re.compile(r"(\s*)(\S*)(.*)")

# All that is taken from the real config: what counts as a change.
COPIED_KEYS = re.compile(r"core\.(filemode|symlinks|ignorecase|autocrlf|eol)")
SANDBOX_SETTINGS: tuple[GitSetting, ...] = (
    # A copied file has the host's size and time of writing, but not its inode or change time.
    ("core.checkstat", "minimal"),
    ("core.trustctime", "false"),
    ("core.attributesfile", ".git/info/inherited-attributes"),
    # `git submodule` would otherwise look for an address to tell which ones are in use.
    ("submodule.active", "."),
    # The tags that make real ids resolve have no tagger, which `git show` would print.
    ("fsck.missingtaggerentry", "ignore"),
    # The repository lasts for only one command.
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
)


def render_settings(repository: GitRepository, object_format: str) -> dict[str, bytes]:
    """Returns the files by their path in .git."""
    storage = [("core.repositoryformatversion", "0")]
    if object_format != "sha1":
        storage = [("core.repositoryformatversion", "1")]
        storage.append(("extensions.objectformat", object_format))
    copied = [(key, value) for key, value in repository.settings() if COPIED_KEYS.fullmatch(key)]
    return {
        "config": os.fsencode(render_config([*storage, *copied, *SANDBOX_SETTINGS])),
        "info/exclude": _all_excludes(repository),
        "info/attributes": _own_attributes(repository),
        "info/inherited-attributes": _inherited_attributes(repository),
    }


def files_above(repository: GitRepository, name: str) -> list[Path]:
    """Returns the path of this name in each folder of the work tree above the workspace."""
    names = _prefix_names(repository)
    return [repository.layout.work_tree.joinpath(*names[:n], name) for n in range(len(names))]


def _all_excludes(repository: GitRepository) -> bytes:
    own = _rebase_patterns(read_excludes(repository), _IGNORE_LINE, _prefix_names(repository))
    return own + _read_inherited(repository, ".gitignore", _IGNORE_LINE) + _DEPENDENCY_EXCLUDES


def _own_attributes(repository: GitRepository) -> bytes:
    """Returns `info/attributes`, which takes precedence over the project's .gitattributes."""
    data = read_git_file(repository.layout.common_dir / "info/attributes")
    return _rebase_patterns(data, _ATTRIBUTES_LINE, _prefix_names(repository))


def _inherited_attributes(repository: GitRepository) -> bytes:
    """Returns the attributes from above the project, which its own files can override."""
    return _read_inherited(repository, ".gitattributes", _ATTRIBUTES_LINE)


def _prefix_names(repository: GitRepository) -> list[str]:
    return repository.prefix.split("/")[:-1]


def _read_inherited(repository: GitRepository, name: str, form: re.Pattern[str]) -> bytes:
    return b"".join(
        _rebase_patterns(read_git_file(file), form, _prefix_names(repository)[depth:])
        for depth, file in enumerate(files_above(repository, name))
        # Git follows none either, and it could lead to a secret.
        if not file.is_symlink()
    )


def _rebase_patterns(data: bytes, form: re.Pattern[str], names: Sequence[str]) -> bytes:
    """Rewrites patterns to start at the project, without comments or those for other folders."""
    lines = []
    for line in map(os.fsdecode, data.splitlines()):
        if (match := form.fullmatch(line)) and match[2] and not line.lstrip().startswith("#"):
            sign, pattern, rest = match.groups()
            lines += [f"{sign}{each}{rest}\n" for each in _rebase_pattern(pattern, names)]
    return os.fsencode("".join(lines))


def _rebase_pattern(pattern: str, names: Sequence[str]) -> Iterator[str]:
    """Yields what is left of `pattern` inside the folder that `names` lead to."""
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
