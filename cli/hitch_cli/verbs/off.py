from typing import Annotated

from typer import Option

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json


def off(
    purge: Annotated[
        bool, Option("--purge", help="Also remove the volumes, and the browser's login.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Revoke every grant, close the tunnel, and stop.

    Your folders are not touched, and stay registered. A quick tunnel's address is lost.

    \b
    Examples:
      hitch off
      hitch off --purge
    """
    from hitch_cli.browser import container as browser
    from hitch_cli.dispatch.life import Dispatcher
    from hitch_cli.dispatch.pins import Pins
    from hitch_cli.revocation import revoke_and_stop
    from hitch_cli.stack import Stack
    from hitch_cli.tunnels import lifecycle

    stack = Stack.current()
    with stack.instance.lock():
        # First, so that nothing is left open to the outside if a later step fails.
        lifecycle.remove(stack)
        # Before the browser, which it would start again for a report.
        Dispatcher(stack.instance).stop()
        Pins(stack.instance).clear()
        browser.stop(stack)
        # A purge takes the grants with their volume, and has to work when that is damaged.
        if not purge:
            revoke_and_stop(stack)
        stack.remove(volumes=purge)
    outcome = "its volumes are removed, with every grant" if purge else "every grant is revoked"
    fields = {"running": False, "revoked": True, "purged": purge}
    answer(as_json, fields, f"hitch has stopped, and {outcome}.")
