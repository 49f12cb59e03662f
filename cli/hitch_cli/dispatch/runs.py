"""A run's life: claimed, started, recorded and reported. Only the dispatcher has a `Runs`."""

import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Event, Thread
from typing import TypeVar

from hitch.errors import Code, HitchError
from hitch.workspace.registry import Workspace
from hitch_cli import locks
from hitch_cli.agents import known
from hitch_cli.browser import outside_state
from hitch_cli.browser.driver import Driver
from hitch_cli.control.c2c import records
from hitch_cli.dispatch import changes, claims, delivery, launching, permission, recording, reports
from hitch_cli.dispatch.claims import ACTIVE, Claim, Claims, Order, State
from hitch_cli.dispatch.prompt import MAX_WORDS_CHARS
from hitch_cli.dispatch.reports import Outcome
from hitch_cli.instance import Instance

KEPT_LOGS = 50

_T = TypeVar("_T")
log = logging.getLogger("hitch.dispatch")


class Runs:
    def __init__(self, instance: Instance, driver: Driver) -> None:
        self.instance = instance
        self.driver = driver
        self.claims = Claims(instance)
        self.closing = Event()
        self._stops: dict[str, Event] = {}
        self._threads: set[Thread] = set()

    def start(self, order: Order, require_wanted: Callable[[], None] = lambda: None) -> Claim:
        """Returns at once. A refusal leaves the owner's message unused."""
        permission.require_on(self.instance.config())
        workspace = permission.writable(self.instance, order.root)
        require_whole(order.words)
        _require_known_senders(self.instance, order.url)
        require_wanted()
        if self.closing.is_set():
            raise HitchError(Code.NOT_AVAILABLE, "hitch is stopping.", "Tell the owner.")
        seconds = workspace.policy.dispatch.minutes * 60
        claim = self.claims.take(order)
        try:
            output = output_file(self.instance, claim)
            _drop_old_logs(output.parent)
            work = launching.prepared(self.instance, order, seconds, output)
        except BaseException:
            self.claims.give_back(claim)
            raise
        self._stops[claim.id] = Event()
        self._spawn(partial(self._run, claim, order, workspace, work))
        return claim

    def recover(self) -> None:
        """Reports what the last dispatcher left. Nothing is run a second time."""
        for claim in self.claims.having(State.ENDED):
            self._spawn(partial(self._report, claim))
        for claim in self.claims.having(*ACTIVE):
            self._spawn(partial(self._bury, claim))

    def heed_stops(self) -> None:
        for claim in self.claims.having(*ACTIVE) if self._stops else ():
            if (stop := self._stops.get(claim.id)) and (claim.stop_wanted or self.closing.is_set()):
                stop.set()

    def close(self, seconds: float) -> None:
        """Stops every agent. A report that cannot go in that time waits for the next start."""
        self.closing.set()
        deadline = time.monotonic() + seconds
        while self._threads and time.monotonic() < deadline:
            self.heed_stops()
            time.sleep(0.05)

    def _spawn(self, task: Callable[[], None]) -> None:
        def run() -> None:
            _or_none(task)
            self._threads.discard(thread)

        self._threads.add(thread := Thread(target=run, daemon=True))
        thread.start()

    def _run(self, claim: Claim, order: Order, workspace: Workspace, work: launching.Work) -> None:
        before = _or_none(partial(changes.stamps, workspace))
        log.info("%s starts %s in %s", claim.id, claim.agent, claim.root)
        try:
            with locks.if_free(self._lock(claim)) as lock:
                assert lock is not None, "no other run has its id"
                recording.started(self.instance, claim, order)
                self.claims.advance(claim, State.STARTED)
                outcome = Outcome.of(work(self._stops[claim.id], [lock]))
        except Exception:
            log.exception("%s failed", claim.id)
            outcome = reports.FAILED
        finally:
            del self._stops[claim.id]
        changed = None if before is None else _or_none(partial(changes.since, workspace, before))
        self._report(self._end(claim, outcome, changed))

    def _bury(self, claim: Claim) -> None:
        # Its conversation stays claimed until the agent's last process has gone.
        with locks.held(self._lock(claim)):
            outcome = reports.CUT_OFF if claim.state is State.STARTED else reports.NEVER_STARTED
        self._report(self._end(claim, outcome, None))

    def _lock(self, claim: Claim) -> Path:
        return claims.folder(self.instance) / f"{claim.id}.lock"

    def _end(self, claim: Claim, outcome: Outcome, changed: list[str] | None) -> Claim:
        log.info("%s: %s %s", claim.id, claim.agent, outcome.words)
        self._lock(claim).unlink(missing_ok=True)
        _or_none(lambda: records.submit(self.instance, reports.account(claim, outcome, changed)))
        _or_none(partial(recording.ended, self.instance, claim, outcome, changed))
        return self.claims.end(claim, outcome.words, reports.message(claim, outcome, changed))

    def _report(self, claim: Claim) -> None:
        if delivery.deliver(self.driver, claim, self.closing):
            self.claims.advance(claim, State.REPORTED)


def output_file(instance: Instance, claim: Claim) -> Path:
    return claims.folder(instance) / f"{claim.id}.log"


def require_whole(words: str) -> None:
    """Half of a task may mean its opposite. The page's own cut comes much later than this one."""
    if len(words) > MAX_WORDS_CHARS:
        message = f"The owner's message has more than {MAX_WORDS_CHARS:,} characters."
        raise HitchError(Code.DISPATCH_UNVERIFIED, message, "Ask the owner for a shorter one.")


def require_installed(agent: str) -> None:
    if not known.named([agent])[0].program:
        raise HitchError(
            Code.HARNESS_NOT_INSTALLED,
            f"{agent} is not installed on the owner's machine.",
            "The owner can install it, then run `hitch stop` and `hitch up`.",
        )


def _require_known_senders(instance: Instance, url: str) -> None:
    if outside_state.may_have_written(instance.folder / outside_state.FOLDER, url):
        raise HitchError(
            Code.DISPATCH_UNVERIFIED,
            "An outside driver may have written here, and its turns look like the owner's.",
            "The owner can ask in another conversation.",
        )


def _drop_old_logs(folder: Path) -> None:
    for old in sorted(folder.glob("run_*.log"), key=_modified)[:-KEPT_LOGS]:
        old.unlink(missing_ok=True)


def _modified(file: Path) -> float:
    return file.stat().st_mtime


def _or_none(step: Callable[[], _T]) -> _T | None:
    """For a step whose failure must not keep a conversation claimed, or its run unreported."""
    try:
        return step()
    except HitchError as error:
        log.warning("%s %s", error.message, error.hint)
    except Exception:
        log.exception("A step of a run failed")
    return None
