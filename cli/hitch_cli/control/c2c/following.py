"""A chat of the user's own, in which they may call for the agent."""

from typing import Literal

from hitch.browser.messages import Condition, Look
from hitch.values import Omissible, Value
from hitch_cli.control.c2c import incoming
from hitch_cli.control.c2c.desk import Desk
from hitch_cli.control.c2c.directives import directive, last_exchange
from hitch_cli.control.c2c.mentions import authorizes, is_own_words
from hitch_cli.control.c2c.opening import showing
from hitch_cli.control.c2c.replies import LOOK_SECONDS, MAX_TEXT_CHARS, OBSTACLES
from hitch_cli.control.c2c.store import Chat
from hitch_cli.control.tool import Call


class Mention(Value):
    authorized: bool
    marker: str
    # None unless the last user's turn is the user's own.
    user_text: str | None
    condition: Omissible[Condition] = None
    note: Omissible[str] = None


class Order(Mention):
    status: Literal["directive", "timeout", "error"]
    reply_text: str | None = None
    directive: str | None = None


def check(call: Call) -> Mention:
    desk = Desk.of(call)
    chat = desk.meant(None)
    with showing(call, desk, chat):
        return _mention(call.driver.look(chat.key), call.place.config.dispatch_marker)


def wait(call: Call, seconds: float) -> Order:
    desk, marker = Desk.of(call), call.place.config.dispatch_marker
    chat, look, was_taken = desk.meant(None), Look(), False
    with showing(call, desk, chat):
        for part in call.slices(seconds):
            look = call.driver.look(chat.key)
            chat, exchange = desk.bind(chat, look.url), last_exchange(look.turns)
            if look.condition.needs_person:
                return Order(status="error", **dict(_mention(look, marker)))
            asked, reply = exchange.asked, exchange.reply
            if asked and reply and authorizes(asked, marker) and (work := directive(reply.text)):
                call.require_wanted()
                if _take(desk, chat, asked.id, work):
                    return Order(
                        status="directive",
                        reply_text=reply.text[:MAX_TEXT_CHARS],
                        directive=work[:MAX_TEXT_CHARS],
                        **dict(_mention(look, marker)),
                    )
                was_taken = True
            call.cancelled.wait(min(part, LOOK_SECONDS))
    note = f"Work needs the user's own {marker}, and then a DIRECTIVE from ChatGPT."
    if was_taken:
        note = f"The last directive was handed out. Another needs a new {marker} from the user."
    return Order(status="timeout", **dict(_mention(look, marker)) | {"note": note})


def _take(desk: Desk, chat: Chat, asking_turn: str, work: str) -> bool:
    """By the user's turn, so that a reply which is regenerated does not run the work again."""
    with desk.store.transaction():
        if not desk.store.take_directive(f"{chat.url} {asking_turn}"):
            return False
        now = desk.store.chat(chat.key) or chat
        task = now.task and incoming.given_work(now.task, work)
        desk.store.save(now.but(is_followed=True, task=task))
    return True


def _mention(look: Look, marker: str) -> Mention:
    asked = last_exchange(look.turns).asked
    return Mention(
        authorized=asked is not None and authorizes(asked, marker),
        marker=marker,
        user_text=asked.text[:MAX_TEXT_CHARS] if asked and is_own_words(asked) else None,
        condition=look.condition if look.condition.needs_person else None,
        note=OBSTACLES.get(look.condition),
    )
