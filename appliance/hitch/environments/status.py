"""Tells whether what is installed is what the project needs now. The admin API's types follow."""

from collections.abc import Iterator
from enum import StrEnum
from functools import lru_cache

from pydantic import Field

from hitch.common import replies
from hitch.common.errors import HitchError
from hitch.common.locations import HAS_ENGINE
from hitch.common.values import Omissible, Value
from hitch.environments.choices import BuildChoices, by_name
from hitch.environments.discovery import ProjectNeeds, discover
from hitch.environments.installed import BuildRecord, current_build, read_build_record
from hitch.environments.parts import InstalledToolchain, ProjectPart
from hitch.environments.suggestions import Suggestions, find_suggestions
from hitch.launcher.protocol import HexName, ProjectStore
from hitch.policy.schema import Tier
from hitch.snapshots.rule_changes import have_rules_changed
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import is_home
from hitch.workspace.registry import Workspace
from hitch.workspace.scanning import Scan, Scanner

CHANGES_NAMED = 5
NAME_CHARS = 80

ASK = "call request_build, which asks the owner for a `hitch env build`"
NO_ENGINE_HINT = (
    "hitch runs without an engine here, so commands have only the programs and libraries of the "
    "owner's system, and cannot install. The owner can install what is missing system-wide."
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
            return None if self.state is DependencyState.NONE else NO_ENGINE_HINT
        match self.state:
            case DependencyState.MISSING:
                return f"This project's dependencies are not installed: {ASK}."
            case DependencyState.STALE:
                return f"The installed dependencies are stale, as {self.reason}: {ASK}."
            case DependencyState.INVALID:
                return f"{self.reason} Once that is put right, {ASK}."
        return None


class DependencySummary(Value):
    """What `workspace_info` says."""

    dependencies: DependencyState
    managers: list[str]
    toolchains: Omissible[list[str]] = None
    # They run on the loopback of each command.
    services: Omissible[list[str]] = None
    setup: Omissible[list[str]] = None
    # What the project's own files suggest to ask for.
    suggested: Omissible[Suggestions] = None
    hint: Omissible[str] = None


def dependency_status(
    workspace: Workspace, scan: Scan, choices: BuildChoices | None = None
) -> DependencyStatus:
    built = None
    try:
        build = current_build(ProjectStore(workspace.host_location(scan.project)))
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
        found = dependency_status(workspace, scan := scan_project(project))
    except HitchError:
        return None  # A command gets the same error, and its hint.
    managers = [replies.head(str(part), NAME_CHARS) for part in found.parts]
    hint = found.advice and replies.head(found.advice, 10 * NAME_CHARS)
    choices = found.built.choices if found.built else BuildChoices()
    toolchains = found.built.toolchains if found.built else ()
    return DependencySummary(
        dependencies=found.state,
        managers=managers,
        toolchains=sorted({f"{t.name}={t.version}" for t in toolchains if t.version}) or None,
        services=list(by_name(choices.services)) or None,
        setup=[replies.head(step, NAME_CHARS) for step in choices.setup] or None,
        suggested=find_suggestions(scan, found.parts, choices) if HAS_ENGINE else None,
        hint=hint,
    )


def scan_project(project: WorkspacePath) -> Scan:
    """Scans a project. It remembers the last scan, and lists only the folders that have changed."""
    return _get_scanner(project).scan(project)


@lru_cache(maxsize=8)
def _get_scanner(project: WorkspacePath) -> Scanner:
    return Scanner()


def _list_stale_reasons(
    workspace: Workspace, scan: Scan, needs: ProjectNeeds, built: BuildRecord
) -> Iterator[str]:
    if built.holds_hidden_file(scan):
        yield "they hold a copy of a file that is now hidden, so commands run without them"
    changed = sorted({path for path, _ in needs.digests.items() ^ built.manifests.items()})
    if changed:
        named = ", ".join(replies.head(path, NAME_CHARS) for path in changed[:CHANGES_NAMED])
        more = len(changed) - CHANGES_NAMED
        named += f" and {more} more" if more > 0 else ""
        if built.draft in (None, workspace.draft_name):
            yield f"{named} changed"
        else:
            yield f"they were built for the draft {built.draft}, which differs in {named}"
    if built.image != workspace.policy.sandbox.own_image:
        yield "the sandbox's image changed"
    # An install script may have copied a file that is denied by now.
    if have_rules_changed(built.rules_digest, scan):
        yield "the rules about hidden files changed"


class EnvironmentTarget(Value):
    workspace: str
    cwd: str = "."
    # Builds from this draft's files. The result is the project's environment all the same.
    draft: str | None = None
    # None for those of the last build.
    choices: BuildChoices | None = None


class EnvironmentReport(Value):
    project: str
    dependencies: DependencyStatus = Field(
        validation_alias="standing", serialization_alias="standing"
    )
    devcontainer_image: str | None
    suggested: Suggestions | None


class FinishBuildRequest(Value):
    name: HexName
    notes: tuple[str, ...] = Field(max_length=MAX_NOTES)
    toolchains: tuple[InstalledToolchain, ...]
    has_environment: bool
    # The lock files to update in the project.
    locks: tuple[str, ...]
    failed_parts: tuple[ProjectPart, ...] = ()
