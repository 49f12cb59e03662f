"""The process that takes one run from the queue to its result.

Each active run has a worker, which holds the run's lock for as long as it lives. If a worker dies,
the next caller starts another, which resumes from the stored state.
"""

import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from hitch.browser.messages import ChatTurn, PageCondition
from hitch.common.errors import Code, HitchError
from hitch_cli.agents.browser import drivers
from hitch_cli.agents.browser.drivers import BrowserDriver
from hitch_cli.agents.consult.gpt import reviews
from hitch_cli.agents.consult.gpt.store import (
    ACTIVE,
    GptProblem,
    GptResult,
    GptRunStatus,
    GptStore,
    ImageArtifact,
    sha256,
    timestamp,
)
from hitch_cli.common import locks
from hitch_cli.deploy.instance import Instance

MAX_LAUNCHES = 5
# The shell exits at once, so the worker is not the agent's descendant and survives it.
_DETACHED = ("/bin/sh", "-c", '"$@" &', "sh")
_WORKER = (sys.executable, "-P", "-m", "hitch_cli.agents.consult.gpt.worker")
MAX_TEXT_CHARS = 60_000
QUEUE_SECONDS = 0.1
SLICE_SECONDS = 1.0
# Extra time for a run that expired while it had no worker, since its reply may be there.
LAST_CHANCE_SECONDS = 10
# Consecutive failures while waiting. A browser that was killed is back at the next try.
MAX_FAILURES = 3

_NEEDS_USER = {
    PageCondition.LOGIN: (Code.NOT_LOGGED_IN, "ChatGPT wants a login."),
    PageCondition.CHALLENGE: (Code.CHALLENGE, "ChatGPT shows a challenge."),
    PageCondition.RATE_LIMITED: (Code.RATE_LIMITED, "ChatGPT says that a limit was reached."),
    PageCondition.CONFIRMATION: (Code.BUSY, "ChatGPT asks whether it may call a tool."),
}
# A person or time may fix these. After SEND_FAILED the message may even have been sent.
_RECOVERABLE = (*(code for code, _ in _NEEDS_USER.values()), Code.SEND_FAILED)
_OUTAGES = (Code.BROWSER_LAUNCH_FAILED, Code.DRIVER_FAILED)
_FINAL = (Code.REPLY_FAILED, Code.CHAT_LOST, Code.NOT_FOUND)


def start_missing_workers(store: GptStore, conversation_id: str) -> None:
    """Starts a worker for each of the conversation's active runs that has none."""
    for run in store.queue(conversation_id):
        with locks.try_hold(store.folder(run.id) / "lock") as lock:
            if lock is not None:
                _start_worker(store, run.id, lock)


def _start_worker(store: GptStore, run_id: str, lock: int) -> None:
    folder, launches = store.folder(run_id), store.run(run_id).launches
    if launches >= MAX_LAUNCHES:
        message = f"Its worker ended {launches} times before the run did."
        problem = GptProblem(code=Code.INTERNAL_ERROR, message=message, hint=f"See {folder}/log.")
        store.change(run_id, ACTIVE, status=GptRunStatus.NEEDS_USER, problem=problem)
    elif store.change(run_id, ACTIVE, launches=launches + 1):
        with (folder / "log").open("w") as log:
            subprocess.run(
                [*_DETACHED, *_WORKER, store.instance.folder, run_id],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=store.instance.folder,
                pass_fds=[lock],
                start_new_session=True,
                check=True,
            )


class _RunCancelledError(Exception):
    pass


class GptWorker:
    def __init__(self, store: GptStore, driver: BrowserDriver, run_id: str) -> None:
        self._store = store
        self._driver = driver
        self._run = store.run(run_id)
        self._key = self._run.conversation_id

    def work(self) -> None:
        with suppress(_RunCancelledError):
            try:
                self._await_turn()
                if not self._run.sent:
                    self._send()
                self._finish(*self._build_result(self._await_reply()))
            except HitchError as error:
                self._give_up(error)

    def _await_turn(self) -> None:
        while (queue := self._store.queue(self._key)) and queue[0].id != self._run.id:
            self._require_active()
            start_missing_workers(self._store, self._key)
            time.sleep(QUEUE_SECONDS)
        deadline = time.time() + self._run.timeout_seconds
        if self._run.deadline:
            deadline = max(self._run.deadline, time.time() + LAST_CHANCE_SECONDS)
        self._change(status=GptRunStatus.RUNNING, deadline=deadline)

    def _send(self) -> None:
        """Sends the message. It waits while the page is busy, as after a run that timed out."""
        while True:
            try:
                # Opened by URL, in case the browser has lost its profile and with it the key.
                self._driver.open(self._key, self._store.address(self._key))
                with self._store.send_lock(self._key):
                    return self._send_locked()
            except HitchError as error:
                if error.code is not Code.BUSY or not self._seconds_left():
                    raise
            time.sleep(min(SLICE_SECONDS, self._seconds_left()))
            self._require_active()

    def _send_locked(self) -> None:
        message, before = self._store.message(self._run.id), self._store.last_sender(self._key)
        self._change(started_at=self._run.started_at or timestamp())
        assert message, "it is kept while its run is active and unsent"
        self._store.set_last_sender(self._key, self._run.id)
        try:
            sent = self._driver.send(self._key, message)
        except HitchError as error:
            if error.code is Code.BUSY:
                self._store.set_last_sender(self._key, before)
            raise
        # Stored even if the run was cancelled meanwhile, so that the record says what was sent.
        self._run = self._store.change(self._run.id, tuple(GptRunStatus), sent=sent) or self._run

    def _await_reply(self) -> ChatTurn:
        failures = 0
        while True:
            self._require_active()
            try:
                seconds = min(SLICE_SECONDS, self._seconds_left())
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
            if answer.condition.needs_person:
                hint = "Tell the user, who can see the page with `hitch login`."
                raise HitchError(*_NEEDS_USER[answer.condition], hint)
            if not self._seconds_left():
                message = f"The reply was not finished within {self._run.timeout_seconds:g} s."
                raise HitchError(Code.BUSY, message, "ChatGPT may still be working on it.")

    def _build_result(self, reply: ChatTurn) -> tuple[GptResult, GptProblem | None]:
        """Builds the result of a finished reply. Its text is kept even if the review is invalid."""
        store, run, data = self._store, self._run, reply.text.encode()
        notes: list[str] = []
        artifacts: tuple[ImageArtifact, ...] = ()
        report = problem = None
        if len(reply.text) > MAX_TEXT_CHARS:
            (whole := store.folder(run.id) / "reply.md").write_bytes(data)
            notes.append(f"text is the first {MAX_TEXT_CHARS:,} characters of {whole}.")
        # Imported late: they load policy and git, and a chat's worker needs neither.
        if run.kind == "consult":
            from hitch_cli.agents.consult.gpt.attachments import check_evidence

            try:
                report = reviews.parse_review(reply.text)
            except HitchError as error:
                problem = GptProblem.of(error)
            else:
                notes += check_evidence(store.instance, Path(run.folder), run.manifest, report)
        elif run.kind == "image":
            from hitch_cli.agents.consult.gpt.images import collect_images

            artifacts, failures = collect_images(store, self._driver, run, reply)
            notes += failures
        result = GptResult(
            turn_id=reply.id,
            text=reply.text[:MAX_TEXT_CHARS],
            sha256=sha256(data),
            report=report,
            artifacts=artifacts,
            notes=tuple(notes),
        )
        return result, problem

    def _give_up(self, error: HitchError) -> None:
        """Fails the run, or leaves it resumable if its reply may yet be collected."""
        may_have_gone = self._run.sent or (self._run.started_at and error.code in _OUTAGES)
        if error.code not in _FINAL and (may_have_gone or error.code in _RECOVERABLE):
            self._change(status=GptRunStatus.NEEDS_USER, problem=GptProblem.of(error))
        else:
            self._finish(self._run.result, GptProblem.of(error))

    def _finish(self, result: GptResult | None, problem: GptProblem | None) -> None:
        status = GptRunStatus.FAILED if problem else GptRunStatus.COMPLETED
        self._change(status=status, result=result, problem=problem, completed_at=timestamp())

    def _change(self, **changes: object) -> None:
        """Updates the run, or raises if it is no longer active."""
        changed = self._store.change(self._run.id, ACTIVE, **changes)
        if changed is None:
            raise _RunCancelledError
        self._run = changed

    def _require_active(self) -> None:
        if self._store.run(self._run.id).status not in ACTIVE:
            raise _RunCancelledError

    def _seconds_left(self) -> float:
        return max(0.0, (self._run.deadline or 0) - time.time())


def main(state: str, run_id: str) -> None:
    instance = Instance(Path(state))
    with closing(GptStore(instance)) as store:
        GptWorker(store, drivers.choose_driver(instance), run_id).work()


if __name__ == "__main__":
    main(*sys.argv[1:])
