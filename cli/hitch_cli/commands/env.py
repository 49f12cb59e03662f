"""MERGED: write one docstring for this file."""

import json
import os
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option, Typer

from hitch.common.errors import Code, HitchError
from hitch_cli.commands import Json
from hitch_cli.commands.review import written_lines
from hitch_cli.common.terminal import answer, note


def export(path: Annotated[str, Argument(metavar="PATH")], as_json: Json = False) -> None:
    """Copy build output from the sandbox to the same place on this machine.

    No diff has shown you these files. `hitch undo` takes them back.

    \b
    Examples:
      hitch env export dist
      hitch env export target/release/app
    """
    from hitch_cli.deploy import roots
    from hitch_cli.deploy.stack import Stack

    stack, place = Stack.current(), os.path.realpath(path)
    root = roots.innermost(place, stack.instance.config().roots)
    if not root:
        message = f"{place} is not in a workspace."
        raise HitchError(Code.UNKNOWN_WORKSPACE, message, "See `hitch workspace list`.")
    asked = {"workspace": root, "path": os.path.relpath(place, root)}
    done = stack.admin_client().call("POST", "export", json.dumps(asked))
    heading = f"Exported {path}" if done["changeId"] else f"{path} is up to date."
    answer(as_json, done, heading, *written_lines(done))


if TYPE_CHECKING:
    from hitch.environments.parts import BuildChoices
    from hitch.environments.status import EnvironmentReport, EnvironmentTarget
    from hitch_cli.deploy.instance import Instance

Workspace = Annotated[
    str | None,
    Option("--workspace", "-w", metavar="W", help="A name, id or folder. Default: the one here."),
]

env_app = Typer(help="Install a project's dependencies for commands, and fetch what they built.")


@env_app.command()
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
    from hitch_cli.admin.environments.build import (
        build_dependencies,
        fetch_status,
        format_built,
        format_devcontainer,
    )
    from hitch_cli.deploy.stack import Stack

    stack = Stack.current()
    stack.require_engine()
    place = _place(stack.instance, workspace)
    shown = fetch_status(stack, place)
    place = place.model_copy(update={"choices": _choices(shown, skip, extra)})
    if skip or extra:
        shown = fetch_status(stack, place)
    note(*format_devcontainer(shown))
    may_ask = sys.stdin.isatty() and not (yes or as_json)
    outcome = build_dependencies(stack, place, shown.standing.parts, may_ask)
    fields = {"project": shown.project, **outcome.model_dump(mode="json")}
    if outcome.built:
        heading = f"The dependencies of {shown.project} are ready."
        answer(as_json, fields, heading, *format_built(outcome.built))
    else:
        answer(as_json, fields, f"No manifest in {shown.project} asks for anything.")


@env_app.command()
def show(workspace: Workspace = None, as_json: Json = False) -> None:
    """Say what the project here needs, what is installed, and whether that is stale.

    \b
    Example:
      hitch env show
    """
    from hitch_cli.admin.environments.build import fetch_status, format_status
    from hitch_cli.deploy.stack import Stack

    stack = Stack.current()
    stack.require_engine()
    shown = fetch_status(stack, _place(stack.instance, workspace))
    fields = shown.model_dump(mode="json")
    answer(as_json, fields.pop("standing") | fields, *format_status(shown))


@env_app.command()
def reset(workspace: Workspace = None, as_json: Json = False) -> None:
    """Remove the dependencies and the build output of the project here. Its files stay.

    \b
    Example:
      hitch env reset
    """
    from hitch_cli.deploy.stack import Stack

    stack = Stack.current()
    done = stack.admin_client().environment("reset", _place(stack.instance, workspace))
    answer(as_json, done, f"Removed the dependencies and the build output of {done['project']}.")


env_app.command()(export)


def _place(instance: "Instance", name: str | None) -> "EnvironmentTarget":
    from hitch.environments.status import EnvironmentTarget
    from hitch_cli.commands import run

    return EnvironmentTarget.model_validate(run.place_of(instance, name))


def _choices(
    shown: "EnvironmentReport", skip: list[str] | None, extras: list[str] | None
) -> "BuildChoices":
    from hitch.environments.parts import BuildChoices

    last = shown.standing.built.choices if shown.standing.built else BuildChoices()
    folders = tuple(_inside(shown.project, folder) for folder in skip or ())
    try:
        return BuildChoices(skip=folders or last.skip, extras=tuple(extras or last.extras))
    except ValueError as error:
        raise BadParameter("--extra takes a plain name, and each option up to 100.") from error


def _inside(project: str, folder: str) -> str:
    """`folder` starts here or, failing that, at the project."""
    for start in (os.curdir, project):
        place = os.path.realpath(os.path.join(start, folder))
        if place.startswith(f"{project}/") and os.path.isdir(place):
            return os.path.relpath(place, project)
    raise BadParameter(f"--skip takes a folder inside {project}, and {folder} is none.")
