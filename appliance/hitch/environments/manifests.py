"""Reads manifests, and remembers each one, since a change to it makes the dependencies stale."""

import json
import re
import tomllib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from hitch.common.errors import Code, HitchError
from hitch.common.filetypes import encoding_of
from hitch.environments.parts import VERSION
from hitch.launcher.containers.spec import MB
from hitch.reading.source_folder import MAX_DOTS
from hitch.workspace import paths
from hitch.workspace.paths import WorkspacePath, join_path
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scan

MAX_MANIFESTS = 2000
# All of a project's manifests and lock files together, and any one that is parsed.
MAX_TOTAL_MB = 64
MAX_PARSED_MB = 1
SKIP_HINT = "Leave a folder out with `hitch env build --skip DIR`."


@dataclass
class ManifestReader:
    scan: Scan
    # The project, or a copy of it.
    top: WorkspacePath
    manifests: dict[str, bytes] = field(default_factory=dict)
    _bytes_left: int = MAX_TOTAL_MB * MB

    def read(self, path: str) -> bytes | None:
        """Returns None for a file that a command would not find either."""
        try:
            file = paths.walk_path(self.top, path)
            if file.parts[: len(self.top.parts)] != self.top.parts:
                return None
            name = str(file).removeprefix(self.top.prefix)
            if name in self.manifests:
                return self.manifests[name]
            with file.expect(FileKind.FILE).open() as stream:
                data = stream.read(self._bytes_left + 1)
        except HitchError:
            return None
        self._bytes_left -= len(data)
        if self._bytes_left < 0 or len(self.manifests) == MAX_MANIFESTS:
            message = f"There are over {MAX_MANIFESTS:,} manifests, or over {MAX_TOTAL_MB} MiB."
            raise HitchError(Code.TOO_LARGE, message, SKIP_HINT)
        self.manifests[name] = data
        return data


@dataclass(frozen=True)
class ManifestFolder:
    reader: ManifestReader
    path: str

    @property
    def names(self) -> Collection[str]:
        return self.reader.scan.folders.get(self.path, {})

    def has(self, *names: str) -> bool:
        return any(name in self.names for name in names)

    def child(self, name: str) -> "ManifestFolder":
        return ManifestFolder(self.reader, join_path(self.path, name))

    def upwards(self) -> list["ManifestFolder"]:
        """Returns this folder and those above it, up to the project's."""
        above = (
            ManifestFolder(self.reader, self.path.rpartition("/")[0]).upwards() if self.path else []
        )
        return [self, *above]

    def watch(self, *names: str) -> None:
        """Remembers files that affect the build, but are not parsed."""
        for name in names:
            if name in self.names:
                self.reader.read(join_path(self.path, name))

    def start(self, name: str) -> str:
        """Returns enough of a lock file, however large, to tell its format."""
        return _decode((self.reader.read(join_path(self.path, name)) or b"")[:1024])

    def text(self, name: str) -> str:
        data = self.reader.read(join_path(self.path, name)) or b""
        if len(data) > MAX_PARSED_MB * MB:
            raise self.invalid(name, f"it is over {MAX_PARSED_MB} MiB")
        return _decode(data)

    def json(self, name: str) -> dict[str, Any]:
        return self._parse(name, json.loads)

    def toml(self, name: str) -> dict[str, Any]:
        return self._parse(name, _parse_toml)

    def version(self, name: str, value: object) -> str:
        """Returns `value` from the file `name`, if it is a version or a range of them."""
        text = " ".join(value.split()) if isinstance(value, str) else value
        if not isinstance(text, str) or not re.fullmatch(VERSION, text):
            raise self.invalid(name, f"{ascii(value)[:60]} is not a version")
        return text

    def first_word(self, name: str) -> str:
        """Returns the first word of a file such as `.python-version`."""
        words = re.sub(r"#.*", "", self.text(name)).split()
        return words[0] if words else ""

    def invalid(self, name: str, problem: str) -> HitchError:
        message = f"{join_path(self.path, name)} cannot be used: {problem}."
        return HitchError(Code.MANIFEST_INVALID, message, f"Correct it. {SKIP_HINT}")

    def _parse(self, name: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        if name not in self.names:
            return {}
        try:
            parsed = parse(self.text(name))
        except (ValueError, RecursionError) as error:
            raise self.invalid(name, str(error)[:200]) from error
        if not isinstance(parsed, dict):
            raise self.invalid(name, "it does not hold an object")
        return parsed


def table(value: Any, *keys: str) -> dict[str, Any]:
    """Returns a nested table, or an empty one. The package manager reports a wrong shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _decode(data: bytes) -> str:
    encoding = encoding_of(data)
    return data.removeprefix(encoding.bom).decode(encoding.codec, errors="replace")


def _parse_toml(text: str) -> Any:
    # tomllib's memory grows with the square of the length of a dotted key.
    if any(line.count(".") > MAX_DOTS for line in text.split("\n")):
        raise ValueError(f"a line has over {MAX_DOTS} dots")
    return tomllib.loads(text)
