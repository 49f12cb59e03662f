"""Where a pinned conversation and the interactive launch join the dispatcher."""

from collections.abc import Callable, Sequence
from threading import Event
from typing import TYPE_CHECKING

from hitch.browser.addresses import identity
from hitch_cli.agents.running import Ended
from hitch_cli.dispatch.claims import Claim
from hitch_cli.dispatch.pins import Pins
from hitch_cli.instance import Instance

if TYPE_CHECKING:
    from hitch_cli.dispatch.runs import Runs

# Lasts as long as the agent does, or until the event is set. The descriptors are locks, to be held
# while any of the agent's processes lives.
Work = Callable[[Event, Sequence[int]], Ended]


def is_pinned(instance: Instance, url: str) -> bool:
    return Pins(instance).of(identity(url)) is not None


def watch(runs: "Runs") -> None:
    """Has a thread of its own in the dispatcher, and may last until `runs.closing` is set."""


def interactive(instance: Instance, claim: Claim, prompt: str, seconds: float) -> Work | None:
    """None for a headless run. A HitchError says that nothing was started."""
    return None
