from typing import Annotated

from typer import Option

from hitch_cli.terminal import answer, note
from hitch_cli.verbs import Json
from hitch_cli.verbs.browser import Yes


def login(
    timeout: Annotated[
        float, Option(min=0, max=1440, metavar="MINUTES", help="How long to wait for you.")
    ] = 5,
    no_wait: Annotated[bool, Option("--no-wait", help="Give the address, and return.")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Show the browser's window, so that you can sign in to ChatGPT or answer a challenge.

    \b
    Examples:
      hitch login
      hitch login --yes --no-wait --json | jq -r .url
    """
    from hitch_cli.browser import switch, window
    from hitch_cli.browser.client import Client
    from hitch_cli.stack import Stack

    stack = Stack.current()
    stack.require_engine()
    switch.enable(stack.instance, yes)
    client = Client(stack.instance)
    signed_in = window.is_signed_in(client.show_login())
    url, seconds = client.window()
    lines = [f"The browser's window, once and within {seconds // 60} minutes:", f"  {url}"]
    if not as_json:
        window.show(url)
    if not (signed_in or no_wait):
        note(*lines, "Waiting for you to sign in there. Ctrl+C leaves the window open.")
        window.await_login(client, timeout * 60)
        signed_in, lines = True, ["Signed in. Local agents can now consult ChatGPT."]
    elif signed_in:
        lines.insert(0, "You are signed in already.")
    answer(as_json, {"signedIn": signed_in, "url": url}, *lines)
