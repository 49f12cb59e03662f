from typing import Annotated

from typer import Option

from hitch_cli.terminal import answer, note
from hitch_cli.verbs import Json


def console(
    opens: Annotated[bool, Option("--open/--no-open", help="Open it in your browser.")] = True,
    as_json: Json = False,
) -> None:
    """Open the page that shows what the model does, with approvals, undo and a pause switch.

    \b
    Examples:
      hitch console
      hitch console --no-open
    """
    from hitch_cli.browser.window import show
    from hitch_cli.stack import Stack

    owner = Stack.current().owner()
    issued = owner.call("POST", "console")
    # A browser sends no fragment, so the ticket is in no request line.
    url = f"http://127.0.0.1:{owner.port}/console/#ticket={issued['ticket']}"
    answer(as_json, {"url": url, "seconds": issued["seconds"]}, url)
    if not as_json:
        note(f"The link works once, within {issued['seconds'] // 60} minutes.")
        if opens:
            show(url)
