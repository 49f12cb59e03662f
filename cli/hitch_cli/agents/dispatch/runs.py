"""Takes a dispatched run through its lifecycle: claimed, started, recorded and reported."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event, Thread
from typing import TypeVar

from hitch.common.errors import Code, HitchError
from hitch.git.ignore import find_ignored
from hitch.git.path_filter import GitPathFilter
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scanner
from hitch_cli.agents import programs
from hitch_cli.agents.browser.drivers import BrowserDriver
from hitch_cli.agents.browser.external.store import may_have_written
from hitch_cli.agents.dispatch import launching, permission, reports, store
from hitch_cli.agents.dispatch.launching import MAX_WORDS_CHARS
from hitch_cli.agents.dispatch.reports import DispatchOutcome
from hitch_cli.agents.dispatch.store import ACTIVE, ClaimState, ClaimStore, DispatchOrder, RunClaim
from hitch_cli.common import locks
from hitch_cli.deploy.instance import Instance

_FileStamps = dict[str, tuple[int, int, int]]
KEPT_LOGS = 50

_T = TypeVar("_T")
log = logging.getLogger("hitch.dispatch")


class DispatchRunner:
    """Runs each agent in a thread of its own. Only the dispatcher has one."""

    def __init__(self, instance: Instance, driver: BrowserDriver) -> None:
        self.instance = instance
        self.driver = driver
        self.claims = ClaimStore(instance)
        self.closing = Event()
        self._stops: dict[str, Event] = {}
        self._threads: set[Thread] = set()

    def start(
        self, order: DispatchOrder, require_wanted: Callable[[], None] = lambda: None
    ) -> RunClaim:
        """Claims the message and starts its run, without waiting. A refusal leaves it unused."""
        permission.require_dispatch_on(self.instance.config())
        workspace = permission.writable_workspace(self.instance, order.root)
        require_task_fits(order.task)
        _require_known_senders(self.instance, order.url)
        require_wanted()
        if self.closing.is_set():
            raise HitchError(Code.NOT_AVAILABLE, "hitch is stopping.", "Tell the owner.")
        seconds = workspace.policy.dispatch.minutes * 60
        claim = self.claims.take(order)
        try:
            output = output_file(self.instance, claim)
            _drop_old_logs(output.parent)
            work = launching.prepare_run(self.instance, order, seconds, output)
        except BaseException:
            self.claims.delete(claim)
            raise
        self._stops[claim.id] = Event()
        self._spawn(partial(self._run, claim, order, workspace, work))
        return claim

    def recover(self) -> None:
        """Reports the runs that the previous dispatcher left. None is run a second time."""
        for claim in self.claims.in_states(ClaimState.ENDED):
            self._spawn(partial(self._report, claim))
        for claim in self.claims.in_states(*ACTIVE):
            self._spawn(partial(self._end_abandoned, claim))

    def apply_stop_requests(self) -> None:
        for claim in self.claims.in_states(*ACTIVE) if self._stops else ():
            if (stop := self._stops.get(claim.id)) and (claim.stop_wanted or self.closing.is_set()):
                stop.set()

    def close(self, seconds: float) -> None:
        """Stops every agent. A report not sent within `seconds` waits for the next start."""
        self.closing.set()
        deadline = time.monotonic() + seconds
        while self._threads and time.monotonic() < deadline:
            self.apply_stop_requests()
            time.sleep(0.05)

    def _spawn(self, task: Callable[[], None]) -> None:
        def run() -> None:
            _log_failure(task)
            self._threads.discard(thread)

        self._threads.add(thread := Thread(target=run, daemon=True))
        thread.start()

    def _run(
        self,
        claim: RunClaim,
        order: DispatchOrder,
        workspace: Workspace,
        work: launching.PreparedRun,
    ) -> None:
        before = _log_failure(partial(_stamp_files, workspace))
        log.info("%s starts %s in %s", claim.id, claim.agent, claim.root)
        try:
            with locks.try_hold(self._lock(claim)) as lock:
                assert lock is not None, "no other run has its id"
                reports.audit_start(self.instance, claim, order)
                self.claims.advance(claim, ClaimState.STARTED)
                outcome = DispatchOutcome.of(work(self._stops[claim.id], [lock]))
        except Exception:
            log.exception("%s failed", claim.id)
            outcome = reports.FAILED
        finally:
            del self._stops[claim.id]
        changed = None
        if before is not None:
            changed = _log_failure(partial(_changed_since, workspace, before))
        self._report(self._end(claim, outcome, changed))

    def _end_abandoned(self, claim: RunClaim) -> None:
        # Its conversation stays claimed until the agent's last process has gone.
        with locks.hold(self._lock(claim)):
            has_started = claim.state is ClaimState.STARTED
        outcome = reports.CUT_OFF if has_started else reports.NEVER_STARTED
        self._report(self._end(claim, outcome, None))

    def _lock(self, claim: RunClaim) -> Path:
        return store.dispatch_folder(self.instance) / f"{claim.id}.lock"

    def _end(
        self, claim: RunClaim, outcome: DispatchOutcome, changed: list[str] | None
    ) -> RunClaim:
        log.info("%s: %s %s", claim.id, claim.agent, outcome.phrase)
        self._lock(claim).unlink(missing_ok=True)
        _log_failure(partial(reports.submit_run, self.instance, claim, outcome, changed))
        _log_failure(partial(reports.audit_end, self.instance, claim, outcome, changed))
        message = reports.report_message(claim, outcome, changed)
        return self.claims.end(claim, outcome.phrase, message)

    def _report(self, claim: RunClaim) -> None:
        if reports.deliver_report(self.driver, claim, self.closing):
            self.claims.advance(claim, ClaimState.REPORTED)


def output_file(instance: Instance, claim: RunClaim) -> Path:
    return store.dispatch_folder(instance) / f"{claim.id}.log"


def require_task_fits(words: str) -> None:
    """Refuses a long message, since half a task may mean its opposite.

    The browser cuts a turn only at a much greater length, so a cut one never passes.
    """
    if len(words) > MAX_WORDS_CHARS:
        message = f"The owner's message has more than {MAX_WORDS_CHARS:,} characters."
        raise HitchError(Code.DISPATCH_UNVERIFIED, message, "Ask the owner for a shorter one.")


def require_installed(agent: str) -> None:
    if not programs.find_agents([agent])[0].program:
        raise HitchError(
            Code.HARNESS_NOT_INSTALLED,
            f"{agent} is not installed on the owner's machine.",
            "The owner can install it, then run `hitch stop` and `hitch up`.",
        )


def _require_known_senders(instance: Instance, url: str) -> None:
    if may_have_written(instance.folder, url):
        raise HitchError(
            Code.DISPATCH_UNVERIFIED,
            "An external driver may have written here, and its turns look like the owner's.",
            "The owner can ask in another conversation.",
        )


def _stamp_files(workspace: Workspace) -> _FileStamps:
    """Returns each file's inode, size and ctime."""
    stamps = {}
    scan = Scanner().scan(workspace.top())
    for path in scan.below(""):
        if scan.kind(path) is not FileKind.DIR:
            with suppress(OSError):
                status = os.stat(path, dir_fd=workspace.root.descriptor, follow_symlinks=False)
                stamps[path] = (status.st_ino, status.st_size, status.st_ctime_ns)
    return stamps


def _changed_since(workspace: Workspace, before: _FileStamps) -> list[str]:
    """Returns the files that changed, except those that policy denies or git ignores."""
    after, path_filter = _stamp_files(workspace), GitPathFilter(workspace.top())
    differing = {path for path, _ in before.items() ^ after.items()}
    # Filtered again: a file that was denied meanwhile would look like a deleted one.
    permitted = set(filter(path_filter.permits, differing))
    return sorted(permitted - find_ignored(workspace, workspace.top(), permitted))


def _drop_old_logs(folder: Path) -> None:
    for old in sorted(folder.glob("run_*.log"), key=os.path.getmtime)[:-KEPT_LOGS]:
        old.unlink(missing_ok=True)


def _log_failure(step: Callable[[], _T]) -> _T | None:
    """Runs a step whose failure must not leave a conversation claimed, or a run unreported."""
    try:
        return step()
    except HitchError as error:
        log.warning("%s %s", error.message, error.hint)
    except Exception:
        log.exception("A step of a run failed")
    return None
