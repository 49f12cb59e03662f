from typing import Annotated

from typer import Option

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json


def off(
    purge: Annotated[
        bool, Option("--purge", help="Also remove the volumes, and the browser's login.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Purge even if an interrupted change cannot be rolled back.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Revoke every grant, close the tunnel, and stop.

    Your folders stay registered, and a change that a crash left half written is rolled back.
    A quick tunnel's address is lost.

    \b
    Examples:
      hitch off
      hitch off --purge
    """
    from hitch_cli.browser import container as browser
    from hitch_cli.dispatch.life import Dispatcher
    from hitch_cli.dispatch.pins import Pins
    from hitch_cli.host_journal import HostJournal
    from hitch_cli.interrupted import roll_back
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
        if purge:
            stack.stop()
        else:
            revoke_and_stop(stack)
        rolled_back = []
        try:
            rolled_back = roll_back(stack)
        except Exception:
            if not (purge and force):
                # The journal stays, but access ends all the same.
                if purge:
                    revoke_and_stop(stack)
                stack.remove(volumes=False)
                raise
        stack.remove(volumes=purge)
        if purge:
            HostJournal(stack.instance).remove()
    outcome = "its volumes are removed, with every grant" if purge else "every grant is revoked"
    fields = {"running": False, "revoked": True, "purged": purge, "rolledBack": rolled_back}
    answer(as_json, fields, f"hitch has stopped, and {outcome}.")
