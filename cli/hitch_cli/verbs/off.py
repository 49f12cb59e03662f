from typing import Annotated

from typer import Option

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json


def off(
    purge: Annotated[bool, Option("--purge", help="Also remove the instance's volumes.")] = False,
    as_json: Json = False,
) -> None:
    """Revoke every grant, and stop.

    Your folders are not touched, and stay registered.

    \b
    Examples:
      hitch off
      hitch off --purge
    """
    from hitch_cli.revocation import revoke_and_stop
    from hitch_cli.stack import Stack

    stack = Stack.current()
    with stack.instance.lock():
        # A purge takes the grants with their volume, and has to work when that is damaged.
        if not purge:
            revoke_and_stop(stack)
        stack.remove(volumes=purge)
    outcome = "its volumes are removed, with every grant" if purge else "every grant is revoked"
    fields = {"running": False, "revoked": True, "purged": purge}
    answer(as_json, fields, f"hitch has stopped, and {outcome}.")
