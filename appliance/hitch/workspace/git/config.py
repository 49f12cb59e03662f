"""A repository's config, read as data. Git is given only the keys that are listed here."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch.settings import Host, Registration
from hitch.workspace.git.layout import contents
from hitch.workspace.git.process import records, run

Setting = tuple[str, str]

# None of these names a program, a file or an address.
HARMLESS = re.compile(
    r"""
    # How the data is stored
      core\.(repositoryformatversion|sharedrepository)
    | extensions\.(objectformat|refstorage)
    | core\.sparsecheckout(cone)?
    | index\.sparse
    # What counts as a change
    | core\.(filemode|symlinks|ignorecase|precomposeunicode|autocrlf|eol|trustctime|checkstat)
    # Which branch is upstream
    | branch\..+\.(remote|merge)
    | remote\..+\.fetch
    """,
    re.VERBOSE,
)

OURS: tuple[Setting, ...] = (
    # Git would hold a larger file in memory to compare it. This way it counts as binary.
    ("core.bigfilethreshold", "32m"),
    ("core.quotepath", "false"),
    # The other half of a split index would be written in the private folder, and go with it.
    ("core.splitindex", "false"),
    # What a commit is made of reaches the disk before the branch moves.
    ("core.fsync", "committed,reference"),
    ("core.fsyncmethod", "batch"),
)


def settings_in(file: Path) -> tuple[Setting, ...]:
    """The file's own settings, in order. Includes are not followed."""
    data = contents(file)
    return _parsed(data) if data else ()


def owners_settings(host: Host) -> list[Setting]:
    return [(key.lower(), value) for key, value in host.git_config.items()]


def key_in(root: str, key: str) -> str:
    """The key in `Host.git_config` of a value that `includeIf` gives one workspace alone."""
    return f"workspace.{Registration(root=root).id}.{key}"


def harmless_config(settings: Iterable[Setting]) -> str:
    kept = [(key, value) for key, value in settings if HARMLESS.fullmatch(key)]
    return config_text([*kept, *OURS])


def config_text(settings: Iterable[Setting]) -> str:
    return "".join(line for setting in settings for line in _lines(*setting))


@lru_cache(maxsize=64)
def _parsed(data: bytes) -> tuple[Setting, ...]:
    try:
        listed = run(["config", "--file", "-", "--no-includes", "--list", "-z"], stdin=data)
    except HitchError as error:
        if error.code is Code.PROGRAM_MISSING:
            raise
        hint = "The owner has to repair it. `git config --list` there shows the line."
        raise HitchError(Code.GIT_FAILED, "The repository's config is not valid.", hint) from error
    entries = (record.partition("\n") for record in records(listed))
    return tuple((key, value if has_value else "true") for key, has_value, value in entries)


def _lines(key: str, value: str) -> Iterator[str]:
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    yield f"[{section} {_quoted(subsection)}]\n" if subsection else f"[{section}]\n"
    yield f"{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    """So that no value can end its line and add a key of its own."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
