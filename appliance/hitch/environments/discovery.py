"""Finds the parts of a project, among the files that a command could see."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from hitch.common.errors import Code, HitchError
from hitch.environments.choices import BuildChoices
from hitch.environments.ecosystems import ECOSYSTEMS, Ecosystem
from hitch.environments.manifests import SKIP_HINT, ManifestFolder, ManifestReader
from hitch.environments.parts import MAX_PARTS, ProjectPart
from hitch.git.ignore import find_ignored
from hitch.reading.source_folder import C_BUILD_FILES, SAMPLE_FOLDERS
from hitch.workspace.paths import WorkspacePath, join_path
from hitch.workspace.registry import Workspace
from hitch.workspace.scanning import Scan

MAX_DEPTH = 4

_AUXILIARY_FOLDER = re.compile(
    r"(?:fuzz|bench|example|tests?[-_])[\w-]*|[\w-]+[-_]tests?|profil(?:er|ing)|perf|e2e"
    r"|integration|playground|scripts|tools|utils|(?:web|docs?-?)?site|www|contrib|extras?|misc|ci"
)
_BINDINGS_FOLDER = re.compile(r"bindings?|wrappers?|python|node|js|go|rust|java")


@dataclass(frozen=True)
class ProjectNeeds:
    parts: tuple[ProjectPart, ...]
    # Every file that decides what is installed, by its path in the project.
    manifests: Mapping[str, bytes]
    # The packages beside the project that it depends on, by the path of their copies.
    siblings: Mapping[str, WorkspacePath]
    # An installer would drop such a member from the lock file.
    hides_member: bool

    @property
    def digests(self) -> dict[str, str]:
        return {path: hashlib.sha256(data).hexdigest() for path, data in self.manifests.items()}


def discover(
    workspace: Workspace, scan: Scan, choices: BuildChoices, copy: WorkspacePath | None = None
) -> ProjectNeeds:
    """Returns the parts. With `copy`, manifests are read there, so they are those a build uses."""
    reader = ManifestReader(scan, copy or scan.project, is_for_build=copy is not None)
    folders = [ManifestFolder(reader, path) for path in _list_folders(scan, choices)]
    found = [
        (ecosystem, folder, join_path(folder.path, name))
        for ecosystem in ECOSYSTEMS
        for folder in folders
        if (name := min(filter(ecosystem.is_manifest, folder.names), default=None))
    ]
    ignored = find_ignored(workspace, scan.project, [file for _, f, file in found if f.path])
    parts: list[ProjectPart] = []
    with_members: set[tuple[Ecosystem, str]] = set()
    for ecosystem, folder, file in found:
        if file in ignored:
            continue
        is_inside = any((ecosystem, above.path) in with_members for above in folder.upwards())
        if is_inside and not folder.has(*ecosystem.lock_files):
            reader.read(file)
        elif SAMPLE_FOLDERS.isdisjoint(folder.path.split("/")) and (
            part := _read_part(ecosystem, folder, choices)
        ):
            parts.append(part)
            if ecosystem.has_members(folder):
                with_members.add((ecosystem, folder.path))
    if len(parts) > MAX_PARTS:
        message = f"{len(parts)} folders have dependencies of their own; {MAX_PARTS} is the most."
        raise HitchError(Code.TOO_LARGE, message, SKIP_HINT)
    return ProjectNeeds(
        tuple(parts), reader.manifests if parts else {}, reader.siblings, reader.hides_member
    )


def list_auxiliary(parts: Sequence[ProjectPart], scan: Scan) -> Iterator[ProjectPart]:
    """Yields the parts that only serve the top folder's project, such as a website or bindings."""
    has_top_part = any(not part.folder for part in parts)
    is_c_project = not has_top_part and any(name in scan.folders[""] for name in C_BUILD_FILES)
    for part in parts if has_top_part or is_c_project else ():
        name = part.folder.partition("/")[0]
        if _AUXILIARY_FOLDER.fullmatch(name) or (is_c_project and _BINDINGS_FOLDER.fullmatch(name)):
            yield part


def _read_part(
    ecosystem: Ecosystem, folder: ManifestFolder, choices: BuildChoices
) -> ProjectPart | None:
    try:
        return ecosystem.read(folder, choices)
    except ValidationError as error:
        shown = ascii(error.errors()[0]["input"])[:60]
        message = f"A file in {folder.path or 'the project'} has {shown}, which is not a version."
        raise HitchError(Code.MANIFEST_INVALID, message, f"Correct it. {SKIP_HINT}") from error


def _list_folders(scan: Scan, choices: BuildChoices) -> Iterator[str]:
    """Yields the folders to search, each before those inside it."""
    kept = {""}
    yield ""
    for path in sorted(path for path in scan.folders if path and path.count("/") < MAX_DEPTH):
        above, _, name = path.rpartition("/")
        # A repository inside this one is a project of its own.
        is_apart = path in choices.skip or f"{path}/.git" in scan.denied
        # The folder goes into PATH, and into JSON.
        is_plain = name.isprintable() and ":" not in name and not name.startswith(".")
        if above in kept and is_plain and not is_apart:
            kept.add(path)
            yield path
