"""`hitch up`: applies its options to the configuration, starts hitch, and prints how to connect."""

import os
import signal
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal

from typer import BadParameter, Option, confirm

from hitch.common.errors import Code, HitchError
from hitch_cli.commands import Json
from hitch_cli.common.terminal import answer, note, one_line, say

if TYPE_CHECKING:
    from hitch.environments.status import EnvironmentReport
    from hitch_cli.deploy.admin_api import BridgeStatus
    from hitch_cli.deploy.instance import Instance, InstanceConfig
    from hitch_cli.deploy.stack import Stack


def up(
    folders: Annotated[
        list[str] | None,
        Option(
            "--workspace",
            "-w",
            metavar="DIR",
            help="Add a folder to serve. May be repeated. Remembered.",
        ),
    ] = None,
    mode: Annotated[
        Literal["readonly", "write", "write-exec"] | None,
        Option(help="What the model may do: read, also write, or also run commands. Remembered."),
    ] = None,
    policy: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE",
            help="A mode's name, strict, or a policy file. Replaces an earlier --mode. Remembered.",
        ),
    ] = None,
    toolsets: Annotated[
        list[str] | None,
        Option(
            "--toolset",
            metavar="NAME",
            help="Turn on more tools: handoff, context, skills, memory, todo, flow, python, "
            "preview, think, machines, desktop, codex, all (which leaves out codex) or none. "
            "May be repeated. Remembered.",
        ),
    ] = None,
    tools: Annotated[
        Literal["minimal", "standard", "full"] | None,
        Option(
            help="The tools that a client is offered: ten at most; all, with toolsets behind a "
            "gateway; or all, with each toolset's listed too. Default: standard. Remembered."
        ),
    ] = None,
    port: Annotated[
        int | None,
        Option(
            min=1,
            max=65535,
            metavar="N",
            help="The port on 127.0.0.1. Default: 48765 if it is free. Remembered.",
        ),
    ] = None,
    image: Annotated[
        str | None,
        Option(metavar="NAME", help="The image that commands run in, or `default`. Remembered."),
    ] = None,
    tunnel: Annotated[
        bool | None,
        Option(
            "--tunnel/--no-tunnel",
            help="Open a tunnel for ChatGPT, or serve this machine only. Remembered.",
        ),
    ] = None,
    public_url: Annotated[
        str | None,
        Option(metavar="URL", help="Your own proxy's address, instead of a tunnel. Remembered."),
    ] = None,
    no_docker: Annotated[
        bool | None,
        Option(
            "--no-docker/--docker",
            help="Run as a process, with weaker isolation, or in Docker. Remembered.",
        ),
    ] = None,
    harnesses: Annotated[
        list[str] | None,
        Option(
            "--harness",
            metavar="NAME",
            help="Add hitch to an agent: claude, codex, opencode or zcode. May be repeated.",
        ),
    ] = None,
    detach: Annotated[
        bool, Option("--detach", "-d", help="Return once hitch is running, without the logs.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Start hitch, or apply new options to a running one.

    Builds missing images, tests the sandbox's isolation, opens the tunnel, and prints the address
    and a pairing code. Then it shows the logs until Ctrl+C, which stops hitch, unless -d or --json
    is given. A remembered option also applies to later starts.

    \b
    Examples:
      hitch up -w ~/code/app
      hitch up -w api -w web --mode readonly -d
      hitch up --public-url https://hitch.example.com
      hitch up --policy ~/hitch-policy.yaml --json
    """
    from hitch_cli.admin import workspaces
    from hitch_cli.admin.environments import pushing
    from hitch_cli.admin.environments.status import fetch_statuses
    from hitch_cli.agents import programs
    from hitch_cli.agents.install import offer
    from hitch_cli.deploy import roots, startup
    from hitch_cli.deploy.stack import Stack
    from hitch_cli.deploy.tunnels import lifecycle

    added = [roots.resolve(folder) for folder in folders or ()]
    chosen = programs.find_agents(harnesses or ())
    stack = Stack.current(no_docker)
    if tunnel:
        lifecycle.require_engine(stack)
    may_ask = not as_json and sys.stdin.isatty()
    if not added and may_ask:
        added = _offer_current_folder(stack.instance)
    with stack.instance.lock():
        before = stack.instance.config()
        config = _with_options(before.with_roots(*added), mode, policy, port)
        config = config if image is None else _with_image(config, image)
        config = _with_toolsets(config, toolsets) if toolsets else config
        config = config.model_copy(update={"catalogue": tools or config.catalogue})
        if config.catalogue == "minimal" and (config.toolsets or config.dispatch):
            note("warning: with --tools minimal, no toolset's tool is listed, nor dispatch_agent.")
        config = lifecycle.with_options(config, tunnel, public_url)
        if not any(map(roots.is_present, config.roots)):
            raise _no_folder_error(config)
        status = startup.start_all(stack, config, build_later=not as_json)
        if registry := pushing.find_registry(stack):
            list(pushing.push_builds(stack, registry))
        dependencies = fetch_statuses(stack, status)
        offer.install_into(chosen)
        _print_summary(stack, status, dependencies, as_json)
    if (config.mode, config.policy) != (before.mode, before.policy):
        _note_missing_scopes(stack, status)
    workspaces.offer_new_workspaces(stack.instance, stack.admin_client(), as_json)
    if status.isolation.lacks_image:
        _finish_images(stack, detach)
    if may_ask:
        from hitch_cli.admin.environments.build import offer_builds

        offer_builds(stack, dependencies)
        offer.offer_installation(stack.instance)
    if not (detach or as_json):
        _follow_logs(stack)


def _finish_images(stack: "Stack", detach: bool) -> None:
    """Builds the sandbox's image while hitch serves, and then tests the isolation with it."""
    from hitch_cli.deploy import images, startup

    note("", "You can connect now. Commands work once their image is built, in a few minutes.")
    again = "`hitch up` goes on with the build from its last finished step."
    try:
        if not detach:
            _interrupt_on_hangup()
        # Without the lock, so that `hitch off` does not have to wait.
        images.ensure_images(stack.api)
    except HitchError as error:
        hint = f"{error.hint} Meanwhile hitch serves without commands. {again}"
        raise HitchError(error.code, error.message, hint) from error
    except KeyboardInterrupt as error:
        if not detach:
            with stack.instance.lock(quiet=True):
                startup.stop_all(stack)
        state = "serves without commands" if detach else "has stopped"
        message = f"The build was interrupted, and hitch {state}."
        raise HitchError(Code.INTERRUPTED, message, again) from error
    with stack.instance.lock():
        if stack.public_port():
            startup.start(stack, stack.instance.config())
            note("Commands are ready: the sandbox has passed its isolation checks.")


def _interrupt_on_hangup() -> None:
    """Makes closing the terminal end hitch as Ctrl+C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def _note_missing_scopes(stack: "Stack", status: "BridgeStatus") -> None:
    """Names the clients that lack the scope for a new mode.

    The consent page offers only what was on when they paired.
    """
    from hitch.common.callers import Scope
    from hitch_cli.admin import workspaces

    modes = {workspace.chatgpt_mode for workspace in status.workspaces}
    if "write-exec" in modes:
        workspaces.note_missing_scope(stack.admin_client(), Scope.RUN)
    elif "write" in modes:
        workspaces.note_missing_scope(stack.admin_client(), Scope.WRITE)


def _offer_current_folder(instance: "Instance") -> list[str]:
    from hitch_cli.deploy import roots

    here = roots.resolve(os.curdir)
    if roots.innermost(here, instance.config().roots):
        return []
    return [here] if confirm(f"Let the model work in {one_line(here)}?", err=True) else []


def _with_options(
    config: "InstanceConfig", mode: str | None, policy: str | None, port: int | None
) -> "InstanceConfig":
    chosen = (config if policy is None else config.with_policy(policy)).model_dump()
    chosen |= {name: value for name, value in (("mode", mode), ("port", port)) if value}
    return config.model_validate(chosen)


def _with_image(config: "InstanceConfig", image: str) -> "InstanceConfig":
    try:
        return config.model_validate(
            dict(config) | {"image": None if image == "default" else image}
        )
    except ValueError as error:
        raise BadParameter(f"{image} is not the name of an image.") from error


def _with_toolsets(config: "InstanceConfig", names: list[str]) -> "InstanceConfig":
    from hitch.policy.schema import Toolset

    if names != ["none"] and not set(names) <= {*Toolset, "all"}:
        raise BadParameter(f"--toolset takes {', '.join(Toolset)} or all, or else none alone.")
    # Codex's sessions are private data from outside the workspaces, so the owner has to name them.
    implied = set(Toolset) - {Toolset.CODEX} if "all" in names else set()
    chosen = tuple(each for each in Toolset if each in names or each in implied)
    return config.model_copy(update={"toolsets": chosen})


def _no_folder_error(config: "InstanceConfig") -> HitchError:
    gone = f" Registered, but gone: {', '.join(config.roots)}." if config.roots else ""
    return HitchError(
        Code.NO_WORKSPACE, f"There is no folder to serve.{gone}", "Name one: `hitch up -w DIR`."
    )


def _print_summary(
    stack: "Stack",
    status: "BridgeStatus",
    dependencies: dict[str, "EnvironmentReport"],
    as_json: bool,
) -> None:
    from hitch_cli.admin import report
    from hitch_cli.admin.environments import display
    from hitch_cli.admin.policy.summaries import clamp_lines, fetch_hidden, hidden_lines
    from hitch_cli.agents.install import offer
    from hitch_cli.deploy.policy_sources import PolicySources
    from hitch_cli.deploy.tunnels.health import check_reachability

    admin, reachability = stack.admin_client(), check_reachability(stack)
    pairing, hidden = admin.pairing(), fetch_hidden(admin)
    fields = report.status_fields(stack, status, reachability) | pairing.model_dump()
    fields["dependencies"] = display.summary_fields(dependencies)
    clamps = PolicySources.of(stack.instance.config()).clamps
    fields["clamped"] = [clamp.model_dump(mode="json") for clamp in clamps]
    fields["harnesses"] = offer.agent_fields()
    answer(
        as_json,
        fields | {"hidden": [entry.model_dump() for entry in hidden]},
        "hitch is running.",
        "",
        *report.status_lines(fields),
        report.pairing_line(pairing),
        *report.advice_lines(fields),
        "",
        *clamp_lines(clamps),
        *hidden_lines(status, hidden),
        *display.format_summary(dependencies),
    )


def _follow_logs(stack: "Stack") -> None:
    """Prints the logs until hitch stops, and stops it at Ctrl+C."""
    from hitch_cli.commands.service import stopped_lines
    from hitch_cli.deploy import startup

    try:
        _interrupt_on_hangup()
        say("", "Logs follow. Ctrl+C stops hitch and keeps every grant.")
        _follow_through_engine_restarts(stack)
    except KeyboardInterrupt:
        with stack.instance.lock(quiet=True):
            lines = stopped_lines(startup.stop_all(stack))
    else:
        # Another command stopped it, and has said what it kept.
        lines = ("hitch has stopped.",)
    with suppress(OSError):
        note("", *lines)


def _follow_through_engine_restarts(stack: "Stack") -> None:
    from requests import RequestException

    from hitch_cli.deploy import logs

    while True:
        with suppress(RequestException):
            return logs.follow(stack)
        note("The engine does not answer. hitch comes back when it does.")
        while True:
            time.sleep(1)
            with suppress(RequestException):
                stack.services()
                break
