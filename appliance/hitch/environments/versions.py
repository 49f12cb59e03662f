"""Reads the toolchains' versions that a project prefers, from the files of its version manager."""

import re
from collections.abc import Iterator

from hitch.environments.manifests import ManifestFolder
from hitch.environments.parts import Toolchain
from hitch.reading.source_folder import table

_OWN_FILES = {
    Toolchain.PYTHON: (".python-version",),
    Toolchain.NODE: (".nvmrc", ".node-version"),
    Toolchain.GO: (".go-version",),
    Toolchain.JAVA: (".java-version",),
}
_MISE_FILES = ("mise.toml", ".mise.toml")
_ALIASES = {"nodejs": "node", "golang": "go"}
_NODE_LTS = {"gallium": "16", "hydrogen": "18", "iron": "20", "jod": "22", "krypton": "24"}
# Before the number there may be a maker's name, as in `temurin-21.0.2+13` and `cpython@3.12`.
_VERSION = re.compile(r"(?:[a-z]+[-@]|python|v)?((?:pypy)?\d+(?:\.\d+){0,2}t?)(?:\.x)*(?![\w.])")


def find_preferred_version(folder: ManifestFolder, toolchain: Toolchain) -> str:
    """Returns the version that the nearest such file names, or "".

    Words such as `lts/*`, `system` and the name of a pyenv environment name none in particular.
    """
    words = (word for each in folder.upwards() for word in _read_words(each, toolchain))
    word = next(words, "").lower()
    found = _VERSION.match(word)
    return found[1] if found else _NODE_LTS.get(word.removeprefix("lts/"), "")


def _read_words(folder: ManifestFolder, toolchain: Toolchain) -> Iterator[str]:
    yield from map(folder.first_word, filter(folder.has, _OWN_FILES.get(toolchain, ())))
    for name in filter(folder.has, _MISE_FILES):
        # Only the versions are read. Its tasks, hooks and variables are not.
        for tool, value in table(folder.toml(name), "tools").items():
            first = value[0] if isinstance(value, list) and value else value
            if _ALIASES.get(tool, tool) == toolchain:
                yield str(table(first).get("version", first))
    if folder.has(".tool-versions"):
        for tool, word in re.findall(
            r"^[ \t]*(\w+)[ \t]+(\S+)", folder.text(".tool-versions"), re.M
        ):
            if _ALIASES.get(tool, tool) == toolchain:
                yield word
