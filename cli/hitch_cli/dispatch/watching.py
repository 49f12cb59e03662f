"""The dispatcher's loop over a pinned conversation. With none, it asks the browser nothing."""

import logging
import time
from contextlib import suppress

from hitch.browser.messages import Message
from hitch.errors import Code, HitchError
from hitch_cli.control.c2c.notation import PREFIX, State
from hitch_cli.dispatch import permission, recording, watching_orders
from hitch_cli.dispatch.delivery import key
from hitch_cli.dispatch.pins import Pin, Pins
from hitch_cli.dispatch.runs import Runs

MAX_PAUSE_SECONDS = 900
# Between two looks at the pin's file.
_TICK_SECONDS = 0.2
_BUSY = (Code.CONVERSATION_BUSY, Code.BUSY)
# The code alone, since a message may name a path or quote a program.
_REFUSED = f"""{PREFIX}
STATE: {State.BLOCKED}

RESULT: No agent was started: {{code}}.

NEEDS: Tell me so, and that `hitch logs` says why. hitch tries again until I write a new message."""

log = logging.getLogger("hitch.dispatch")


def watch(runs: Runs) -> None:
    """Until the dispatcher closes."""
    while not runs.closing.wait(_TICK_SECONDS):
        if pin := _pinned(runs):
            log.info("Watching %s", pin.url)
            Watch(runs, pin).last()


class Watch:
    def __init__(self, runs: Runs, pin: Pin) -> None:
        self._runs, self._pin = runs, pin
        self._trouble: str | None = None
        # Before the next round.
        self.pause = pin.seconds

    def last(self) -> None:
        due = 0.0
        while self._is_wanted():
            if time.monotonic() >= due:
                self.round()
                due = time.monotonic() + self.pause
            self._runs.closing.wait(_TICK_SECONDS)
        if not self._runs.closing.is_set():
            # An open page goes on talking to the site.
            with suppress(HitchError):
                self._runs.driver.close(key(self._pin.url))

    def round(self) -> None:
        """Each one in a row that meets trouble doubles the pause."""
        try:
            trouble = self._read()
        except HitchError as error:
            trouble = f"{error.code}: {error.message} {error.hint}"
        except Exception as error:
            log.exception("A round failed")
            trouble = type(error).__name__
        if trouble and trouble != self._trouble:
            log.warning("The pinned conversation has to wait. %s", trouble)
        self._trouble = trouble
        self.pause = min(self.pause * 2, MAX_PAUSE_SECONDS) if trouble else self._pin.seconds

    def _read(self) -> str | None:
        runs, pin = self._runs, self._pin
        permission.require_on(runs.instance.config())
        look = runs.driver.open(key(pin.url), pin.url, reload=True)
        if look.condition.needs_person:
            return f"The page shows: {look.condition}. See `hitch login`."
        exchange = watching_orders.owners_exchange(look.turns)
        if not exchange.asked or runs.claims.is_used(pin.url, exchange.asked.id):
            return None
        try:
            if order := watching_orders.order(runs.instance, pin, exchange):
                runs.start(order, self._require_wanted)
        except HitchError as error:
            # Nothing was used up, so the next round finds the same exchange.
            if error.code not in _BUSY and self._is_wanted():
                recording.refused(runs.instance, pin.url, error.code)
                self._tell(exchange.asked.id, error.code)
                raise
        return None

    def _tell(self, turn_id: str, code: Code) -> None:
        """Once, by its id. The owner may be far from this machine's log."""
        message = Message(id=f"refusal {turn_id} {code}", text=_REFUSED.format(code=code))
        with suppress(HitchError):
            self._runs.driver.send(key(self._pin.url), message)

    def _is_wanted(self) -> bool:
        return not self._runs.closing.is_set() and _pinned(self._runs) == self._pin

    def _require_wanted(self) -> None:
        if not self._is_wanted():
            raise HitchError(Code.NOT_AVAILABLE, "It is no longer pinned.", "Pin it again.")


def _pinned(runs: Runs) -> Pin | None:
    """A damaged pin is none. `hitch dispatch status` says what is wrong with it."""
    with suppress(HitchError, OSError):
        return Pins(runs.instance).current()
    return None
