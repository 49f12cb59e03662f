"""`hitch env`: builds, shows and resets a project's dependencies, and exports build output."""

import os
import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option, Typer

from hitch.common.errors import Code, HitchError
from hitch_cli.commands import Json, Workspace
from hitch_cli.commands.review import written_lines
from hitch_cli.common.terminal import answer, note

if TYPE_CHECKING:
    from hitch.environments.status import EnvironmentTarget
    from hitch_cli.deploy.instance import Instance


env_app = Typer(help="Build a project's environment, and export its build output.")


def _repeated(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=f"{text} May be repeated.")


_Names = list[str] | None


@env_app.command()
def build(
    workspace: Workspace = None,
    package: Annotated[_Names, _repeated("NAME", "Add a Debian package.")] = None,
    toolchain: Annotated[
        _Names,
        _repeated("NAME=VERSION", "Add python, node, go, rust, java, maven or gradle."),
    ] = None,
    service: Annotated[
        _Names, _repeated("NAME", "Run postgres, mysql, redis or NAME=IMAGE beside each command.")
    ] = None,
    setup: Annotated[
        _Names, _repeated("COMMAND", "Run this last, with no network. Replaces earlier steps.")
    ] = None,
    suggested: Annotated[
        bool, Option("--suggested", help="Add what `hitch env show` says the project suggests.")
    ] = False,
    image: Annotated[
        str | None, Option(metavar="NAME", help="Use this image for the project, or `default`.")
    ] = None,
    index: Annotated[
        _Names, _repeated("[NAME=]URL", "Let the fetch reach this index, with your login for it.")
    ] = None,
    without: Annotated[
        _Names, _repeated("NAME", "Drop a remembered package, toolchain, service, index or step.")
    ] = None,
    skip: Annotated[_Names, _repeated("DIR", "Do not install this folder's dependencies.")] = None,
    extra: Annotated[_Names, _repeated("NAME", "Add a Python extra or group.")] = None,
    yes: Annotated[
        bool, Option("--yes", "-y", help="Install without asking. Needed with no terminal.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Build the current project's environment: its dependencies, toolchains and services.

    Commands can use it, but not change it. The options are remembered for the project. It first
    shows each new package and source. The project's own code never has a network. If the build
    fails, the last one stays in place.

    \b
    Examples:
      hitch env build
      hitch env build --service postgres --setup 'alembic upgrade head'
      hitch env build --package libxml2-dev --toolchain python=3.12 --skip legacy
    """
    from hitch.environments.choices import BuildChoices
    from hitch_cli.admin.environments import display
    from hitch_cli.admin.environments.approved import load_approved
    from hitch_cli.admin.environments.build import build_interactively, build_lock
    from hitch_cli.admin.environments.status import fetch_status
    from hitch_cli.deploy.stack import Stack

    given = {"packages": package, "toolchains": toolchain, "services": service, "setup": setup}
    given |= {"indexes": index, "extras": extra}
    try:
        more = BuildChoices.parse({k: v or () for k, v in given.items()} | {"image": image or ""})
    except HitchError as error:
        raise BadParameter(error.message) from error
    stack = Stack.current()
    stack.require_engine()
    if not (yes or sys.stdin.isatty()):
        message = "There is no terminal to ask on, so nothing was installed."
        raise HitchError(Code.APPROVAL_REQUIRED, message, "Run it in a terminal, or add --yes.")
    target = _target(stack.instance, workspace)
    with build_lock(stack):
        report = fetch_status(stack, target)
        choices = load_approved(stack.instance, report).choices.without(without or ())
        if suggested and report.suggested:
            choices = choices.extend(report.suggested.as_choices())
        choices = choices.extend(more)
        # These two replace what was remembered.
        folders = tuple(_relative_folder(report.project, folder) for folder in skip or ())
        replaced = {"skip": folders or choices.skip, "extras": more.extras or choices.extras}
        own_image = "" if image == "default" else choices.image
        note(*(display.format_devcontainer(report) if not image else ()))
        choices = BuildChoices.parse({**dict(choices), **replaced, "image": own_image})
        outcome = build_interactively(stack, target, choices, may_ask=not yes)
    fields = {"project": report.project, **outcome.model_dump(mode="json")}
    if outcome.built:
        heading = f"The dependencies of {report.project} are ready."
        answer(as_json, fields, heading, *display.format_built(outcome.built))
    else:
        answer(as_json, fields, f"No manifest in {report.project} asks for anything.")


@env_app.command()
def show(workspace: Workspace = None, as_json: Json = False) -> None:
    """Show what the current project needs, what is installed, and whether that is stale.

    \b
    Example:
      hitch env show
    """
    from hitch_cli.admin.environments.display import format_status
    from hitch_cli.admin.environments.status import fetch_status
    from hitch_cli.deploy.stack import Stack

    stack = Stack.current()
    stack.require_engine()
    report = fetch_status(stack, _target(stack.instance, workspace))
    fields = report.model_dump(mode="json")
    answer(as_json, fields.pop("standing") | fields, *format_status(report))


@env_app.command()
def reset(workspace: Workspace = None, as_json: Json = False) -> None:
    """Remove the current project's environment, options and build output. Its own files stay.

    \b
    Example:
      hitch env reset
    """
    from hitch_cli.admin.environments.build import reset_environment
    from hitch_cli.deploy.stack import Stack

    stack = Stack.current()
    done = reset_environment(stack, _target(stack.instance, workspace))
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


def _relative_folder(project: str, folder: str) -> str:
    """Returns `folder` relative to the project. It starts at the current folder, or the project."""
    for start in (os.curdir, project):
        target = os.path.realpath(os.path.join(start, folder))
        if target.startswith(f"{project}/") and os.path.isdir(target):
            return os.path.relpath(target, project)
    raise BadParameter(f"--skip takes a folder inside {project}, and {folder} is none.")
