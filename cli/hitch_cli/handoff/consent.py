"""Showing the owner exactly what would run, and asking."""

import re
import shlex
import sys
import termios
from collections.abc import Mapping

from hitch.errors import Code, HitchError
from hitch.handoff.plan import Plan
from hitch_cli.agents.argv import Launch
from hitch_cli.handoff.orders import Orders, Role
from hitch_cli.terminal import note

# Python calls variation selectors printable, though a terminal shows nothing of them.
_SELECTOR = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def require_someone(orders: Orders) -> None:
    """A plan that is shown where nobody looks has not been seen."""
    if orders.asks and not (sys.stdin.isatty() and sys.stderr.isatty()):
        message = "There is no terminal to ask on, so nothing was run."
        hint = "Run it in a terminal. With --yes, whatever plan is there runs unseen."
        raise HitchError(Code.DISPATCH_UNAUTHORIZED, message, hint)


def show(plan: Plan, launches: Mapping[Role, Launch], seconds: float) -> None:
    lines = plan.text.removesuffix("\n").split("\n")
    # With the margin, no line of the plan can pass for one of hitch's own.
    note("", *(f"| {_visible(line)}" for line in lines), "")
    note(f"Plan      {len(lines)} line(s), sha256 {plan.sha256[:12]}")
    for role, launch in launches.items():
        words = (word.replace(plan.text, "<the plan>") for word in launch.argv)
        given = " < the plan" if launch.stdin else ""
        note(f"{role.capitalize():<9} {shlex.join(words)}{given}")
    folder = launches[Role.AGENT].cwd
    note(f"Runs      in {folder}, as you, outside hitch's sandbox, for up to {seconds:g} s each")


def agrees(orders: Orders) -> bool:
    if not orders.asks:
        return True
    require_someone(orders)
    # What was typed before this plan was shown is no answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _visible(line: str) -> str:
    """An agent reads characters that the owner would not see."""
    return "".join(
        each
        if each == "\t" or (each.isprintable() and not _SELECTOR.match(each))
        else ascii(each)[1:-1]
        for each in line
    )
