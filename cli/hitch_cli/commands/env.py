"""`hitch env`: builds, shows and resets a project's dependencies, and exports build output."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option, Typer

from hitch.common.errors import Code, HitchError
from hitch_cli.commands import Json, Workspace
from hitch_cli.commands.review import written_lines
from hitch_cli.common.terminal import answer, note

if TYPE_CHECKING:
    from hitch.environments.parts import BuildChoices
    from hitch.environments.status import EnvironmentReport, EnvironmentTarget
    from hitch_cli.deploy.instance import Instance


env_app = Typer(help="Install a project's dependencies, and export its build output.")


@env_app.command()
def build(
    workspace: Workspace = None,
    skip: Annotated[
        list[str] | None,
        Option(
            metavar="DIR",
            help="Do not install this folder's dependencies. May be repeated. Remembered.",
        ),
    ] = None,
    extra: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Add a Python extra or group. May be repeated. Remembered."),
    ] = None,
    yes: Annotated[
        bool, Option("--yes", "-y", help="Install without asking. Needed with no terminal.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Install the current project's dependencies for the sandbox.

    Commands can use them, but not change them. This is the only step that has a network. It shows
    how the manifests have changed since the last build. If it fails, the last build stays in place.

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
    if not (yes or sys.stdin.isatty()):
        message = "There is no terminal to ask on, so nothing was installed."
        raise HitchError(Code.APPROVAL_REQUIRED, message, "Run it in a terminal, or add --yes.")
    target = _target(stack.instance, workspace)
    report = fetch_status(stack, target)
    target = target.model_copy(update={"choices": _choices(report, skip, extra)})
    if skip or extra:
        report = fetch_status(stack, target)
    note(*format_devcontainer(report))
    outcome = build_dependencies(stack, target, report.dependencies.parts, may_ask=not yes)
    fields = {"project": report.project, **outcome.model_dump(mode="json")}
    if outcome.built:
        heading = f"The dependencies of {report.project} are ready."
        answer(as_json, fields, heading, *format_built(outcome.built))
    else:
        answer(as_json, fields, f"No manifest in {report.project} asks for anything.")


@env_app.command()
def show(workspace: Workspace = None, as_json: Json = False) -> None:
    """Show what the current project needs, what is installed, and whether that is stale.

    \b
    Example:
      hitch env show
    """
    from hitch_cli.admin.environments.build import fetch_status, format_status
    from hitch_cli.deploy.stack import Stack

    stack = Stack.current()
    stack.require_engine()
    report = fetch_status(stack, _target(stack.instance, workspace))
    fields = report.model_dump(mode="json")
    answer(as_json, fields.pop("standing") | fields, *format_status(report))


@env_app.command()
def reset(workspace: Workspace = None, as_json: Json = False) -> None:
    """Remove the current project's dependencies and build output. Its own files stay.

    \b
    Example:
      hitch env reset
    """
    from hitch_cli.deploy.stack import Stack

    stack = Stack.current()
    done = stack.admin_client().environment("reset", _target(stack.instance, workspace))
    answer(as_json, done, f"Removed the dependencies and the build output of {done['project']}.")


@env_app.command()
def export(
    path: Annotated[str, Argument(metavar="PATH", help="The file or folder, in a workspace.")],
    as_json: Json = False,
) -> None:
    """Copy build output from the sandbox to the same path on this machine.

    You have not seen these files in any diff. `hitch undo` takes the export back.

    \b
    Examples:
      hitch env export dist
      hitch env export target/release/app
    """
    from hitch_cli.deploy import roots
    from hitch_cli.deploy.stack import Stack

    stack, target = Stack.current(), os.path.realpath(path)
    root = roots.innermost(target, stack.instance.config().roots)
    if not root:
        message = f"{target} is not in a workspace."
        raise HitchError(Code.UNKNOWN_WORKSPACE, message, "See `hitch workspace list`.")
    done = stack.admin_client().post("export", workspace=root, path=os.path.relpath(target, root))
    heading = f"Exported {path}" if done["changeId"] else f"{path} is up to date."
    answer(as_json, done, heading, *written_lines(done))


def _target(instance: "Instance", name: str | None) -> "EnvironmentTarget":
    from hitch.environments.status import EnvironmentTarget
    from hitch_cli.admin.workspaces import command_target

    return EnvironmentTarget.model_validate(command_target(instance, name))


def _choices(
    report: "EnvironmentReport", skip: list[str] | None, extras: list[str] | None
) -> "BuildChoices":
    from hitch.environments.parts import BuildChoices

    last = report.dependencies.built.choices if report.dependencies.built else BuildChoices()
    folders = tuple(_relative_folder(report.project, folder) for folder in skip or ())
    try:
        return BuildChoices(skip=folders or last.skip, extras=tuple(extras or last.extras))
    except ValueError as error:
        raise BadParameter("--extra takes a plain name, and each option up to 100.") from error


def _relative_folder(project: str, folder: str) -> str:
    """Returns `folder` relative to the project. It starts at the current folder, or the project."""
    for start in (os.curdir, project):
        target = os.path.realpath(os.path.join(start, folder))
        if target.startswith(f"{project}/") and os.path.isdir(target):
            return os.path.relpath(target, project)
    raise BadParameter(f"--skip takes a folder inside {project}, and {folder} is none.")
