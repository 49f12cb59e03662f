"""How an order becomes a process: an agent or the owner's own command, unseen or in a window."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from threading import Event

from hitch_cli.agents import argv, running
from hitch_cli.agents.argv import Launch
from hitch_cli.agents.running import Ended
from hitch_cli.agents.template import Template
from hitch_cli.dispatch import interactive, interactive_choice
from hitch_cli.dispatch.claims import Order
from hitch_cli.dispatch.prompt import prompt
from hitch_cli.instance import Instance

# Lasts as long as the agent does, or until the event is set. The descriptors are locks, to be held
# while any of the agent's processes lives.
Work = Callable[[Event, Sequence[int]], Ended]


def prepared(instance: Instance, order: Order, seconds: float, output: Path) -> Work:
    """No agent has started when this returns or fails."""
    opener, folder, text = interactive_choice.chosen(instance), Path(order.root), prompt(order)
    if order.command:
        launch = custom(order.command, folder, text)
    else:
        launch = (argv.interactive if opener else argv.headless)(order.agent, folder, text)
    if opener:
        return partial(interactive.opened(opener, launch).run, seconds)
    running.program(launch)
    return lambda stop, held: running.run(launch, seconds, output, stop, locks=held)


def custom(command: str, folder: Path, text: str) -> Launch:
    """A template that has no place for the prompt gets it on stdin."""
    template = Template.parse(command, names=["root"], texts=["prompt"])
    words = template.fill({"root": str(folder), "prompt": text})
    return Launch(words, None if "prompt" in template.placeholders else text, folder)
