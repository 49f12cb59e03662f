"""Builds a project's dependencies, and describes their state.

The bridge prepares a copy of the project, the CLI installs into it in a container, and the bridge
then puts the result in place. A build starts only when a person asks for it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from typer import confirm

from hitch.common.errors import HitchError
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
from hitch.launcher.containers.spec import MB
from hitch_cli.admin.environments import builder
from hitch_cli.admin.environments.builder import TOOLCHAINS, plan_steps
from hitch_cli.admin.environments.indexes import IndexAccess
from hitch_cli.admin.report import row
from hitch_cli.common import locks
from hitch_cli.common.terminal import format_time, note, note_error, one_line, say
from hitch_cli.deploy import policy_sources, startup
from hitch_cli.deploy.admin_api import BridgeStatus
from hitch_cli.deploy.policy_sources import PolicySources
from hitch_cli.deploy.stack import Stack


class BuildOutcome(Value):
    prepared: PreparedBuild
    # None if there was nothing to install.
    built: BuildRecord | None


def build_dependencies(
    stack: Stack, target: EnvironmentTarget, parts: Sequence[ProjectPart], may_ask: bool
) -> BuildOutcome:
    """Shows what changed, installs, and has the bridge put the result in place.

    `parts` come from an earlier status, and only decide which toolchains the image needs.
    """
    policy_sources.check_running_policy(
        PolicySources.of(stack.instance.config()), stack.running_settings()[0].policy
    )
    access = IndexAccess.of_host()
    with _build_lock(stack):
        _ensure_toolchains(stack, parts)
        try:
            prepared = PreparedBuild.model_validate(
                stack.admin_client().environment("prepare", target)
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
            with suppress(HitchError):  # A stopped bridge removes the copy at its next start.
                stack.admin_client().environment("abandon")


@contextmanager
def _build_lock(stack: Stack) -> Iterator[None]:
    """Has builds wait their turn. It is not the instance's lock: `hitch off` must not wait."""
    file = stack.instance.folder / "build-lock"
    if locks.is_held(file):
        note("Waiting for another build of dependencies to finish.")
    with locks.hold(file):
        # A killed `hitch env build` may have left its container.
        stack.remove_builder()
        yield


def _ensure_toolchains(stack: Stack, parts: Sequence[ProjectPart]) -> None:
    """Adds missing toolchains to the sandbox image, unless the owner has named another image."""
    if stack.running_settings()[0].policy.sandbox.image:
        return
    wanted = {name for part in parts for name in TOOLCHAINS.get(part.manager.language, ())}
    with stack.instance.lock():
        config = stack.instance.config()
        if missing := sorted(wanted - set(config.toolchains)):
            note(f"Adding {', '.join(missing)} to the sandbox's image. hitch then restarts, once.")
            toolchains = tuple(sorted({*config.toolchains, *missing}))
            startup.start(stack, config.model_copy(update={"toolchains": toolchains}))


def _install(stack: Stack, prepared: PreparedBuild, access: IndexAccess) -> tuple[str, ...]:
    with builder.start_builder(stack, access) as container:
        for step in plan_steps(prepared.parts, access):
            if step.part:
                note(f"Installing with {step.part}")
            container.run(step)
        return tuple(container.notes)


def fetch_status(stack: Stack, target: EnvironmentTarget) -> EnvironmentReport:
    return EnvironmentReport.model_validate(stack.admin_client().environment("show", target))


def fetch_statuses(stack: Stack, status: BridgeStatus) -> dict[str, EnvironmentReport]:
    """Returns the state of the project at each workspace's root, by workspace id."""
    report: dict[str, EnvironmentReport] = {}
    if not stack.has_engine:  # Nothing could be built.
        return report
    for workspace in status.workspaces:
        with suppress(HitchError):  # No command can run there.
            target = EnvironmentTarget(workspace=workspace.workspace_id)
            report[workspace.workspace_id] = fetch_status(stack, target)
    return report


def offer_builds(stack: Stack, report: Mapping[str, EnvironmentReport]) -> None:
    """Offers to build each project whose dependencies are missing or stale."""
    for workspace, each in report.items():
        current = each.dependencies
        question = f"Install those of {one_line(each.project)} now, with a network?"
        needs_build = current.state in (DependencyState.MISSING, DependencyState.STALE)
        if needs_build and confirm(question, err=True):
            target = EnvironmentTarget(
                workspace=workspace, choices=current.built and current.built.choices
            )
            try:
                outcome = build_dependencies(stack, target, current.parts, may_ask=True)
            except HitchError as error:  # A failed build does not stop hitch.
                note_error(error)
            else:
                say(*(format_built(outcome.built) if outcome.built else ()))


def summary_fields(report: Mapping[str, EnvironmentReport]) -> list[dict[str, object]]:
    return [
        {
            "workspaceId": id,
            "state": s.dependencies.state,
            "devcontainerImage": s.devcontainer_image,
        }
        for id, s in report.items()
    ]


def format_summary(report: Mapping[str, EnvironmentReport]) -> Iterator[str]:
    for each in report.values():
        if each.dependencies.advice:
            state = each.dependencies.state
            yield f"The dependencies of {each.project} are {state}: run `hitch env build` there."
        yield from format_devcontainer(each)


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
    when = format_time(record.built_at)
    yield row("Built", f"{when}, {record.size / MB:.0f} MiB")
    yield from (row("Installed", _describe_part(part)) for part in record.parts)
    yield from (row("Skipped", folder) for folder in record.choices.skip)
    yield from (row("Note", text) for text in record.notes)


def format_status(report: EnvironmentReport) -> Iterator[str]:
    found = report.dependencies
    yield row("Project", report.project)
    yield row("Dependencies", f"{found.state}: {found.reason}" if found.reason else found.state)
    if found.state is not DependencyState.READY:
        yield from (row("Needs", _describe_part(part)) for part in found.parts)
    if found.built:
        yield from format_built(found.built)
    if found.state is DependencyState.INVALID:
        yield "Fix that, then run `hitch env build` in it."
    elif found.advice:
        yield "Run `hitch env build` in it."
    yield from format_devcontainer(report)


def format_devcontainer(report: EnvironmentReport) -> Iterator[str]:
    if image := report.devcontainer_image:
        yield f"{report.project} has a devcontainer. To run all commands in its image:"
        yield f"  hitch up --image {image}"


def _describe_part(part: ProjectPart) -> str:
    version = part.preferred or part.required
    details = [*part.requirements, *dict.fromkeys(part.extras + part.groups)]
    details += [f"{part.manager.language} {version}"] if version else []
    return f"{part} ({', '.join(details)})" if details else str(part)
