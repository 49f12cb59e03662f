"""What `hitch up` says about dependencies. It builds only when a person says so."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from typer import confirm

from hitch.errors import HitchError
from hitch.sandbox.dependencies.messages import Place, Shown
from hitch.sandbox.dependencies.standing import State
from hitch_cli.dependencies import build, report
from hitch_cli.owner import Status
from hitch_cli.stack import Stack
from hitch_cli.terminal import note, one_line, say


def found(stack: Stack, status: Status) -> dict[str, Shown]:
    """By workspace, for the project at its root."""
    shown: dict[str, Shown] = {}
    if not stack.has_engine:  # Nothing could be built.
        return shown
    for workspace in status.workspaces:
        with suppress(HitchError):  # No command can run there.
            place = Place(workspace=workspace.workspace_id)
            shown[workspace.workspace_id] = build.show(stack, place)
    return shown


def fields(shown: Mapping[str, Shown]) -> list[dict[str, object]]:
    return [
        {"workspaceId": id, "state": s.standing.state, "devcontainerImage": s.devcontainer_image}
        for id, s in shown.items()
    ]


def lines(shown: Mapping[str, Shown]) -> Iterator[str]:
    for each in shown.values():
        if each.standing.advice:
            state = each.standing.state
            yield f"The dependencies of {each.project} are {state}: run `hitch env build` there."
        yield from report.devcontainer(each)


def ask(stack: Stack, shown: Mapping[str, Shown]) -> None:
    for workspace, each in shown.items():
        standing = each.standing
        question = f"Install those of {one_line(each.project)} now, with a network?"
        if standing.state in (State.MISSING, State.STALE) and confirm(question, err=True):
            place = Place(workspace=workspace, choices=standing.built and standing.built.choices)
            try:
                outcome = build.build(stack, place, standing.parts, may_ask=True)
            except HitchError as error:  # hitch itself is up, and stays so.
                note(f"hitch: {error.message}", f"hint: {error.hint}")
            else:
                say(*(report.built(outcome.built) if outcome.built else ()))
