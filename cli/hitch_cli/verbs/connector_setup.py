from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from hitch.errors import Code, HitchError
from hitch_cli.terminal import answer, note
from hitch_cli.verbs import Json

if TYPE_CHECKING:
    from hitch_cli.tunnels.standing import Standing

NAME_CHARS = 50
MAX_MINUTES = 60


def connector_setup(
    manual: Annotated[bool, Option("--manual", help="Only print the steps.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Change nothing. Show which targets are found.")
    ] = False,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="The plugin's name. [default: hitch]")
    ] = None,
    timeout: Annotated[
        float, Option("--timeout", metavar="MINUTES", help="For the browser's part.")
    ] = 5,
    as_json: Json = False,
) -> None:
    """Print the steps that add hitch to ChatGPT. With browser control on, carry them out.

    \b
    Examples:
      hitch connector-setup
      hitch connector-setup --dry-run
      hitch connector-setup --manual --name "hitch laptop"
    """
    from hitch.browser.connector.messages import Outcome
    from hitch_cli.browser import connector, connector_report
    from hitch_cli.browser.client import Client
    from hitch_cli.stack import Stack
    from hitch_cli.tunnels import advice
    from hitch_cli.tunnels.standing import standing

    title = advice.NAME if name is None else " ".join(name.split())
    _check(title, timeout)
    stack = Stack.current()
    owner, now = stack.owner(), standing(stack)
    url = _address(now)
    is_connected = now.connection.state == "connected"
    why_not = "" if manual else connector.obstacle(stack.instance)
    if is_connected and name is None and not dry_run:
        why_not = "A client is connected already. For a second plugin, give --name."
    if why_not is None:
        note("Opening ChatGPT's settings in hitch's browser...")
        outcome = connector.set_up(Client(stack.instance), owner, title, url, timeout * 60, dry_run)
        lines = [*connector_report.lines(outcome, dry_run)]
    else:
        outcome, lines = Outcome(), [why_not, ""] if why_not else []
    fields = connector_report.fields(outcome, dry_run) | {"connectorName": title, "mcpUrl": url}
    fields["automatic"] = why_not is None
    if outcome.problem or why_not is not None:
        is_stale = now.connection.last_call is not None and not is_connected and name is None
        delete_first = is_stale or connector_report.leaves_a_plugin(outcome)
        # The new code also ends the one that the browser was given.
        pairing = None if dry_run else owner.pairing()
        by_hand = connector_report.ByHand(title, url, pairing, delete_first)
        fields["manualFallback"] = by_hand.fields()
        lines += by_hand.lines()
    answer(as_json, fields, *lines)
    raise Exit(1 if outcome.problem else 0)


def _check(name: str, minutes: float) -> None:
    if not (0 < len(name) <= NAME_CHARS and name.isprintable()):
        message = f"--name takes 1 to {NAME_CHARS} printable characters."
        raise HitchError(Code.INVALID_ARGUMENTS, message, 'Try --name "hitch laptop".')
    if not 0 < minutes <= MAX_MINUTES:
        message = f"--timeout is in minutes, above 0 and up to {MAX_MINUTES}."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Leave it out for 5.")


def _address(now: "Standing") -> str:
    if now.public_url and now.tunnel.ok:
        return now.public_url
    # For a hitch that is only local, the last line is the one about ChatGPT.
    hint = " ".join(now.connection.advice[-1:] if now.tunnel.ok else now.tunnel.advice[:1])
    message = "hitch has no public address that works, so ChatGPT cannot reach it."
    raise HitchError(Code.TUNNEL_FAILED, message, hint or "See `hitch status`.")
