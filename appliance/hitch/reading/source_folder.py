"""Reads the manifests in a folder of source code. They are untrusted, so all reading is bounded."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from hitch.common.errors import HitchError
from hitch.common.filetypes import encoding_of
from hitch.workspace import paths
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import FileKind

MAX_MANIFEST_BYTES = 256 * 1024
MAX_DOTS = 200
MAX_FOLDER_ENTRIES = 1000
MAX_FILES_OF_A_KIND = 8
# For all the folders of one overview together.
MAX_READ_BYTES = 2 * 1024 * 1024
MAX_LISTED_ENTRIES = 30_000
C_BUILD_FILES = ("CMakeLists.txt", "meson.build", "configure.ac")

# A manifest in one of these is a sample or someone else's, and makes no part of the project.
SAMPLE_FOLDERS = frozenset(
    {"bench", "benches", "benchmark", "benchmarks", "demo", "demos", "doc", "docs", "example"}
    | {"examples", "fixtures", "__fixtures__", "fuzz", "sample", "samples", "template"}
    | {"templates", "test", "tests", "__tests__", "testdata", "third_party", "third-party"}
    | {"vendor", "vendored", "_vendor", "requirements"}
)


@dataclass
class ReadAllowance:
    bytes_left: int = MAX_READ_BYTES
    entries_left: int = MAX_LISTED_ENTRIES

    @property
    def is_spent(self) -> bool:
        return self.bytes_left <= 0 or self.entries_left <= 0


class SourceFolder:
    """Treats a file that is denied, unreadable or broken as one that says nothing."""

    def __init__(
        self, path: WorkspacePath, allowance: ReadAllowance, parent: "SourceFolder | None" = None
    ) -> None:
        self.path = path
        self.allowance = allowance
        self._parent = parent
        self._texts: dict[str, str] = {}
        self._subfolders: dict[str, SourceFolder] = {}

    @property
    def is_repository(self) -> bool:
        is_possible = ".git" in self._entries or len(self._entries) == MAX_FOLDER_ENTRIES
        return is_possible and self.path.has(".git")

    def upwards(self) -> Iterator["SourceFolder"]:
        """Yields this folder and those above it, up to its project's."""
        yield self
        if self.path.parent and not self.is_repository:
            self._parent = self._parent or SourceFolder(self.path.parent, self.allowance)
            yield from self._parent.upwards()

    def has(self, *names: str) -> bool:
        """Returns whether any of these entries is there, and permitted."""
        return any(self._find_entry(name) for name in names)

    def has_path(self, relative: str) -> bool:
        try:
            return paths.walk_path(self.path.fenced(), relative).kind is not FileKind.MISSING
        except HitchError:
            return False

    def files(self, wanted: Callable[[str], object]) -> Iterator[str]:
        """Yields the names of the permitted files for which `wanted` is true, in order."""
        names = (name for name, is_dir in self._entries.items() if not is_dir and wanted(name))
        return filter(self.has, names)

    def subfolder(self, name: str) -> "SourceFolder | None":
        entry = None if name in self._subfolders else self._find_entry(name)
        if entry and entry.kind is FileKind.DIR:
            self._subfolders[name] = SourceFolder(entry, self.allowance, self)
        return self._subfolders.get(name)

    def subfolders(self, wanted: Callable[[str], object]) -> Iterator["SourceFolder"]:
        names = (name for name, is_dir in self._entries.items() if is_dir and wanted(name))
        return filter(None, map(self.subfolder, names))

    def text(self, name: str) -> str:
        """Returns the start of a file, with `\\n` for each line ending."""
        if name not in self._texts:
            data = b""
            with suppress(HitchError):
                if self.allowance.bytes_left > 0 and self.has(name):
                    with paths.walk_path(self.path, name).open() as stream:
                        data = stream.read(MAX_MANIFEST_BYTES)
            self.allowance.bytes_left -= len(data)
            encoding = encoding_of(data)
            text = data.removeprefix(encoding.bom).decode(encoding.codec, errors="replace")
            self._texts[name] = text.replace("\r\n", "\n").replace("\r", "\n")
        return self._texts[name]

    @cached_property
    def package(self) -> Any:
        """Returns package.json's value, or None if it cannot be parsed."""
        return _parse(self.text("package.json"), json.loads)

    @cached_property
    def pyproject(self) -> Any:
        """Returns pyproject.toml's value, or None if it cannot be parsed."""
        text = self.text("pyproject.toml")
        # tomllib's memory grows with the square of the length of a dotted key.
        if any(line.count(".") > MAX_DOTS for line in text.split("\n")):
            return None
        return _parse(text, tomllib.loads)

    @cached_property
    def python_dependencies(self) -> set[str]:
        """Returns the names that pyproject.toml and the requirements files list, in any group."""
        poetry = table(self.pyproject, "tool", "poetry")
        lists = (
            table(self.pyproject, "project").get("dependencies"),
            table(self.pyproject, "tool", "uv").get("dev-dependencies"),
            *table(self.pyproject, "project", "optional-dependencies").values(),
            *table(self.pyproject, "dependency-groups").values(),
            list(table(poetry, "dependencies") | table(poetry, "dev-dependencies")),
            *(list(table(group, "dependencies")) for group in table(poetry, "group").values()),
            *(text.splitlines() for text in self._read_requirements()),
        )
        lines = (line for each in lists if isinstance(each, list) for line in each)
        text = "\n".join(line for line in lines if isinstance(line, str))
        return set(re.findall(r"^[ \t]*([\w.-]+)", text.lower().replace("_", "-"), re.M))

    @cached_property
    def node_dependencies(self) -> set[str]:
        return {*table(self.package, "dependencies"), *table(self.package, "devDependencies")}

    def _read_requirements(self) -> Iterator[str]:
        for place in (self, *self.subfolders({"requirements", "tests", "test"}.__contains__)):
            is_inside = place is not self and place.path.name == "requirements"
            pattern = re.compile(r".*\.txt" if is_inside else r".*requirements.*\.txt")
            yield from map(place.text, islice(place.files(pattern.fullmatch), MAX_FILES_OF_A_KIND))

    @cached_property
    def _entries(self) -> dict[str, bool]:
        """Returns whether each of the first entries is a folder. Policy has not seen them yet."""
        found = {}
        with suppress(HitchError), self.path.folder() as folder, os.scandir(folder) as entries:
            for entry in islice(entries, MAX_FOLDER_ENTRIES):
                found[entry.name] = entry.is_dir(follow_symlinks=False)
        self.allowance.entries_left -= len(found)
        return dict(sorted(found.items()))

    def _find_entry(self, name: str) -> WorkspacePath | None:
        if name in self._entries or len(self._entries) == MAX_FOLDER_ENTRIES:
            with suppress(HitchError):
                entry = self.path.child(name)
                return None if entry.kind is FileKind.MISSING else entry
        return None


def table(value: Any, *keys: str) -> dict[str, Any]:
    """Returns a nested table, or an empty one if the shape is wrong."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _parse(text: str, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(text)
    except (ValueError, RecursionError):
        return None
