"""Stores a project's dependency builds. One rename decides which of them commands get."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal

from hitch.common.errors import Code, HitchError
from hitch.common.files import remove_tree
from hitch.common.values import Value
from hitch.environments import parts
from hitch.environments.choices import BuildChoices
from hitch.environments.parts import InstalledToolchain, ProjectPart
from hitch.launcher.containers.databases import SERVICE_PROGRAMS
from hitch.launcher.protocol import ProjectStore
from hitch.policy.schema import SandboxPolicy
from hitch.snapshots.file_changes import is_within
from hitch.snapshots.layers import Layer
from hitch.workspace.paths import DeniedError, WorkspacePath
from hitch.workspace.scanning import Scan


class BuildRecord(Value):
    version: Literal[1] = 1
    # Milliseconds since the epoch.
    built_at: int
    parts: tuple[ProjectPart, ...]
    choices: BuildChoices
    # SHA-256 by path.
    manifests: dict[str, str]
    rules_digest: str
    # As the policy names it; empty for hitch's own.
    image: str
    # The installed folders, relative to the project.
    roots: tuple[str, ...]
    size: int
    notes: tuple[str, ...]
    toolchains: tuple[InstalledToolchain, ...] = ()
    # Whether the engine holds an environment under this build's name.
    has_environment: bool = False
    # The change that updated the project's lock files, if any.
    change_id: str | None = None
    # The name of the draft whose manifests were installed.
    draft: str | None = None
    # The project's files of which the installed folders hold a copy.
    copied_files: tuple[str, ...] = ()
    # Those of `parts` without which the build went on.
    failed_parts: tuple[ProjectPart, ...] = ()

    @property
    def installed_parts(self) -> tuple[ProjectPart, ...]:
        return tuple(part for part in self.parts if part not in self.failed_parts)

    def holds_hidden_file(self, scan: Scan) -> bool:
        """Returns whether policy has hidden one of `copied_files` since the build."""
        if any(is_within(path, scan.denied) for path in self.copied_files):
            return True
        # One that is gone from the project is still judged by its name.
        has_new_rules = self.rules_digest != scan.rules_digest
        return has_new_rules and any(_is_denied(scan.project, path) for path in self.copied_files)


def _is_denied(project: WorkspacePath, path: str) -> bool:
    try:
        project.descend(path)
    except HitchError as error:
        return isinstance(error, DeniedError)
    return False


@dataclass(frozen=True)
class StoredBuild:
    store: ProjectStore
    name: str

    @property
    def folder(self) -> Path:
        return self.store.builds / self.name

    @property
    def layer(self) -> Path:
        return self.store.dependencies(self.name)

    @property
    def generated(self) -> Path:
        """What the build added to the source tree, such as a compiled extension."""
        return self.folder / "generated"

    @property
    def manifests(self) -> Path:
        """The manifests as they were at the build, each under its digest."""
        return self.folder / "manifests"

    @property
    def record_file(self) -> Path:
        return self.folder / "record.json"


def current_build(store: ProjectStore) -> StoredBuild | None:
    name = store.current_build_name()
    return StoredBuild(store, name) if name else None


@lru_cache(maxsize=32)
def read_build_record(build: StoredBuild) -> BuildRecord:
    try:
        return BuildRecord.model_validate_json(build.record_file.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise HitchError(
            Code.STATE_UNREADABLE,
            "The record of this project's dependencies is damaged, or is a newer hitch's.",
            "The owner has to run `hitch env reset`, then `hitch env build`.",
        ) from error


def make_current(build: StoredBuild) -> None:
    store, previous = build.store, build.store.current_build_name()
    link = build.folder / "current"
    link.symlink_to(build.name)
    link.replace(store.builds / "current")
    # A working copy may be being filled from the previous one.
    _prune(store, {"current", build.name, previous})


def remove_builds(store: ProjectStore) -> None:
    (store.builds / "current").unlink(missing_ok=True)
    _prune(store, set())


def _prune(store: ProjectStore, kept: set[str | None]) -> None:
    remove_tree(*(each for each in store.builds.glob("*") if each.name not in kept))


@dataclass(frozen=True)
class InstalledDependencies:
    """What one command needs to know about the build that its sandbox has."""

    layers: tuple[Layer, ...] = ()
    # The installed folders, relative to the project. A command's changes to them are dropped.
    roots: frozenset[str] = field(default_factory=frozenset)
    # What the build added to the source tree, for a sandbox that has no build output to hold it.
    generated: tuple[Layer, ...] = ()
    record: BuildRecord | None = None
    build_name: str | None = None

    @property
    def environment(self) -> str | None:
        """The name by which the launcher finds the image, the toolchains and the services."""
        return self.build_name if self.record and self.record.has_environment else None

    def require_permitted(self, policy: SandboxPolicy) -> None:
        """Raises if the build has something that policy has ruled out since."""
        if self.record:
            names = (each.name for each in self.record.toolchains if each.version)
            self.record.choices.require_permitted(policy, names)

    def activation_script(self, cwd: str) -> str:
        """Returns the shell line that sets up a command which starts in `cwd`."""
        if not self.record:
            return parts.activation_script((), (), cwd)
        script = parts.activation_script(self.record.parts, self.record.toolchains, cwd)
        return f"{SERVICE_PROGRAMS}; {script}" if self.record.choices.services else script


def load_installed(store: ProjectStore) -> InstalledDependencies:
    if not (built := current_build(store)):
        return InstalledDependencies()
    record = read_build_record(built)
    roots = frozenset(record.roots)
    return InstalledDependencies(
        (Layer(built.layer, roots),), roots, (Layer(built.generated),), record, built.name
    )
