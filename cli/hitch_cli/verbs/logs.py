from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

from typer import BadParameter, Option

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json


def logs(
    count: Annotated[int, Option("--lines", "-n", min=0, metavar="N", help="How many.")] = 50,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until Ctrl+C.")] = False,
    as_json: Json = False,
) -> None:
    """Show the logs of the bridge, the launcher, the browser and the dispatcher.

    \b
    Examples:
      hitch logs -n 200
      hitch logs -f
    """
    import hitch_cli.logs
    from hitch_cli.stack import Stack

    if follow and as_json:
        raise BadParameter("--json prints one object, so it cannot follow.")
    stack = Stack.current()
    lines = hitch_cli.logs.recent(stack, count)
    answer(as_json, {"lines": [asdict(line) for line in lines]}, *map(str, lines))
    if follow:
        with suppress(KeyboardInterrupt):
            hitch_cli.logs.follow(stack)
