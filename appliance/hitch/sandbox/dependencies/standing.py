"""Whether what is installed is what the project needs now."""

import re
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache

import json5

from hitch import replies
from hitch.containers.layers import Store
from hitch.errors import HitchError
from hitch.places import HAS_ENGINE
from hitch.policy.schema import IMAGE_NAME, Tier
from hitch.sandbox.dependencies.discovery import Needs, discover
from hitch.sandbox.dependencies.folders import Folder, Shelf
from hitch.sandbox.dependencies.generations import Record, current, record_of
from hitch.sandbox.dependencies.parts import Choices, Part
from hitch.sandbox.requests import is_home
from hitch.sandbox.rule_changes import have_rules_changed
from hitch.values import Omissible, Value
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.survey import Survey, Surveyor

CHANGES_NAMED = 5
NAME_CHARS = 80
DEVCONTAINER_CHARS = 16_000

_ASK = "ask the owner to run `hitch env build`, with request_build"
_ONLY_THE_SYSTEM = (
    "hitch runs without an engine here, so commands have only the programs and libraries of the "
    "owner's system, and cannot install. The owner can install what is missing system-wide."
)
_NOT_FOUND = re.compile(
    r"No module named|Cannot find (module|package)|ERR_MODULE_NOT_FOUND|ENOTCACHED"
    r"|offline mode|--offline|network was disabled|disabled by GOPROXY=off"
    r"|no required module provides|No matching distribution"
)


class State(StrEnum):
    # No manifest asks for anything.
    NONE = "none"
    MISSING = "missing"
    STALE = "stale"
    READY = "ready"
    INVALID = "invalid"


class Standing(Value):
    state: State
    # What the project needs now.
    parts: tuple[Part, ...] = ()
    # Why it is stale or invalid.
    reason: str | None = None
    built: Record | None = None

    @property
    def advice(self) -> str | None:
        """For a model."""
        if not HAS_ENGINE:
            return None if self.state is State.NONE else _ONLY_THE_SYSTEM
        match self.state:
            case State.MISSING:
                return f"This project's dependencies are not installed: {_ASK}."
            case State.STALE:
                return f"The installed dependencies are stale, as {self.reason}: {_ASK}."
            case State.INVALID:
                return f"{self.reason} Once that is put right, {_ASK}."
        return None


class Summary(Value):
    """What `workspace_info` says."""

    dependencies: State
    managers: list[str]
    hint: Omissible[str] = None


def standing(workspace: Workspace, survey: Survey, choices: Choices | None = None) -> Standing:
    built = None
    try:
        generation = current(Store(survey.project.location))
        built = record_of(generation) if generation else None
        needs = discover(workspace, survey, choices or (built.choices if built else Choices()))
    except HitchError as error:
        return Standing(state=State.INVALID, reason=error.message, built=built)
    if not built:
        return Standing(state=State.MISSING if needs.parts else State.NONE, parts=needs.parts)
    reason = next(_reasons(workspace, survey, needs, built), None)
    state = State.STALE if reason else State.READY
    return Standing(state=state, parts=needs.parts, reason=reason, built=built)


def summary(workspace: Workspace, project: WorkspacePath) -> Summary | None:
    """None where no command can run."""
    if project.rules.tier is not Tier.WRITE_EXEC or is_home(workspace, project):
        return None
    try:
        found = standing(workspace, surveyed(project))
    except HitchError:
        return None  # A command gets the same error, and its hint.
    managers = [replies.head(str(part), NAME_CHARS) for part in found.parts]
    hint = found.advice and replies.head(found.advice, 10 * NAME_CHARS)
    return Summary(dependencies=found.state, managers=managers, hint=hint)


def failure_hint(
    workspace: Workspace, survey: Survey, lacks_program: bool, untrusted_output: str
) -> str | None:
    """For a command that failed, given the part of its output that the model sees."""
    if advice := standing(workspace, survey).advice:
        return replies.head(advice, 10 * NAME_CHARS)
    if lacks_program or _NOT_FOUND.search(untrusted_output):
        if not HAS_ENGINE:
            return _ONLY_THE_SYSTEM
        return (
            f"Commands cannot install. If a package is missing, declare it and {_ASK}. "
            "That also brings back files that installing generates."
        )
    return None


def devcontainer_image(survey: Survey) -> str | None:
    """Only ever offered: a file in a workspace does not choose the image."""
    top = Folder(Shelf(survey, survey.project), "")
    for name in (".devcontainer/devcontainer.json", ".devcontainer.json"):
        with suppress(HitchError, ValueError, RecursionError, AttributeError):
            image = json5.loads(top.text(name)[:DEVCONTAINER_CHARS]).get("image")
            if isinstance(image, str) and re.fullmatch(IMAGE_NAME, image):
                return image
    return None


def surveyed(project: WorkspacePath) -> Survey:
    return _surveyor(project).survey(project)


@lru_cache(maxsize=8)
def _surveyor(project: WorkspacePath) -> Surveyor:
    return Surveyor()


def _reasons(workspace: Workspace, survey: Survey, needs: Needs, built: Record) -> Iterator[str]:
    changed = sorted({path for path, _ in needs.digests.items() ^ built.manifests.items()})
    if changed:
        named = ", ".join(replies.head(path, NAME_CHARS) for path in changed[:CHANGES_NAMED])
        more = len(changed) - CHANGES_NAMED
        yield f"{named}{f' and {more} more' if more > 0 else ''} changed"
    if built.image != workspace.policy.sandbox.own_image:
        yield "the sandbox's image changed"
    # An install script may have copied a file that is denied by now.
    if have_rules_changed(built.rules_digest, survey):
        yield "the rules about hidden files changed"
