"""Finding the parts of a project, among the files that a command could see."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from hitch.common.errors import Code, HitchError
from hitch.environments import cargo, go, node, python
from hitch.environments.manifests import SKIP_HINT, ManifestFolder, ManifestReader
from hitch.environments.parts import MAX_PARTS, BuildChoices, ProjectPart
from hitch.git.ignore import find_ignored
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.scanning import Scan, join_path

MAX_DEPTH = 4
# Manifests in these are samples, or someone else's, unless a workspace above counts them in.
_ASIDE = frozenset(
    {"bench", "benches", "benchmark", "benchmarks", "demo", "demos", "doc", "docs", "example"}
    | {"examples", "fixtures", "__fixtures__", "fuzz", "sample", "samples", "template"}
    | {"templates", "test", "tests", "__tests__", "testdata", "third_party", "third-party"}
    | {"vendor", "vendored", "_vendor", "requirements"}
)


class _Ecosystem(Protocol):
    @property
    def LOCKS(self) -> tuple[str, ...]: ...
    def is_manifest(self, name: str) -> bool: ...
    def has_members(self, folder: ManifestFolder) -> bool: ...
    def read(self, folder: ManifestFolder, choices: BuildChoices) -> ProjectPart | None: ...


# Python comes last: building a package may take Cargo's crates or Node's tools.
_ECOSYSTEMS: tuple[_Ecosystem, ...] = (cargo, go, node, python)


@dataclass(frozen=True)
class ProjectNeeds:
    parts: tuple[ProjectPart, ...]
    # Every file that decides what is installed, by its path in the project.
    manifests: Mapping[str, bytes]

    @property
    def digests(self) -> dict[str, str]:
        return {path: hashlib.sha256(data).hexdigest() for path, data in self.manifests.items()}


def discover(
    workspace: Workspace, survey: Scan, choices: BuildChoices, copy: WorkspacePath | None = None
) -> ProjectNeeds:
    """With `copy`, contents are read there, so that they are the very ones that a build uses."""
    shelf = ManifestReader(survey, copy or survey.project)
    folders = [ManifestFolder(shelf, path) for path in _searched(survey, choices)]
    found = [
        (ecosystem, folder, join_path(folder.path, name))
        for ecosystem in _ECOSYSTEMS
        for folder in folders
        if (name := min(filter(ecosystem.is_manifest, folder.names), default=None))
    ]
    output = find_ignored(workspace, survey.project, [file for _, f, file in found if f.path])
    parts: list[ProjectPart] = []
    wholes: set[tuple[_Ecosystem, str]] = set()
    for ecosystem, folder, file in found:
        if file in output:
            continue
        is_inside = any((ecosystem, above.path) in wholes for above in folder.upwards())
        if is_inside and not folder.has(*ecosystem.LOCKS):
            shelf.read(file)
        elif _ASIDE.isdisjoint(folder.path.split("/")) and (
            part := ecosystem.read(folder, choices)
        ):
            parts.append(part)
            if ecosystem.has_members(folder):
                wholes.add((ecosystem, folder.path))
    if len(parts) > MAX_PARTS:
        message = f"{len(parts)} folders have dependencies of their own; {MAX_PARTS} is the most."
        raise HitchError(Code.TOO_LARGE, message, SKIP_HINT)
    return ProjectNeeds(tuple(parts), shelf.manifests if parts else {})


def _searched(survey: Scan, choices: BuildChoices) -> Iterator[str]:
    """Each folder before those inside it."""
    kept = {""}
    yield ""
    for path in sorted(path for path in survey.folders if path and path.count("/") < MAX_DEPTH):
        above, _, name = path.rpartition("/")
        # A repository inside this one is a project of its own.
        is_apart = path in choices.skip or f"{path}/.git" in survey.denied
        # The folder goes into PATH, and into JSON.
        is_plain = name.isprintable() and ":" not in name and not name.startswith(".")
        if above in kept and is_plain and not is_apart:
            kept.add(path)
            yield path
