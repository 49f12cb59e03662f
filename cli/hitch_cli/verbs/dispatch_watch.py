from enum import StrEnum, auto
from typing import Annotated

from typer import Argument, Option

from hitch.errors import Code, HitchError
from hitch_cli.terminal import answer
from hitch_cli.verbs import Json, dispatch

Url = Annotated[str, Argument(metavar="URL", help="The conversation's address.")]


class Style(StrEnum):
    HEADLESS = auto()
    INTERACTIVE = auto()


class Window(StrEnum):
    TMUX = auto()
    TERMINAL = auto()


@dispatch.app.command()
def watch(
    url: Url,
    workspace: Annotated[
        str | None, Option("-w", "--workspace", metavar="DIR", help="Where the agent works.")
    ] = None,
    harness: Annotated[
        str | None, Option(metavar="NAME", help="The agent, unless your message names one.")
    ] = None,
    command: Annotated[
        str | None, Option(metavar="TEMPLATE", help="Your own program, with {{prompt}}, {{root}}.")
    ] = None,
    every: Annotated[
        int, Option(metavar="SECONDS", min=1, max=900, help="The pause between two readings.")
    ] = 30,
    as_json: Json = False,
) -> None:
    """Pin one conversation, in which your marker and ChatGPT's DIRECTIVE start an agent.

    \b
    Examples:
      hitch dispatch watch https://chatgpt.com/c/ID -w ~/code/app --harness codex
      hitch dispatch watch https://chatgpt.com/c/ID --command 'my-agent {{prompt}}'
    """
    from hitch.browser import addresses
    from hitch_cli.browser import preferences
    from hitch_cli.browser.client import Client
    from hitch_cli.dispatch import permission, pinning
    from hitch_cli.dispatch.life import Dispatcher
    from hitch_cli.dispatch.pins import Pin
    from hitch_cli.instance import Instance

    instance, url = Instance.current(), addresses.conversation(url, preferences.site())
    permission.require_on(instance.config())
    folder = pinning.folder(instance, workspace)
    agent = pinning.harness(harness, command, folder)
    if not Dispatcher(instance).is_running():
        raise HitchError(Code.NOT_AVAILABLE, "The dispatcher is not running.", "Run `hitch up`.")
    pin = Pin(url=url, folder=str(folder), harness=agent, command=command, seconds=every)
    marker = pinning.pin(instance, Client(instance), pin)
    answer(
        as_json,
        {"watch": pin.model_dump(exclude={"earlier"}), "dispatchMarker": marker},
        f"Pinned {url}. It is read every {every} s.",
        f"Write {marker} there, and {command or agent} works in {folder}, outside the sandbox.",
    )


@dispatch.app.command()
def stop(as_json: Json = False) -> None:
    """Unpin the conversation. An agent that is working goes on, and reports.

    \b
    Example:
      hitch dispatch stop
    """
    from hitch_cli.dispatch import pinning
    from hitch_cli.instance import Instance

    url = pinning.unpin(Instance.current())
    fields = {"watching": False, "stopped": url is not None, "chatUrl": url}
    answer(as_json, fields, f"Unpinned {url}." if url else "No conversation is pinned.")


@dispatch.app.command()
def release(url: Url, as_json: Json = False) -> None:
    """Stop a conversation's agent and free its claim. Unpin it, if it is pinned.

    What the agent has changed stays.

    \b
    Example:
      hitch dispatch release https://chatgpt.com/c/ID
    """
    from hitch.browser import addresses
    from hitch_cli.browser import preferences
    from hitch_cli.dispatch import pinning
    from hitch_cli.instance import Instance

    url = addresses.conversation(url, preferences.site())
    was_pinned, claim = pinning.release(Instance.current(), url)
    answer(
        as_json,
        {"chatUrl": url, "released": claim is not None, "unpinned": was_pinned},
        f"Stopped {claim.agent}." if claim else "No agent was working for it.",
        *[f"Unpinned {url}."] * was_pinned,
    )


@dispatch.app.command()
def launch(
    style: Style,
    window: Annotated[Window | None, Option("--in", help="Where an interface opens.")] = None,
    as_json: Json = False,
) -> None:
    """Choose whether agents run unseen, or in their own interface.

    \b
    Examples:
      hitch dispatch launch interactive --in tmux
      hitch dispatch launch headless
    """
    from hitch_cli.dispatch import interactive_choice
    from hitch_cli.instance import Instance

    if window and style is Style.HEADLESS:
        raise HitchError(Code.INVALID_ARGUMENTS, "A headless run has no window.", "Leave --in out.")
    opener = interactive_choice.find(window) if style is Style.INTERACTIVE else None
    with (instance := Instance.current()).lock():
        interactive_choice.choose(instance, opener)
    lines = {
        None: "Agents run headless.",
        "tmux": "Each agent opens in a new tmux session. `tmux attach` shows it.",
        "terminal": "Each agent opens in a new terminal window.",
    }
    name = opener.name if opener else None
    answer(as_json, {"launchStyle": style, "window": name}, lines[name])
