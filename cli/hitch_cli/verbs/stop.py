from hitch_cli.terminal import answer
from hitch_cli.verbs import Json

STOPPED = "hitch has stopped. Every grant is kept, so after `hitch up` nothing has to pair again."
TUNNEL_OPEN = "The quick tunnel stays open, so its address is kept. `hitch off` closes it."


def stop(as_json: Json = False) -> None:
    """Stop, and keep every grant and a quick tunnel's address.

    \b
    Example:
      hitch stop
    """
    from hitch_cli.browser import container as browser
    from hitch_cli.dispatch.life import Dispatcher
    from hitch_cli.stack import Stack
    from hitch_cli.tunnels import lifecycle

    stack = Stack.current()
    with stack.instance.lock():
        # Before the browser, which it would start again for a report.
        Dispatcher(stack.instance).stop()
        browser.stop(stack)
        tunnel_open = lifecycle.stop(stack)
    fields = {"running": False, "grantsKept": True, "tunnelOpen": tunnel_open}
    answer(as_json, fields, *stopped(tunnel_open))


def stopped(tunnel_open: bool) -> tuple[str, ...]:
    return (STOPPED, TUNNEL_OPEN) if tunnel_open else (STOPPED,)
