"""Words a build's plan and a project's environment for the terminal."""

import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby

from hitch.environments.builds import PreparedBuild
from hitch.environments.choices import BuildChoices
from hitch.environments.ecosystems import LOCK_FILES
from hitch.environments.installed import BuildRecord
from hitch.environments.parts import ProjectPart
from hitch.environments.status import DependencyState, EnvironmentReport
from hitch.gate.approvals.proposals import escape_invisible
from hitch.launcher.containers.spec import MB
from hitch_cli.admin.environments.packages import NamedPackages
from hitch_cli.admin.environments.steps import takes_date
from hitch_cli.admin.environments.stubs import Manifests
from hitch_cli.admin.report import row
from hitch_cli.common.terminal import format_time

WIDTH = 100
MANIFESTS_NAMED = 20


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


def format_plan(
    prepared: PreparedBuild, manifests: Manifests, choices: BuildChoices, new: NamedPackages
) -> Iterator[str]:
    """Yields what a build would do. What matters most comes last, next to the question."""
    if prepared.differences is None:
        more = len(prepared.manifests) - MANIFESTS_NAMED
        named = ", ".join(prepared.manifests[:MANIFESTS_NAMED]) or "no manifest"
        yield f"First build, from {named}" + (f" and {more} more" if more > 0 else "")
    elif not prepared.differences:
        yield "No manifest has changed since the last build."
    for difference in prepared.differences or ():
        yield f"Since the last build: {difference.action} {difference.path}"
        yield from (f"| {line}" for line in difference.lines)
        if difference.omitted_lines:
            yield f"  ({difference.omitted_lines} more lines)"
    yield from format_new(new)
    yield from (row("Needs", _describe_part(part)) for part in prepared.parts)
    dated = ", ".join(str(part) for part in prepared.parts if takes_date(part, manifests))
    if prepared.as_of and dated:
        yield row("Releases", f"up to {prepared.as_of}, by the last commit, for {dated}")
    if prepared.differences != () and (locks := ", ".join(manifests.named(*LOCK_FILES))):
        yield row("Lock files", f"updated in your project if they are behind: {locks}")
    yield from (row("Copies", path) for path in prepared.siblings.values())
    if chosen := list(format_choices(choices)):
        yield from ("In all, the environment will have:", *chosen)
    yield "Packages are fetched without the project's code, which then runs with no network."


def format_new(new: NamedPackages) -> Iterator[str]:
    for ecosystem, group in groupby(sorted(new.packages), lambda each: each.partition(" ")[0]):
        names = [each.partition(" ")[2] for each in group]
        yield f"New {ecosystem} packages ({len(names)}):"
        yield from _wrap(names)
    yield from (f"New source: {escape_invisible(each)}" for each in sorted(new.sources))


def format_choices(choices: BuildChoices) -> Iterator[str]:
    return (row(label, escape_invisible(text)) for label, text in choices.describe())


def format_built(record: BuildRecord) -> Iterator[str]:
    when = format_time(record.built_at)
    yield row("Built", f"{when}, {record.size / MB:.0f} MiB")
    yield from (row("Installed", _describe_part(part)) for part in record.installed_parts)
    toolchains = {f"{each.name} {each.version}" for each in record.toolchains if each.version}
    yield from (row("Installed", f"{each}, from conda-forge") for each in sorted(toolchains))
    yield from format_choices(record.choices)
    yield from (row("Skipped", folder) for folder in record.choices.skip)
    if record.change_id:
        yield row("Lock files", f"written as the change {record.change_id}")
    yield from (row("Note", text) for text in record.notes)


def format_status(report: EnvironmentReport) -> Iterator[str]:
    found = report.dependencies
    yield row("Project", report.project)
    yield row("Dependencies", f"{found.state}: {found.reason}" if found.reason else found.state)
    if found.state is not DependencyState.READY:
        # Only a build finds all the optional extras, so none is shown.
        yield from (row("Needs", _describe_part(part, part.optional)) for part in found.parts)
    if found.built:
        yield from format_built(found.built)
    if found.state is DependencyState.INVALID:
        yield "Fix that, then run `hitch env build` in it."
    elif found.advice:
        yield "Run `hitch env build` in it."
    yield from format_suggested(report)
    yield from format_devcontainer(report)


def format_suggested(report: EnvironmentReport) -> Iterator[str]:
    if report.suggested:
        yield "The project's files suggest these, which `hitch env build --suggested` adds:"
        yield from format_choices(report.suggested.as_choices())


def format_devcontainer(report: EnvironmentReport) -> Iterator[str]:
    if image := report.devcontainer_image:
        yield f"{report.project} has a devcontainer. To run its commands in that image:"
        yield f"  hitch env build --image {image}"


def _wrap(names: Iterable[str]) -> list[str]:
    text = ", ".join(map(escape_invisible, names))
    margins = {"initial_indent": "| ", "subsequent_indent": "| "}
    return textwrap.wrap(text, WIDTH, break_on_hyphens=False, **margins)  # type: ignore[arg-type]


def _describe_part(part: ProjectPart, left_out: Collection[str] = ()) -> str:
    version = part.preferred or part.required
    extras = [name for name in dict.fromkeys(part.extras + part.groups) if name not in left_out]
    details = [", ".join(part.requirements)]
    details += [f"extras and groups: {', '.join(extras)}"] if extras else []
    details += [f"{part.manager.language} {version}"] if version else []
    return f"{part} ({text})" if (text := "; ".join(filter(None, details))) else str(part)
