"""Opens and reads one conversation's tab through an external driver, and checks what it shows."""

import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from hitch.browser import addresses
from hitch.browser.messages import (
    ChatTurn,
)
from hitch.common.errors import Code, HitchError
from hitch_cli.agents.browser.external.protocol import (
    DriverProbe,
    DriverProgram,
    DriverRefusedError,
    DriverSession,
    DriverSnapshot,
    driver_failure,
)
from hitch_cli.agents.browser.external.store import (
    ExternalChat,
    ExternalMessage,
    ExternalStore,
    TurnStability,
)

# The protocol has no finished marker, so a turn is finished once it repeats this often.
REPEATS = 3
LOADING_POLLS = 10

_Result = TypeVar("_Result")


@dataclass
class ExternalTab:
    """One conversation's tab. Use it only while the chat's lock is held."""

    program: DriverProgram
    store: ExternalStore
    site: str
    poll_seconds: float
    chat: ExternalChat

    def show(self) -> None:
        """Makes sure that the tab exists, belongs to hitch, and shows its conversation."""
        known = self.chat.session
        if known is None:
            self._create()
            return
        try:
            shown = self.program.ask("show", DriverSession, sessionId=known.session_id)
        except DriverRefusedError:
            if not self.chat.url and self.store.message(self.chat):
                raise
            self._create()
            return
        if (shown.session_id, shown.page_id) != (known.session_id, known.page_id):
            raise driver_failure(
                "showed another page than the one that it opened for this conversation"
            )
        self._save_session(shown)

    def require_driver(self) -> str:
        """Returns the program's name, if it is ready and is the one that opened this chat."""
        probe = self.program.ask("probe", DriverProbe)
        if not probe.ready:
            raise driver_failure(f"is not ready: {(probe.reason or 'it gave no reason')[:1000]}")
        if self.chat.driver not in (None, probe.driver):
            raise driver_failure(
                f"is {probe.driver}, and this conversation belongs to {self.chat.driver}"
            )
        return probe.driver

    def ask(self, action: str, shape: type[_Result], **params: object) -> _Result:
        assert self.chat.session, "`show` comes first"
        return self.program.ask(action, shape, session=self.chat.session.model_dump(), **params)

    def set_state(self, state: str) -> None:
        """Sets the status that the program displays. A failure does not matter."""
        if session := self.chat.session:
            with suppress(HitchError):
                self.program.ask("set_state", object, sessionId=session.session_id, state=state)

    def last_turn(self) -> ChatTurn | None:
        """Reads ChatGPT's last turn, and stores it if it finishes the awaited reply."""
        snapshot = self.ask("snapshot", DriverSnapshot)
        if snapshot.turn_count < max(self.chat.turn_count, 1):
            return None
        stability = self._count_repeats(snapshot)
        self.chat = self.store.save(self.chat, turn_count=snapshot.turn_count, stability=stability)
        turn = ChatTurn(
            id=f"{self.chat.id}-{snapshot.turn_count}",
            role="assistant",
            text=snapshot.text,
            images=snapshot.image_urls,
            finished=stability.repeats >= REPEATS
            and bool(snapshot.text.strip() or snapshot.image_urls),
        )
        awaited = self.awaited()
        if awaited and snapshot.turn_count > awaited.baseline:
            reply = turn if turn.finished else None
            self.store.save_message(self.chat, awaited, is_confirmed=True, reply=reply)
            if reply:
                self.set_state("completed")
        return turn

    def awaited(self) -> ExternalMessage | None:
        """Returns the latest message, if it has no reply yet."""
        latest = self.store.message(self.chat)
        return latest if latest and not latest.reply else None

    def close(self) -> None:
        if session := self.chat.session:
            # The chat may have gained its URL since the last poll, and only that can reopen it.
            with suppress(HitchError):
                self._save_session(
                    self.program.ask("show", DriverSession, sessionId=session.session_id)
                )
            self.program.ask("close", object, sessionId=session.session_id)
            self.chat = self.store.save(self.chat, session=None)

    def _create(self) -> None:
        if not self.chat.url and self.store.message(self.chat):
            raise _chat_lost("The tab was closed before ChatGPT gave the conversation an address.")
        driver = self.require_driver()
        url = self.chat.url or f"{self.site}/"
        created = self.program.ask("create", DriverSession, name=self.chat.name, url=url)
        try:
            self._require_own_page(created)
            self.chat = self.chat.model_copy(update={"driver": driver, "session": created})
            if self.chat.url:
                self._await_history()
        except HitchError:
            with suppress(HitchError):
                self.program.ask("close", object, sessionId=created.session_id)
            raise
        self._save_session(created)

    def _await_history(self) -> None:
        """Waits for old turns to load. Counted too early, one would later pass for a reply."""
        least, before = self.chat.turn_count if self.store.message(self.chat) else 1, None
        for _ in range(LOADING_POLLS):
            count = self.ask("snapshot", DriverSnapshot).turn_count
            if count == before and count >= least:
                return
            before = count
            time.sleep(self.poll_seconds)
        raise _chat_lost(f"{self.chat.url} does not show the conversation.")

    def _save_session(self, session: DriverSession) -> None:
        self._require_own_page(session)
        url = addresses.canonical_chat_url(session.url, self.site)
        if self.chat.url not in (None, url):
            # The tab is someone else's now. The next call opens another.
            self.chat = self.store.save(self.chat, session=None)
            raise _chat_lost(f"The tab has left {self.chat.url}.")
        self.chat = self.store.save(self.chat, session=session, url=url)

    def _require_own_page(self, session: DriverSession) -> None:
        if not session.name.startswith(self.chat.name):
            raise driver_failure("showed a session that is not this conversation's")
        if not addresses.is_on(f"{session.url}/", self.site):
            raise driver_failure(f"showed a page that is not on {self.site}; it may need a login")

    def _count_repeats(self, snapshot: DriverSnapshot) -> TurnStability:
        """Counts unchanged polls, but only one for each interval, however many callers poll."""
        before, now = self.chat.stability, time.time()
        sha256 = hashlib.sha256(snapshot.model_dump_json().encode()).hexdigest()
        if sha256 != before.sha256:
            return TurnStability(sha256=sha256, counted_at=now)
        if abs(now - before.counted_at) < self.poll_seconds:
            return before
        return TurnStability(sha256=sha256, repeats=before.repeats + 1, counted_at=now)


def _chat_lost(message: str) -> HitchError:
    return HitchError(Code.CHAT_LOST, message, "Try once more, then start a new conversation.")
