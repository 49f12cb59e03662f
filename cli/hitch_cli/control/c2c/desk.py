"""Which chat a call means. A chat is one session's for as long as that session lives."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from hitch.errors import Code, HitchError
from hitch_cli.control.c2c.checkpoint import Checkpoint
from hitch_cli.control.c2c.presence import Presence
from hitch_cli.control.c2c.store import Chat, Store
from hitch_cli.control.tool import Call, Session


@dataclass
class _Memory:
    """What lasts from one call of a session to the next."""

    store: Store
    presence: Presence
    # By task, so that a repeat waits for the send that it repeats.
    sending: defaultdict[str | None, threading.Lock] = field(
        default_factory=lambda: defaultdict(threading.Lock)
    )
    # The chat that hitch_open_chat opened last. The next task to need a chat takes it.
    opened: str | None = None


_memories: dict[Session, _Memory] = {}
_opening = threading.Lock()


@dataclass(frozen=True)
class Desk:
    session: Session
    workspace: str
    memory: _Memory

    @classmethod
    def of(cls, call: Call) -> Self:
        session, workspace, state = call.session, call.workspace.id, call.instance.folder
        with _opening:
            if session not in _memories:
                _memories[session] = _Memory(Store(state), Presence(state / "agents", session.id))
        return cls(session, workspace, _memories[session])

    @property
    def store(self) -> Store:
        return self.memory.store

    def blank(self, task: Checkpoint | None = None) -> Chat:
        """Not yet saved."""
        session = self.session
        return Chat(workspace=self.workspace, agent=session.agent, holder=session.id, task=task)

    def of_task(self, task_id: str) -> Chat | None:
        return self.store.of_task(self.workspace, self.session.agent, task_id)

    def opened(self) -> Chat | None:
        """The chat that the agent opened for a task to come."""
        chat = self.store.chat(self.memory.opened) if self.memory.opened else None
        return chat if chat and not chat.task else None

    def current(self) -> Chat | None:
        """This session's last chat. After a restart, the agent's last, if that is beyond doubt."""
        chats = self.store.latest(self.workspace, self.session.agent)
        if own := self._own(chats):
            return own[0]
        if not chats or self.is_anothers(chats[0]):
            return None
        return None if any(chat.awaits_reply for chat in chats[1:]) else chats[0]

    def meant(self, task_id: str | None, is_for_reply: bool = False) -> Chat:
        """The task's chat or the current one, which from now on is this session's."""
        with self.store.transaction():
            chat = self.of_task(task_id) if task_id else self.current()
            if chat is None:
                what = f"There is no task {task_id}." if task_id else "No chat is open."
                hint = "Give a task_id from hitch_chat_info, send INIT, or call hitch_open_chat."
                raise HitchError(Code.NOT_FOUND, what, hint)
            if is_for_reply and not task_id:
                self._require_only(chat)
            return self.store.save(self.held(chat))

    def held(self, chat: Chat) -> Chat:
        """To be saved in the transaction that read it."""
        if self.is_anothers(chat):
            raise HitchError(
                Code.BUSY,
                f"Another running session of {chat.agent} has this task.",
                "Choose another TASK_ID, or close that session first.",
            )
        return chat.but(holder=self.session.id)

    def is_anothers(self, chat: Chat) -> bool:
        if chat.holder is None or chat.holder == self.session.id:
            return False
        return self.memory.presence.is_alive(chat.holder)

    def moved(self, old: Chat, new: Chat) -> Chat:
        """`new`, with the task that was `old`'s. Call it in a transaction."""
        self.store.save(self.held(old).but(task=None, last=None))
        return self.store.save(new.but(task=old.task, title=old.title))

    def update(self, chat: Chat, change: Callable[[Chat], Chat]) -> Chat:
        """Changes the chat as it is now: a call beside this one may have changed it too."""
        with self.store.transaction():
            now = self.store.chat(chat.key)
            if now is None:
                hint = "Begin again with INIT."
                raise HitchError(Code.NO_CHECKPOINT, "The task was cleared meanwhile.", hint)
            return self.store.save(change(now))

    def bind(self, chat: Chat, url: str | None) -> Chat:
        """A new chat's address comes late, and is kept as soon as it is seen."""
        return self.update(chat, lambda now: now.but(url=url)) if url and url != chat.url else chat

    def _own(self, chats: list[Chat]) -> list[Chat]:
        return [chat for chat in chats if chat.holder == self.session.id]

    def _require_only(self, chat: Chat) -> None:
        """One process may serve several of an agent's conversations at once."""
        own = self._own(self.store.latest(self.workspace, self.session.agent))
        others = [e.task.task_id for e in own if e.task and e.awaits_reply and e.key != chat.key]
        if others:
            message = f"More than one task could be meant: {others[0]} awaits a reply too."
            raise HitchError(Code.INVALID_ARGUMENTS, message, "Pass task_id.")
