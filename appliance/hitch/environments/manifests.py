"""Reads manifests, and remembers each one, since a change to it makes the dependencies stale."""

import io
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from hitch.common.errors import Code, HitchError
from hitch.common.filetypes import encoding_of
from hitch.environments.parts import NAME, SIBLINGS, VERSION
from hitch.launcher.containers.sandbox import WORK_DIR
from hitch.launcher.containers.spec import MB
from hitch.policy.patterns import path_below
from hitch.reading.source_folder import MAX_DOTS
from hitch.reading.workflows import MAX_WORKFLOWS
from hitch.workspace import paths
from hitch.workspace.paths import WorkspacePath, join_path
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scan, Scanner

MAX_MANIFESTS = 2000
MAX_SIBLINGS = 20
# All of a project's manifests and lock files together, and any one that is parsed.
MAX_TOTAL_MB = 64
MAX_PARSED_MB = 1
SKIP_HINT = "Leave a folder out with `hitch env build --skip DIR`."


@dataclass
class ManifestReader:
    scan: Scan
    # The project, or a copy of it.
    top: WorkspacePath
    # Only a build takes the time to read source files too.
    is_for_build: bool = False
    manifests: dict[str, bytes] = field(default_factory=dict)
    # The packages beside the project that it depends on, by the path of their copies.
    siblings: dict[str, WorkspacePath] = field(default_factory=dict)
    # Whether policy hides a folder that may be a member of a package workspace.
    hides_member: bool = False
    _bytes_left: int = MAX_TOTAL_MB * MB

    def list_names(self, folder: str) -> Collection[str]:
        if folder in self.siblings:
            return [each.name for each in self.siblings[folder].children()]
        return self.scan.folders.get(folder, {})

    def read(self, path: str) -> bytes | None:
        """Returns None for a file that a command would not find either."""
        name = posixpath.normpath(path)
        if name in self.manifests:
            return self.manifests[name]
        folder, base = posixpath.split(name)
        top, path = (self.siblings[folder], base) if folder in self.siblings else (self.top, name)
        try:
            file = paths.walk_path(top, path)
            if file.parts[: len(top.parts)] != top.parts or name.startswith(("/", "../")):
                return None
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
        return self.reader.list_names(self.path)

    def has(self, *names: str) -> bool:
        return any(name in self.names for name in names)

    def child(self, name: str) -> "ManifestFolder":
        return ManifestFolder(self.reader, join_path(self.path, name))

    def locate(self, relative: str) -> "ManifestFolder":
        """Returns the folder that a manifest here names. It may lie beside the project."""
        reader, sibling = self.reader, self.reader.siblings.get(self.path)
        # As a sandbox finds it: there the project is /workspace, and a sibling is /NAME.
        start = self.path.removeprefix(SIBLINGS) if sibling else f"{WORK_DIR}/{self.path}"
        seen_at = posixpath.normpath(posixpath.join(start, relative))
        if (inside := path_below(seen_at, WORK_DIR)) is not None or relative.startswith("/"):
            return ManifestFolder(reader, seen_at if inside is None else inside)
        try:
            real = paths.walk_path(
                sibling or reader.scan.project,
                relative if sibling else join_path(self.path, relative),
            ).expect(FileKind.DIR)
            if not re.fullmatch(NAME, seen_at.split("/")[1]) or len(reader.siblings) > MAX_SIBLINGS:
                raise HitchError(Code.INVALID_PATH, "hitch cannot copy that folder.", "")
        except HitchError as error:
            message = (
                f"A manifest in {self.path or 'the project'} needs {relative}: {error.message}"
            )
            hint = "Serve a workspace that holds both folders, or depend on a published version."
            raise HitchError(Code.MANIFEST_INVALID, message, hint) from error
        if (place := SIBLINGS + seen_at) not in reader.siblings:
            reader.siblings[place] = real
            # The copy is stale once the rules about its files change.
            reader.manifests[f"{place}/(rules)"] = Scanner().scan(real).rules_digest.encode()
        return ManifestFolder(reader, place)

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
        return decode_manifest((self.reader.read(join_path(self.path, name)) or b"")[:1024])

    def text(self, name: str) -> str:
        data = self.reader.read(join_path(self.path, name)) or b""
        if len(data) > MAX_PARSED_MB * MB:
            raise self.invalid(name, f"it is over {MAX_PARSED_MB} MiB")
        return decode_manifest(data)

    def json(self, name: str) -> dict[str, Any]:
        return self._parse(name, json.loads)

    def toml(self, name: str) -> dict[str, Any]:
        return self._parse(name, parse_toml)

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


def read_workflows(reader: ManifestReader) -> Iterator[str]:
    folder = ManifestFolder(reader, ".github/workflows")
    return read_without_watching(folder, sorted(folder.names)[:MAX_WORKFLOWS])


def read_without_watching(folder: ManifestFolder, names: Iterable[str]) -> Iterator[str]:
    """Yields the text of these files. They are not remembered: editing one makes nothing stale."""
    place = ManifestFolder(ManifestReader(folder.reader.scan, folder.reader.top), folder.path)
    for name in filter(place.has, names):
        with suppress(HitchError):
            yield place.text(name)


def decode_manifest(data: bytes) -> str:
    encoding = encoding_of(data)
    stream = io.BytesIO(data.removeprefix(encoding.bom))
    return io.TextIOWrapper(stream, encoding.codec, errors="replace").read()


def parse_toml(text: str) -> Any:
    # tomllib's memory grows with the square of the length of a dotted key.
    if any(line.count(".") > MAX_DOTS for line in text.split("\n")):
        raise ValueError(f"a line has over {MAX_DOTS} dots")
    return tomllib.loads(text)
