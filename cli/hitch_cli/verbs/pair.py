from hitch_cli.terminal import answer
from hitch_cli.verbs import Json


def pair(as_json: Json = False) -> None:
    """Print a new pairing code.

    \b
    Examples:
      hitch pair
      hitch pair --json | jq -r .pairingCode
    """
    from hitch_cli import report
    from hitch_cli.stack import Stack
    from hitch_cli.tunnels.standing import standing

    stack = Stack.current()
    pairing, local = stack.owner().pairing(), report.address(stack)
    address = standing(stack).public_url or local
    fields = pairing.model_dump() | {"mcpUrl": address, "localUrl": local}
    answer(as_json, fields, report.row("Address", address), report.pairing_line(pairing))
