"""One workspace's conversations and runs, for the length of a call."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from hitch.browser.messages import Message
from hitch.errors import Code, HitchError
from hitch.tools.outcome import Reply
from hitch_cli.browser import consent
from hitch_cli.control.gpt import attachments, images, launch, report, review
from hitch_cli.control.gpt.runs import (
    ACTIVE,
    UNFINISHED,
    Conversation,
    Kind,
    Problem,
    Run,
    Status,
    now,
    sha256,
)
from hitch_cli.control.gpt.store import MAX_ACTIVE, Store, unknown
from hitch_cli.control.tool import Call

POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Request:
    kind: Kind
    text: str
    conversation_id: str | None
    files: Sequence[str]
    model: str | None
    seconds: float
    output_dir: str | None = None


@dataclass(frozen=True)
class Desk:
    call: Call
    store: Store

    @classmethod
    @contextmanager
    def of(cls, call: Call) -> Iterator[Self]:
        call.workspace.top()
        with Store.of(call.instance) as store:
            yield cls(call, store)

    def conversation(self, conversation_id: str) -> Conversation:
        found = self.store.conversation(conversation_id)
        if found is None or found.workspace != self.call.workspace.id:
            raise unknown("conversation")
        return found

    def run(self, run_id: str) -> Run:
        run = self.store.run(run_id)
        if not self._is_own(run):
            raise unknown("run")
        return run

    def active(self) -> list[Run]:
        return [run for run in self.store.queue() if self._is_own(run)]

    def submit(self, request: Request) -> Run:
        """Whatever can be refused is refused here, before there is a run."""
        place, run_id = self.call.place, f"run_{secrets.token_hex(8)}"
        conversation = (
            self.conversation(request.conversation_id)
            if request.conversation_id
            else Conversation(
                id=f"conv_{secrets.token_hex(8)}",
                workspace=place.workspace.id,
                driver=self.call.driver.name,
            )
        )
        self._require_driver(conversation.id if request.conversation_id else None)
        if request.output_dir:
            images.check(place, request.output_dir, run_id)
        manifest, files = attachments.read(place, self.call.instance.config().roots, request.files)
        # As a composer holds it, so that the text that is hashed is the text that goes.
        text = request.text.replace("\r\n", "\n").replace("\r", "\n").strip("\n")
        if request.kind == "consult":
            text = review.request(text, {a.uploaded_as: a.relative_path for a in manifest.files})
        run = Run(
            id=run_id,
            conversation_id=conversation.id,
            kind=request.kind,
            folder=place.folder.location,
            prompt_sha256=sha256(text.encode()),
            manifest=manifest,
            output_dir=request.output_dir,
            timeout_seconds=request.seconds,
        )
        if len(queue := self.store.queue()) >= MAX_ACTIVE:
            # Runs whose workers died would otherwise hold their places until someone asked.
            for each in queue:
                self.revive(each.conversation_id)
        message = Message(id=run_id, text=text, files=files, model=request.model)
        try:
            self.store.add(conversation, run, message)
        finally:
            self.revive(conversation.id)
        return run

    def resume(self, run: Run, seconds: float) -> None:
        self._require_driver(run.conversation_id)
        self.store.requeue(run.id, seconds)
        self.revive(run.conversation_id)

    def revive(self, conversation_id: str) -> None:
        if self._has_driver(conversation_id):
            launch.revive(self.store, conversation_id)

    def wait(self, run: Run, seconds: float) -> Run:
        """If the call is cancelled, the run goes on."""
        deadline = time.monotonic() + seconds
        while (run := self.store.run(run.id)).status in ACTIVE and time.monotonic() < deadline:
            self.call.require_wanted()
            self.revive(run.conversation_id)
            time.sleep(POLL_SECONDS)
        return run

    def cancel(self, run: Run) -> Run:
        # On record before the stop, after which half a reply looks like a finished one.
        ended = {"status": Status.CANCELLED, "problem": None, "completed_at": now()}
        run = self.store.change(run.id, UNFINISHED, **ended) or self.store.run(run.id)
        if run.status is not Status.CANCELLED or run.stopped or not run.started_at:
            return run
        with self.store.floor(run.conversation_id):
            # If a later message has gone, whatever the page is writing is that one's reply.
            if self.store.speaker(run.conversation_id) == run.id:
                self._stop(run)
        return self.store.run(run.id)

    def close(self, conversation: Conversation) -> Conversation:
        self._require_driver(conversation.id)
        closed = self.store.close_conversation(conversation)
        self.call.driver.close(conversation.id)
        return closed

    def report(self, run: Run) -> Reply:
        return report.whole(self.store, self.conversation(run.conversation_id), run)

    def _stop(self, run: Run) -> None:
        try:
            self._require_driver(run.conversation_id)
            stopped, problem = self.call.driver.stop(run.conversation_id), None
        except HitchError as error:
            stopped, problem = False, Problem.of(error)
        self.store.change(run.id, [Status.CANCELLED], stopped=stopped, problem=problem)

    def _require_driver(self, conversation_id: str | None) -> None:
        consent.require(self.call.instance)
        if conversation_id and not self._has_driver(conversation_id):
            message = f"{conversation_id} was begun with another driver than this agent's."
            hint = "Start a new conversation, or set HITCH_BROWSER_DRIVER as it was."
            raise HitchError(Code.DRIVER_FAILED, message, hint)

    def _has_driver(self, conversation_id: str) -> bool:
        """A worker inherits this process's driver. Another would not know what was sent."""
        found = self.store.conversation(conversation_id)
        return found is not None and found.driver == self.call.driver.name

    def _is_own(self, run: Run) -> bool:
        found = self.store.conversation(run.conversation_id)
        return found is not None and found.workspace == self.call.workspace.id
