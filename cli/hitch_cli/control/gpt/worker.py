"""One run, from its place in the queue to its result. A new worker takes up where one died."""

import sys
import time
from contextlib import suppress
from pathlib import Path

from hitch.browser.messages import Condition, Turn
from hitch.errors import Code, HitchError
from hitch_cli.browser import choice
from hitch_cli.browser.driver import Driver
from hitch_cli.control.gpt import launch, results
from hitch_cli.control.gpt.runs import ACTIVE, Problem, Run, Status, now
from hitch_cli.control.gpt.store import Store
from hitch_cli.instance import Instance

QUEUE_SECONDS = 0.1
SLICE_SECONDS = 1.0
# What a run gets whose time ran out while it had no worker, since its reply may well be there.
LAST_LOOK_SECONDS = 10
# In a row, while it waits. A browser that was killed is back at the next try.
MAX_FAILURES = 3

_WALLS = {
    Condition.LOGIN: (Code.NOT_LOGGED_IN, "ChatGPT wants a login."),
    Condition.CHALLENGE: (Code.CHALLENGE, "ChatGPT shows a challenge."),
    Condition.RATE_LIMITED: (Code.RATE_LIMITED, "ChatGPT says that a limit was reached."),
    Condition.CONFIRMATION: (Code.BUSY, "ChatGPT asks whether it may call a tool."),
}
# A person or time may mend these. After SEND_FAILED the message may even have gone.
_PASSING = (*(code for code, _ in _WALLS.values()), Code.SEND_FAILED)
_OUTAGES = (Code.BROWSER_LAUNCH_FAILED, Code.DRIVER_FAILED)
_FINAL = (Code.REPLY_FAILED, Code.CHAT_LOST, Code.NOT_FOUND)


class _Cancelled(Exception):
    pass


class Worker:
    def __init__(self, store: Store, driver: Driver, run_id: str) -> None:
        self._store = store
        self._driver = driver
        self._run = store.run(run_id)
        self._key = self._run.conversation_id

    def work(self) -> None:
        with suppress(_Cancelled):
            try:
                self._await_turn()
                if not self._run.sent:
                    self._send()
                result, problem = results.of(self._store, self._driver, self._run, self._reply())
                status = Status.FAILED if problem else Status.COMPLETED
                self._change(status=status, result=result, problem=problem, completed_at=now())
            except HitchError as error:
                self._give_up(error)

    def _await_turn(self) -> None:
        while (queue := self._store.queue(self._key)) and queue[0].id != self._run.id:
            self._require_active()
            launch.revive(self._store, self._key)
            time.sleep(QUEUE_SECONDS)
        deadline = time.time() + self._run.timeout_seconds
        if self._run.deadline:
            deadline = max(self._run.deadline, time.time() + LAST_LOOK_SECONDS)
        self._change(status=Status.RUNNING, deadline=deadline)

    def _send(self) -> None:
        """Waits while the page is busy, as it is with the reply to a run that timed out."""
        while True:
            try:
                # By its address, in case the browser has lost its profile and the key with it.
                self._driver.open(self._key, self._store.address(self._key))
                with self._store.floor(self._key):
                    return self._speak()
            except HitchError as error:
                if error.code is not Code.BUSY or not self._left():
                    raise
            time.sleep(min(SLICE_SECONDS, self._left()))
            self._require_active()

    def _speak(self) -> None:
        message, before = self._store.message(self._run.id), self._store.speaker(self._key)
        self._change(started_at=self._run.started_at or now())
        assert message, "it is kept while its run is active and unsent"
        self._store.set_speaker(self._key, self._run.id)
        try:
            sent = self._driver.send(self._key, message)
        except HitchError as error:
            if error.code is Code.BUSY:
                self._store.set_speaker(self._key, before)
            raise
        # Also if it was cancelled meanwhile, so that the record says what went.
        self._run = self._store.change(self._run.id, tuple(Status), sent=sent) or self._run

    def _reply(self) -> Turn:
        failures = 0
        while True:
            self._require_active()
            try:
                seconds = min(SLICE_SECONDS, self._left())
                answer, failures = self._driver.answer(self._key, self._run.id, seconds), 0
            except HitchError as error:
                if error.code not in _OUTAGES or (failures := failures + 1) == MAX_FAILURES:
                    raise
                time.sleep(seconds)
                continue
            if (sent := self._run.sent) and answer.url not in (None, sent.url):
                self._change(sent=sent.model_copy(update={"url": answer.url}))
            if answer.reply:
                return answer.reply
            _require_passable(answer.condition)
            if not self._left():
                message = f"The reply was not finished within {self._run.timeout_seconds:g} s."
                raise HitchError(Code.BUSY, message, "ChatGPT may still be working on it.")

    def _give_up(self, error: HitchError) -> None:
        """A reply that may yet be collected is never written off."""
        may_have_gone = self._run.sent or (self._run.started_at and error.code in _OUTAGES)
        if error.code not in _FINAL and (may_have_gone or error.code in _PASSING):
            self._change(status=Status.NEEDS_USER, problem=Problem.of(error))
        else:
            self._change(status=Status.FAILED, problem=Problem.of(error), completed_at=now())

    def _change(self, **changes: object) -> None:
        changed: Run | None = self._store.change(self._run.id, ACTIVE, **changes)
        if changed is None:
            raise _Cancelled
        self._run = changed

    def _require_active(self) -> None:
        if self._store.run(self._run.id).status not in ACTIVE:
            raise _Cancelled

    def _left(self) -> float:
        return max(0.0, (self._run.deadline or 0) - time.time())


def _require_passable(condition: Condition) -> None:
    if condition.needs_person:
        code, message = _WALLS[condition]
        hint = "Tell the user, who can see the page with `hitch login`."
        raise HitchError(code, message, hint)


def main(state: str, run_id: str) -> None:
    instance = Instance(Path(state))
    with Store.of(instance) as store:
        Worker(store, choice.driver(instance), run_id).work()


if __name__ == "__main__":
    main(*sys.argv[1:])
