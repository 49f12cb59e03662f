"""What a pinned conversation asks for. ChatGPT's reply gives only notes: never who, or where."""

import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from hitch.browser.messages import Turn
from hitch.errors import Code, HitchError
from hitch_cli.agents import known
from hitch_cli.control.c2c.directives import Exchange, directive, last_exchange
from hitch_cli.control.c2c.mentions import is_own_words, mentions
from hitch_cli.control.place import Place
from hitch_cli.dispatch import whereabouts
from hitch_cli.dispatch.claims import Order
from hitch_cli.dispatch.pins import Pin
from hitch_cli.instance import Instance


def owners_exchange(turns: Sequence[Turn]) -> Exchange:
    """The owner's latest turn and its reply. A report that came since does not bury them."""
    for at in reversed(range(len(turns))):
        if is_own_words(turns[at]):
            replies = takewhile(lambda turn: turn.role == "assistant", turns[at + 1 :])
            return last_exchange([turns[at], *replies])
    return Exchange()


def order(instance: Instance, pin: Pin, exchange: Exchange) -> Order | None:
    asked, reply = exchange.asked, exchange.reply
    if not asked or not reply or not asked.id or asked.id in pin.earlier:
        return None
    if not (untrusted := directive(reply.text)):
        return None
    place = _place(instance, pin)
    if not mentions(asked.text, place.config.dispatch_marker):
        return None
    pinned = place.workspace.registration.root
    config = instance.config().model_copy(update={"dispatch_root": pinned})
    root = whereabouts.chosen(config, asked.text)
    folder = pin.folder if root == pinned else root
    agent = _agent(pin, asked.text)
    return Order(pin.url, asked.id, agent, folder, asked.text, untrusted, pin.command)


def _agent(pin: Pin, words: str) -> str:
    """A command may be there to confine the agent, so no mention gets round it."""
    named = (agent.name for agent in known.every() if mentions(words, f"@{agent.name}"))
    return pin.harness if pin.command else next(named, pin.harness)


def _place(instance: Instance, pin: Pin) -> Place:
    if os.path.realpath(pin.folder) != pin.folder or not os.path.isdir(pin.folder):
        message = f"{pin.folder} has gone, or has become a link."
        raise HitchError(Code.WORKSPACE_UNAVAILABLE, message, "Pin the conversation again.")
    return Place.find(instance, Path(pin.folder))
