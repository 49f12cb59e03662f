"""Tells whether what is installed is what the project needs now. The admin API's types follow."""

import re
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache

import json5
from pydantic import Field

from hitch.common import replies
from hitch.common.errors import HitchError
from hitch.common.locations import HAS_ENGINE
from hitch.common.values import Omissible, Value
from hitch.environments.discovery import ProjectNeeds, discover
from hitch.environments.installed import BuildRecord, current_build, read_build_record
from hitch.environments.manifests import ManifestFolder, ManifestReader
from hitch.environments.parts import BuildChoices, ProjectPart
from hitch.launcher.protocol import HexName, ProjectStore
from hitch.policy.schema import IMAGE_NAME, Tier
from hitch.snapshots.rule_changes import have_rules_changed
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import is_home
from hitch.workspace.registry import Workspace
from hitch.workspace.scanning import Scan, Scanner

CHANGES_NAMED = 5
NAME_CHARS = 80
DEVCONTAINER_CHARS = 16_000

_ASK = "ask the owner to run `hitch env build`, with request_build"
_NO_ENGINE_HINT = (
    "hitch runs without an engine here, so commands have only the programs and libraries of the "
    "owner's system, and cannot install. The owner can install what is missing system-wide."
)
_NOT_FOUND = re.compile(
    r"No module named|Cannot find (module|package)|ERR_MODULE_NOT_FOUND|ENOTCACHED"
    r"|offline mode|--offline|network was disabled|disabled by GOPROXY=off"
    r"|no required module provides|No matching distribution"
)

MAX_NOTES = 50


class DependencyState(StrEnum):
    # No manifest asks for anything.
    NONE = "none"
    MISSING = "missing"
    STALE = "stale"
    READY = "ready"
    INVALID = "invalid"


class DependencyStatus(Value):
    state: DependencyState
    # What the project needs now.
    parts: tuple[ProjectPart, ...] = ()
    # Why it is stale or invalid.
    reason: str | None = None
    built: BuildRecord | None = None

    @property
    def advice(self) -> str | None:
        """What a model should do about this state, if anything."""
        if not HAS_ENGINE:
            return None if self.state is DependencyState.NONE else _NO_ENGINE_HINT
        match self.state:
            case DependencyState.MISSING:
                return f"This project's dependencies are not installed: {_ASK}."
            case DependencyState.STALE:
                return f"The installed dependencies are stale, as {self.reason}: {_ASK}."
            case DependencyState.INVALID:
                return f"{self.reason} Once that is put right, {_ASK}."
        return None


class DependencySummary(Value):
    """What `workspace_info` says."""

    dependencies: DependencyState
    managers: list[str]
    hint: Omissible[str] = None


def dependency_status(
    workspace: Workspace, scan: Scan, choices: BuildChoices | None = None
) -> DependencyStatus:
    built = None
    try:
        build = current_build(ProjectStore(scan.project.location))
        built = read_build_record(build) if build else None
        needs = discover(workspace, scan, choices or (built.choices if built else BuildChoices()))
    except HitchError as error:
        return DependencyStatus(state=DependencyState.INVALID, reason=error.message, built=built)
    if not built:
        return DependencyStatus(
            state=DependencyState.MISSING if needs.parts else DependencyState.NONE,
            parts=needs.parts,
        )
    reason = next(_list_stale_reasons(workspace, scan, needs, built), None)
    state = DependencyState.STALE if reason else DependencyState.READY
    return DependencyStatus(state=state, parts=needs.parts, reason=reason, built=built)


def dependency_summary(workspace: Workspace, project: WorkspacePath) -> DependencySummary | None:
    """Returns None where no command can run."""
    if project.rules.tier is not Tier.WRITE_EXEC or is_home(workspace, project):
        return None
    try:
        found = dependency_status(workspace, scan_project(project))
    except HitchError:
        return None  # A command gets the same error, and its hint.
    managers = [replies.head(str(part), NAME_CHARS) for part in found.parts]
    hint = found.advice and replies.head(found.advice, 10 * NAME_CHARS)
    return DependencySummary(dependencies=found.state, managers=managers, hint=hint)


def failure_hint(
    workspace: Workspace, scan: Scan, lacks_program: bool, untrusted_output: str
) -> str | None:
    """Returns a hint for a failed command, given the part of its output that the model sees."""
    if advice := dependency_status(workspace, scan).advice:
        return replies.head(advice, 10 * NAME_CHARS)
    if lacks_program or _NOT_FOUND.search(untrusted_output):
        if not HAS_ENGINE:
            return _NO_ENGINE_HINT
        return (
            f"Commands cannot install. If a package is missing, declare it and {_ASK}. "
            "That also brings back files that installing generates."
        )
    return None


def devcontainer_image(scan: Scan) -> str | None:
    """Returns the image that a devcontainer names, as an offer. Only the owner chooses one."""
    top = ManifestFolder(ManifestReader(scan, scan.project), "")
    for name in (".devcontainer/devcontainer.json", ".devcontainer.json"):
        with suppress(HitchError, ValueError, RecursionError, AttributeError):
            image = json5.loads(top.text(name)[:DEVCONTAINER_CHARS]).get("image")
            if isinstance(image, str) and re.fullmatch(IMAGE_NAME, image):
                return image
    return None


def scan_project(project: WorkspacePath) -> Scan:
    """Scans a project. It remembers the last scan, and lists only the folders that have changed."""
    return _get_scanner(project).scan(project)


@lru_cache(maxsize=8)
def _get_scanner(project: WorkspacePath) -> Scanner:
    return Scanner()


def _list_stale_reasons(
    workspace: Workspace, scan: Scan, needs: ProjectNeeds, built: BuildRecord
) -> Iterator[str]:
    changed = sorted({path for path, _ in needs.digests.items() ^ built.manifests.items()})
    if changed:
        named = ", ".join(replies.head(path, NAME_CHARS) for path in changed[:CHANGES_NAMED])
        more = len(changed) - CHANGES_NAMED
        yield f"{named}{f' and {more} more' if more > 0 else ''} changed"
    if built.image != workspace.policy.sandbox.own_image:
        yield "the sandbox's image changed"
    # An install script may have copied a file that is denied by now.
    if have_rules_changed(built.rules_digest, scan):
        yield "the rules about hidden files changed"


class EnvironmentTarget(Value):
    workspace: str
    cwd: str = "."
    # None for those of the last build.
    choices: BuildChoices | None = None


class EnvironmentReport(Value):
    project: str
    dependencies: DependencyStatus = Field(
        validation_alias="standing", serialization_alias="standing"
    )
    devcontainer_image: str | None


class FinishBuildRequest(Value):
    name: HexName
    notes: tuple[str, ...] = Field(max_length=MAX_NOTES)
