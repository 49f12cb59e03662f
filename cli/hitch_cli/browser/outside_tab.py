"""One conversation's tab in an outside driver. Nothing that the driver says is taken unchecked."""

import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from hitch.browser import addresses
from hitch.browser.messages import Turn
from hitch.errors import Code, HitchError
from hitch_cli.browser.outside_program import Probe, Program, Refusal, Session, Snapshot, failed
from hitch_cli.browser.outside_state import Chat, Send, State, Stillness

# The protocol has no mark of a finished turn. One that shows again this often is taken for it.
REPEATS = 3
LOADING_POLLS = 10

_Result = TypeVar("_Result")


@dataclass
class Tab:
    """For use while the chat's lock is held."""

    program: Program
    state: State
    site: str
    poll_seconds: float
    chat: Chat

    def show(self) -> None:
        """Makes sure that the tab is there, is hitch's own, and is on its conversation."""
        known = self.chat.session
        if known is None:
            self._create()
            return
        try:
            shown = self.program.ask("show", Session, sessionId=known.session_id)
        except Refusal:
            if not self.chat.url and self.state.send(self.chat):
                raise
            self._create()
            return
        if (shown.session_id, shown.page_id) != (known.session_id, known.page_id):
            raise failed("showed another page than the one that it opened for this conversation")
        self._accept(shown)

    def require_driver(self) -> str:
        probe = self.program.ask("probe", Probe)
        if not probe.ready:
            raise failed(f"is not ready: {(probe.reason or 'it gave no reason')[:1000]}")
        if self.chat.driver not in (None, probe.driver):
            raise failed(f"is {probe.driver}, and this conversation belongs to {self.chat.driver}")
        return probe.driver

    def ask(self, action: str, shape: type[_Result], **params: object) -> _Result:
        assert self.chat.session, "`show` comes first"
        return self.program.ask(action, shape, session=self.chat.session.model_dump(), **params)

    def mark(self, state: str) -> None:
        """For the driver's own display, so a failure costs nothing."""
        if session := self.chat.session:
            with suppress(HitchError):
                self.program.ask("set_state", object, sessionId=session.session_id, state=state)

    def last_turn(self) -> Turn | None:
        """ChatGPT's. When it is the finished reply to the latest message, that is recorded."""
        snapshot = self.ask("snapshot", Snapshot)
        if snapshot.count < max(self.chat.count, 1):
            return None
        stillness = self._stillness(snapshot)
        self.chat = self.state.save(self.chat, count=snapshot.count, stillness=stillness)
        turn = Turn(
            id=f"{self.chat.id}-{snapshot.count}",
            role="assistant",
            text=snapshot.text,
            images=snapshot.image_urls,
            finished=stillness.repeats >= REPEATS
            and bool(snapshot.text.strip() or snapshot.image_urls),
        )
        awaited = self.awaited()
        if awaited and snapshot.count > awaited.baseline:
            reply = turn if turn.finished else None
            self.state.record(self.chat, awaited, is_confirmed=True, reply=reply)
            if reply:
                self.mark("completed")
        return turn

    def awaited(self) -> Send | None:
        latest = self.state.send(self.chat)
        return latest if latest and not latest.reply else None

    def close(self) -> None:
        if session := self.chat.session:
            # The address may have come since the last look, and it is the only way back.
            with suppress(HitchError):
                self._accept(self.program.ask("show", Session, sessionId=session.session_id))
            self.program.ask("close", object, sessionId=session.session_id)
            self.chat = self.state.save(self.chat, session=None)

    def _create(self) -> None:
        if not self.chat.url and self.state.send(self.chat):
            raise _lost("The tab was closed before ChatGPT gave the conversation an address.")
        driver = self.require_driver()
        url = self.chat.url or f"{self.site}/"
        created = self.program.ask("create", Session, name=self.chat.name, url=url)
        try:
            self._check(created)
            self.chat = self.chat.model_copy(update={"driver": driver, "session": created})
            if self.chat.url:
                self._await_history()
        except HitchError:
            with suppress(HitchError):
                self.program.ask("close", object, sessionId=created.session_id)
            raise
        self._accept(created)

    def _await_history(self) -> None:
        """Counted while the page was loading, an old reply would later pass for a new one."""
        least, before = self.chat.count if self.state.send(self.chat) else 1, None
        for _ in range(LOADING_POLLS):
            count = self.ask("snapshot", Snapshot).count
            if count == before and count >= least:
                return
            before = count
            time.sleep(self.poll_seconds)
        raise _lost(f"{self.chat.url} does not show the conversation.")

    def _accept(self, session: Session) -> None:
        self._check(session)
        url = addresses.spelled(session.url, self.site)
        if self.chat.url not in (None, url):
            # The tab is someone else's now. The next call opens another.
            self.chat = self.state.save(self.chat, session=None)
            raise _lost(f"The tab has left {self.chat.url}.")
        self.chat = self.state.save(self.chat, session=session, url=url)

    def _check(self, session: Session) -> None:
        if not session.name.startswith(self.chat.name):
            raise failed("showed a session that is not this conversation's")
        if not addresses.is_on(f"{session.url}/", self.site):
            raise failed(f"showed a page that is not on {self.site}; it may need a login")

    def _stillness(self, snapshot: Snapshot) -> Stillness:
        """Polls count only when they are apart, however many callers are looking."""
        before, now = self.chat.stillness, time.time()
        sha256 = hashlib.sha256(snapshot.model_dump_json().encode()).hexdigest()
        if sha256 != before.sha256:
            return Stillness(sha256=sha256, counted_at=now)
        if abs(now - before.counted_at) < self.poll_seconds:
            return before
        return Stillness(sha256=sha256, repeats=before.repeats + 1, counted_at=now)


def _lost(message: str) -> HitchError:
    return HitchError(Code.CHAT_LOST, message, "Try once more, then start a new conversation.")
