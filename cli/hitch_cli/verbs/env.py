import os
import sys
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option, Typer

from hitch_cli.terminal import answer, note
from hitch_cli.verbs import Json
from hitch_cli.verbs.env_export import export

if TYPE_CHECKING:
    from hitch.sandbox.dependencies.messages import Place, Shown
    from hitch.sandbox.dependencies.parts import Choices
    from hitch_cli.instance import Instance

Workspace = Annotated[
    str | None,
    Option("--workspace", "-w", metavar="W", help="A name, id or folder. Default: the one here."),
]

app = Typer(help="Install a project's dependencies for commands, and fetch what they built.")


@app.command()
def build(
    workspace: Workspace = None,
    skip: Annotated[
        list[str] | None,
        Option(metavar="DIR", help="Leave a folder out. May be repeated. Remembered."),
    ] = None,
    extra: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Add a Python extra or group. May be repeated. Remembered."),
    ] = None,
    yes: Annotated[
        bool, Option("--yes", "-y", help="Do not ask when a manifest has changed.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Install what the project here needs, into a layer that commands see and cannot change.

    This is the only step with a network. It shows how the manifests changed since the last build,
    and one that fails leaves the last in place.

    \b
    Examples:
      hitch env build
      hitch env build --extra postgres --skip legacy
    """
    from hitch_cli.dependencies import build as building
    from hitch_cli.dependencies import report
    from hitch_cli.stack import Stack

    stack = Stack.current()
    stack.require_engine()
    place = _place(stack.instance, workspace)
    shown = building.show(stack, place)
    place = place.model_copy(update={"choices": _choices(shown, skip, extra)})
    if skip or extra:
        shown = building.show(stack, place)
    note(*report.devcontainer(shown))
    may_ask = sys.stdin.isatty() and not (yes or as_json)
    outcome = building.build(stack, place, shown.standing.parts, may_ask)
    fields = {"project": shown.project, **outcome.model_dump(mode="json")}
    if outcome.built:
        heading = f"The dependencies of {shown.project} are ready."
        answer(as_json, fields, heading, *report.built(outcome.built))
    else:
        answer(as_json, fields, f"No manifest in {shown.project} asks for anything.")


@app.command()
def show(workspace: Workspace = None, as_json: Json = False) -> None:
    """Say what the project here needs, what is installed, and whether that is stale.

    \b
    Example:
      hitch env show
    """
    from hitch_cli.dependencies import build as building
    from hitch_cli.dependencies import report
    from hitch_cli.stack import Stack

    stack = Stack.current()
    stack.require_engine()
    shown = building.show(stack, _place(stack.instance, workspace))
    fields = shown.model_dump(mode="json")
    answer(as_json, fields.pop("standing") | fields, *report.standing(shown))


@app.command()
def reset(workspace: Workspace = None, as_json: Json = False) -> None:
    """Remove the dependencies and the build output of the project here. Its files stay.

    \b
    Example:
      hitch env reset
    """
    from hitch_cli.stack import Stack

    stack = Stack.current()
    done = stack.owner().environment("reset", _place(stack.instance, workspace))
    answer(as_json, done, f"Removed the dependencies and the build output of {done['project']}.")


app.command()(export)


def _place(instance: "Instance", name: str | None) -> "Place":
    from hitch.sandbox.dependencies.messages import Place
    from hitch_cli.verbs import run

    return Place.model_validate(run.place_of(instance, name))


def _choices(shown: "Shown", skip: list[str] | None, extras: list[str] | None) -> "Choices":
    from hitch.sandbox.dependencies.parts import Choices

    last = shown.standing.built.choices if shown.standing.built else Choices()
    folders = tuple(_inside(shown.project, folder) for folder in skip or ())
    try:
        return Choices(skip=folders or last.skip, extras=tuple(extras or last.extras))
    except ValueError as error:
        raise BadParameter("--extra takes a plain name, and each option up to 100.") from error


def _inside(project: str, folder: str) -> str:
    """`folder` starts here or, failing that, at the project."""
    for start in (os.curdir, project):
        place = os.path.realpath(os.path.join(start, folder))
        if place.startswith(f"{project}/") and os.path.isdir(place):
            return os.path.relpath(place, project)
    raise BadParameter(f"--skip takes a folder inside {project}, and {folder} is none.")
