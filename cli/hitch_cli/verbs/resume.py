from hitch_cli.terminal import answer
from hitch_cli.verbs import Json


def resume(as_json: Json = False) -> None:
    """Take clients' calls again after `hitch pause`.

    \b
    Example:
      hitch resume
    """
    from hitch_cli.stack import Stack

    answer(as_json, Stack.current().owner().call("POST", "resume"), "Access is open.")
