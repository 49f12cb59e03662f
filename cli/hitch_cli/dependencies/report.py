"""How a project's dependencies are described."""

import time
from collections.abc import Iterator

from hitch.containers.spec import MB
from hitch.sandbox.dependencies.builds import Prepared
from hitch.sandbox.dependencies.generations import Record
from hitch.sandbox.dependencies.messages import Shown
from hitch.sandbox.dependencies.parts import Part
from hitch.sandbox.dependencies.standing import State
from hitch_cli.report import row


def plan(prepared: Prepared) -> Iterator[str]:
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


def built(record: Record) -> Iterator[str]:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(record.built_at / 1000))
    yield row("Built", f"{when}, {record.size / MB:.0f} MiB")
    yield from (row("Installed", _described(part)) for part in record.parts)
    yield from (row("Skipped", folder) for folder in record.choices.skip)
    yield from (row("Note", text) for text in record.notes)


def standing(shown: Shown) -> Iterator[str]:
    found = shown.standing
    yield row("Project", shown.project)
    yield row("Dependencies", f"{found.state}: {found.reason}" if found.reason else found.state)
    if found.state is not State.READY:
        yield from (row("Needs", _described(part)) for part in found.parts)
    if found.built:
        yield from built(found.built)
    if found.state is State.INVALID:
        yield "Put that right, then run `hitch env build` in it."
    elif found.advice:
        yield "Run `hitch env build` in it."
    yield from devcontainer(shown)


def devcontainer(shown: Shown) -> Iterator[str]:
    if image := shown.devcontainer_image:
        yield f"{shown.project} has a devcontainer. To run all commands in its image:"
        yield f"  hitch up --image {image}"


def _described(part: Part) -> str:
    version = part.preferred or part.required
    details = [*part.requirements, *dict.fromkeys(part.extras + part.groups)]
    details += [f"{part.manager.language} {version}"] if version else []
    return f"{part} ({', '.join(details)})" if details else str(part)
