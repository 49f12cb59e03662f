from typing import Annotated

from typer import Option, Typer

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json
from hitch_cli.verbs.browser import Yes

app = Typer(help="Let a message of yours in ChatGPT start an agent on this machine.")


@app.command()
def enable(
    workspace: Annotated[
        str | None,
        Option("--workspace", "-w", metavar="NAME|ID|DIR", help="For a message that names none."),
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Let @codex, @opencode or @zcode in your own message start that agent, after a notice.

    The agent runs on this machine, outside the sandbox. It needs browser control.

    \b
    Examples:
      hitch dispatch enable
      hitch dispatch enable -w api --yes
    """
    from hitch_cli.dispatch import switch
    from hitch_cli.stack import Stack

    switch.enable(Stack.current(), workspace, yes)
    _show(as_json, "Refresh the connector in ChatGPT's settings, so that it sees dispatch_agent.")


@app.command()
def disable(as_json: Json = False) -> None:
    """Turn dispatch off, and stop the agents that it started.

    \b
    Example:
      hitch dispatch disable
    """
    from hitch_cli.dispatch import switch
    from hitch_cli.instance import Instance

    switch.disable(Instance.current())
    answer(as_json, {"enabled": False}, "Dispatch is off.")


@app.command()
def status(as_json: Json = False) -> None:
    """Show whether dispatch is on, and the latest runs. Starts nothing.

    \b
    Example:
      hitch dispatch status --json | jq .runs
    """
    _show(as_json)


def _show(as_json: bool, *advice: str) -> None:
    from hitch_cli.dispatch.standing import standing
    from hitch_cli.instance import Instance

    now = standing(Instance.current())
    answer(as_json, now.model_dump(mode="json"), *now.lines(), *advice)
