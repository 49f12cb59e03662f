from hitch_cli.terminal import answer
from hitch_cli.verbs import Json

STOPPED = "hitch has stopped. Every grant is kept, so after `hitch up` nothing has to pair again."


def stop(as_json: Json = False) -> None:
    """Stop, and keep every grant.

    \b
    Example:
      hitch stop
    """
    from hitch_cli.stack import Stack

    stack = Stack.current()
    with stack.instance.lock():
        stack.stop()
    answer(as_json, {"running": False, "grantsKept": True}, STOPPED)
