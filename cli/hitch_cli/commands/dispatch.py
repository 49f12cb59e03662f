"""`hitch dispatch`: lets the owner's message in ChatGPT start a local agent."""

from enum import StrEnum, auto
from typing import Annotated

from typer import Argument, Option, Typer

from hitch.common.errors import Code, HitchError
from hitch_cli.commands import Json
from hitch_cli.commands.browser import Yes
from hitch_cli.common.terminal import answer

dispatch_app = Typer(help="Let a message of yours in ChatGPT start an agent on this machine.")

Url = Annotated[str, Argument(metavar="URL", help="The conversation's address.")]


class LaunchStyleChoice(StrEnum):
    HEADLESS = auto()
    INTERACTIVE = auto()


class WindowChoice(StrEnum):
    TMUX = auto()
    TERMINAL = auto()


@dispatch_app.command()
def enable(
    workspace: Annotated[
        str | None,
        Option(
            "--workspace",
            "-w",
            metavar="NAME|ID|DIR",
            help="The workspace to use when your message names none.",
        ),
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Let @codex, @opencode or @zcode in your ChatGPT message start that agent.

    The agent runs on this machine, outside the sandbox, so hitch shows a notice and asks first. It
    needs browser control.

    \b
    Examples:
      hitch dispatch enable
      hitch dispatch enable -w api --yes
    """
    from hitch_cli.agents.dispatch import controls
    from hitch_cli.deploy.stack import Stack

    controls.enable_dispatch(Stack.current(), workspace, yes)
    _print_status(
        as_json, "Refresh the connector in ChatGPT's settings, so that it sees dispatch_agent."
    )


@dispatch_app.command()
def disable(as_json: Json = False) -> None:
    """Turn dispatch off, and stop the agents that it started.

    \b
    Example:
      hitch dispatch disable
    """
    from hitch_cli.agents.dispatch import controls
    from hitch_cli.deploy.instance import Instance

    controls.disable_dispatch(Instance.current())
    answer(as_json, {"enabled": False}, "Dispatch is off.")


@dispatch_app.command()
def status(as_json: Json = False) -> None:
    """Show whether dispatch is on, and the latest runs. Starts nothing.

    \b
    Example:
      hitch dispatch status --json | jq .runs
    """
    _print_status(as_json)


@dispatch_app.command()
def watch(
    url: Url,
    workspace: Annotated[
        str | None,
        Option("-w", "--workspace", metavar="DIR", help="The folder that the agent works in."),
    ] = None,
    harness: Annotated[
        str | None,
        Option(metavar="NAME", help="The agent to start, unless your message names one."),
    ] = None,
    command: Annotated[
        str | None,
        Option(metavar="TEMPLATE", help="Your own command to start, with {{prompt}} and {{root}}."),
    ] = None,
    every: Annotated[
        int, Option(metavar="SECONDS", min=1, max=900, help="How often to read the conversation.")
    ] = 30,
    as_json: Json = False,
) -> None:
    """Pin one conversation, and start an agent when you ask for it there.

    This prints a marker, and hitch then reads the conversation regularly. An agent starts when you
    write the marker and ChatGPT answers with a DIRECTIVE.

    \b
    Examples:
      hitch dispatch watch https://chatgpt.com/c/ID -w ~/code/app --harness codex
      hitch dispatch watch https://chatgpt.com/c/ID --command 'my-agent {{prompt}}'
    """
    from hitch.browser import addresses
    from hitch_cli.agents.browser import preferences
    from hitch_cli.agents.browser.container import ContainerDriver
    from hitch_cli.agents.dispatch import permission, pinning
    from hitch_cli.agents.dispatch.store import PinnedChat
    from hitch_cli.deploy.dispatcher_process import DispatcherProcess
    from hitch_cli.deploy.instance import Instance

    instance = Instance.current()
    url = addresses.require_chat_url(url, preferences.chatgpt_origin())
    permission.require_dispatch_on(instance.config())
    folder = pinning.choose_folder(instance, workspace)
    agent = pinning.choose_harness(harness, command, folder)
    if not DispatcherProcess(instance).is_running():
        raise HitchError(Code.NOT_AVAILABLE, "The dispatcher is not running.", "Run `hitch up`.")
    pin = PinnedChat(url=url, folder=str(folder), harness=agent, command=command, seconds=every)
    marker = pinning.pin_conversation(instance, ContainerDriver(instance), pin)
    answer(
        as_json,
        {"watch": pin.model_dump(exclude={"earlier"}), "dispatchMarker": marker},
        f"Pinned {url}. It is read every {every} s.",
        f"Write {marker} there, and {command or agent} works in {folder}, outside the sandbox.",
    )


@dispatch_app.command()
def stop(as_json: Json = False) -> None:
    """Unpin the conversation. A running agent finishes, and still reports back.

    \b
    Example:
      hitch dispatch stop
    """
    from hitch_cli.agents.dispatch import pinning
    from hitch_cli.deploy.instance import Instance

    url = pinning.unpin_conversation(Instance.current())
    fields = {"watching": False, "stopped": url is not None, "chatUrl": url}
    answer(as_json, fields, f"Unpinned {url}." if url else "No conversation is pinned.")


@dispatch_app.command()
def release(url: Url, as_json: Json = False) -> None:
    """Stop a conversation's agent, so that another can start for it.

    It also unpins the conversation. What the agent has changed stays.

    \b
    Example:
      hitch dispatch release https://chatgpt.com/c/ID
    """
    from hitch.browser import addresses
    from hitch_cli.agents.browser import preferences
    from hitch_cli.agents.dispatch import pinning
    from hitch_cli.deploy.instance import Instance

    url = addresses.require_chat_url(url, preferences.chatgpt_origin())
    was_pinned, claim = pinning.release_conversation(Instance.current(), url)
    answer(
        as_json,
        {"chatUrl": url, "released": claim is not None, "unpinned": was_pinned},
        f"Stopped {claim.agent}." if claim else "No agent was working for it.",
        *[f"Unpinned {url}."] * was_pinned,
    )


@dispatch_app.command()
def launch(
    style: Annotated[
        LaunchStyleChoice, Argument(help="Without a window, or in the agent's own interface.")
    ],
    window: Annotated[
        WindowChoice | None, Option("--in", help="Where an interactive agent's window opens.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Choose whether dispatched agents run in the background or in their own window.

    \b
    Examples:
      hitch dispatch launch interactive --in tmux
      hitch dispatch launch headless
    """
    from hitch_cli.agents.dispatch import windows
    from hitch_cli.deploy.instance import Instance

    if window and style is LaunchStyleChoice.HEADLESS:
        raise HitchError(Code.INVALID_ARGUMENTS, "A headless run has no window.", "Leave --in out.")
    opener = windows.find_opener(window) if style is LaunchStyleChoice.INTERACTIVE else None
    with (instance := Instance.current()).lock():
        windows.save_opener(instance, opener)
    lines = {
        None: "Agents run headless.",
        "tmux": "Each agent opens in a new tmux session. `tmux attach` shows it.",
        "terminal": "Each agent opens in a new terminal window.",
    }
    name = opener.name if opener else None
    answer(as_json, {"launchStyle": style, "window": name}, lines[name])


def _print_status(as_json: bool, *advice: str) -> None:
    from hitch_cli.agents.dispatch.controls import dispatch_status
    from hitch_cli.deploy.instance import Instance

    current = dispatch_status(Instance.current())
    answer(as_json, current.model_dump(mode="json"), *current.lines(), *advice)
