"""MERGED: write one docstring for this file.

How a project's dependencies are described.

One build from start to end: show what changed, install, and have the bridge put it in place.

What `hitch up` says about dependencies. It builds only when a person says so.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from typer import confirm

from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.environments.builds import PreparedBuild
from hitch.environments.installed import BuildRecord
from hitch.environments.parts import ProjectPart
from hitch.environments.status import (
    DependencyState,
    EnvironmentReport,
    EnvironmentTarget,
    FinishBuildRequest,
)
from hitch.launcher.containers.builder import BuildFolder
from hitch.launcher.containers.spec import MB
from hitch_cli.admin.environments import builder
from hitch_cli.admin.environments.builder import TOOLCHAINS, plan_steps
from hitch_cli.admin.environments.indexes import IndexAccess
from hitch_cli.admin.report import row
from hitch_cli.common import locks
from hitch_cli.common.terminal import note, one_line, say
from hitch_cli.deploy import policy_sources, startup
from hitch_cli.deploy.admin_api import BridgeStatus
from hitch_cli.deploy.policy_sources import PolicySources
from hitch_cli.deploy.stack import Stack


def format_plan(prepared: PreparedBuild) -> Iterator[str]:
    if prepared.differences is None:
        yield f"First build, from {', '.join(prepared.manifests)}"
    elif not prepared.differences:
        yield "No manifest has changed since the last build."
    for difference in prepared.differences or ():
        yield f"Since the last build: {difference.action} {difference.path}"
        yield from (f"  {line}" for line in difference.lines)
        if difference.omitted_lines:
            yield f"  ({difference.omitted_lines} more lines)"
    yield "Install scripts will have a network and the project's permitted files."


def format_built(record: BuildRecord) -> Iterator[str]:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(record.built_at / 1000))
    yield row("Built", f"{when}, {record.size / MB:.0f} MiB")
    yield from (row("Installed", _describe_part(part)) for part in record.parts)
    yield from (row("Skipped", folder) for folder in record.choices.skip)
    yield from (row("Note", text) for text in record.notes)


def format_status(shown: EnvironmentReport) -> Iterator[str]:
    found = shown.standing
    yield row("Project", shown.project)
    yield row("Dependencies", f"{found.state}: {found.reason}" if found.reason else found.state)
    if found.state is not DependencyState.READY:
        yield from (row("Needs", _describe_part(part)) for part in found.parts)
    if found.built:
        yield from format_built(found.built)
    if found.state is DependencyState.INVALID:
        yield "Put that right, then run `hitch env build` in it."
    elif found.advice:
        yield "Run `hitch env build` in it."
    yield from format_devcontainer(shown)


def format_devcontainer(shown: EnvironmentReport) -> Iterator[str]:
    if image := shown.devcontainer_image:
        yield f"{shown.project} has a devcontainer. To run all commands in its image:"
        yield f"  hitch up --image {image}"


def _describe_part(part: ProjectPart) -> str:
    version = part.preferred or part.required
    details = [*part.requirements, *dict.fromkeys(part.extras + part.groups)]
    details += [f"{part.manager.language} {version}"] if version else []
    return f"{part} ({', '.join(details)})" if details else str(part)


class BuildOutcome(Value):
    prepared: PreparedBuild
    # None if there was nothing to install.
    built: BuildRecord | None


def fetch_status(stack: Stack, place: EnvironmentTarget) -> EnvironmentReport:
    return EnvironmentReport.model_validate(stack.admin_client().environment("show", place))


def build_dependencies(
    stack: Stack, place: EnvironmentTarget, parts: Sequence[ProjectPart], may_ask: bool
) -> BuildOutcome:
    """`parts` are those that the project had a moment ago."""
    policy_sources.check_running_policy(
        PolicySources.of(stack.instance.config()), stack.running_settings()[0].policy
    )
    access = IndexAccess.of_host()
    with _build_lock(stack):
        _ensure_toolchains(stack, parts)
        try:
            prepared = PreparedBuild.model_validate(
                stack.admin_client().environment("prepare", place)
            )
            if not prepared.parts and not prepared.differences:
                return BuildOutcome(prepared=prepared, built=None)
            note(*format_plan(prepared))
            if may_ask and prepared.differences:
                confirm("Install these, with a network?", abort=True, err=True)
            finish = FinishBuildRequest(name=prepared.name, notes=_install(stack, prepared, access))
            built = BuildRecord.model_validate(stack.admin_client().environment("finish", finish))
            return BuildOutcome(prepared=prepared, built=built)
        finally:
            with suppress(HitchError):  # A bridge that has gone clears the copy at its next start.
                stack.admin_client().environment("abandon")


def _install(stack: Stack, prepared: PreparedBuild, access: IndexAccess) -> tuple[str, ...]:
    with builder.start_builder(stack, BuildFolder(prepared.name), access) as running:
        for step in plan_steps(prepared.parts, access):
            if step.part:
                note(f"Installing with {step.part}")
            running.run(step)
        return tuple(running.notes)


def _ensure_toolchains(stack: Stack, parts: Sequence[ProjectPart]) -> None:
    if stack.running_settings()[0].policy.sandbox.image:
        return
    wanted = {name for part in parts for name in TOOLCHAINS.get(part.manager.language, ())}
    with stack.instance.lock():
        config = stack.instance.config()
        if missing := sorted(wanted - set(config.toolchains)):
            note(f"Adding {', '.join(missing)} to the sandbox's image. hitch then restarts, once.")
            toolchains = tuple(sorted({*config.toolchains, *missing}))
            startup.start(stack, config.model_copy(update={"toolchains": toolchains}))


@contextmanager
def _build_lock(stack: Stack) -> Iterator[None]:
    """Not the instance's own lock: `hitch off` must not wait for a build."""
    with locks.try_hold(stack.instance.folder / "build-lock") as lock:
        if lock is None:
            message = "Another build of dependencies is running."
            raise HitchError(Code.BUSY, message, "Wait for it to finish.")
        # One whose command line was killed.
        stack.remove_builder()
        yield


def fetch_statuses(stack: Stack, status: BridgeStatus) -> dict[str, EnvironmentReport]:
    """By workspace, for the project at its root."""
    shown: dict[str, EnvironmentReport] = {}
    if not stack.has_engine:  # Nothing could be built.
        return shown
    for workspace in status.workspaces:
        with suppress(HitchError):  # No command can run there.
            place = EnvironmentTarget(workspace=workspace.workspace_id)
            shown[workspace.workspace_id] = fetch_status(stack, place)
    return shown


def summary_fields(shown: Mapping[str, EnvironmentReport]) -> list[dict[str, object]]:
    return [
        {"workspaceId": id, "state": s.standing.state, "devcontainerImage": s.devcontainer_image}
        for id, s in shown.items()
    ]


def format_summary(shown: Mapping[str, EnvironmentReport]) -> Iterator[str]:
    for each in shown.values():
        if each.standing.advice:
            state = each.standing.state
            yield f"The dependencies of {each.project} are {state}: run `hitch env build` there."
        yield from format_devcontainer(each)


def offer_builds(stack: Stack, shown: Mapping[str, EnvironmentReport]) -> None:
    for workspace, each in shown.items():
        standing = each.standing
        question = f"Install those of {one_line(each.project)} now, with a network?"
        if standing.state in (DependencyState.MISSING, DependencyState.STALE) and confirm(
            question, err=True
        ):
            place = EnvironmentTarget(
                workspace=workspace, choices=standing.built and standing.built.choices
            )
            try:
                outcome = build_dependencies(stack, place, standing.parts, may_ask=True)
            except HitchError as error:  # hitch itself is up, and stays so.
                note(f"hitch: {error.message}", f"hint: {error.hint}")
            else:
                say(*(format_built(outcome.built) if outcome.built else ()))
