"""MERGED: write one docstring for this file.

Which sessions are alive. A lock dies with its process, where a pid could be reused.

Which chat a call means. A chat is one session's for as long as that session lives.

Binding a chat, and having the browser show it.

Chats and tasks, as an agent or the owner is shown them.
"""

import fcntl
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch_cli.agents.c2c import TaskPhase
from hitch_cli.agents.consult.calls import AgentCall, AgentSession
from hitch_cli.agents.consult.tasks.store import TaskChat, TaskCheckpoint, TaskStore
from hitch_cli.common import locks


class LiveSessions:
    def __init__(self, folder: Path, session: str) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder = folder
        # The lock is taken before the file has its name, so that it is never swept away.
        new = folder / f".{session}"
        self._own = new.open("w")
        fcntl.flock(self._own, fcntl.LOCK_EX)
        new.rename(folder / session)
        for other in folder.glob("[!.]*"):
            if not self.is_alive(other.name):
                other.unlink(missing_ok=True)

    def is_alive(self, session: str) -> bool:
        return locks.is_held(self._folder / session)


@dataclass
class _SessionState:
    """What lasts from one call of a session to the next."""

    store: TaskStore
    presence: LiveSessions
    # By task, so that a repeat waits for the send that it repeats.
    sending: defaultdict[str | None, threading.Lock] = field(
        default_factory=lambda: defaultdict(threading.Lock)
    )
    # The chat that hitch_open_chat opened last. The next task to need a chat takes it.
    opened: str | None = None


_session_states: dict[AgentSession, _SessionState] = {}
_session_states_lock = threading.Lock()


@dataclass(frozen=True)
class ChatService:
    session: AgentSession
    workspace: str
    memory: _SessionState

    @classmethod
    def of(cls, call: AgentCall) -> Self:
        session, workspace, state = call.session, call.workspace.id, call.instance.folder
        with _session_states_lock:
            if session not in _session_states:
                _session_states[session] = _SessionState(
                    TaskStore(state), LiveSessions(state / "agents", session.id)
                )
        return cls(session, workspace, _session_states[session])

    @property
    def store(self) -> TaskStore:
        return self.memory.store

    def blank(self, task: TaskCheckpoint | None = None) -> TaskChat:
        """Not yet saved."""
        session = self.session
        return TaskChat(workspace=self.workspace, agent=session.agent, holder=session.id, task=task)

    def of_task(self, task_id: str) -> TaskChat | None:
        return self.store.of_task(self.workspace, self.session.agent, task_id)

    def opened(self) -> TaskChat | None:
        """The chat that the agent opened for a task to come."""
        chat = self.store.chat(self.memory.opened) if self.memory.opened else None
        return chat if chat and not chat.task else None

    def current(self) -> TaskChat | None:
        """This session's last chat. After a restart, the agent's last, if that is beyond doubt."""
        chats = self.store.latest(self.workspace, self.session.agent)
        if own := self._own(chats):
            return own[0]
        if not chats or self.is_anothers(chats[0]):
            return None
        return None if any(chat.awaits_reply for chat in chats[1:]) else chats[0]

    def meant(self, task_id: str | None, is_for_reply: bool = False) -> TaskChat:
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

    def held(self, chat: TaskChat) -> TaskChat:
        """To be saved in the transaction that read it."""
        if self.is_anothers(chat):
            raise HitchError(
                Code.BUSY,
                f"Another running session of {chat.agent} has this task.",
                "Choose another TASK_ID, or close that session first.",
            )
        return chat.but(holder=self.session.id)

    def is_anothers(self, chat: TaskChat) -> bool:
        if chat.holder is None or chat.holder == self.session.id:
            return False
        return self.memory.presence.is_alive(chat.holder)

    def moved(self, old: TaskChat, new: TaskChat) -> TaskChat:
        """`new`, with the task that was `old`'s. Call it in a transaction."""
        self.store.save(self.held(old).but(task=None, last=None))
        return self.store.save(new.but(task=old.task, title=old.title))

    def update(self, chat: TaskChat, change: Callable[[TaskChat], TaskChat]) -> TaskChat:
        """Changes the chat as it is now: a call beside this one may have changed it too."""
        with self.store.transaction():
            now = self.store.chat(chat.key)
            if now is None:
                hint = "Begin again with INIT."
                raise HitchError(Code.NO_CHECKPOINT, "The task was cleared meanwhile.", hint)
            return self.store.save(change(now))

    def bind(self, chat: TaskChat, url: str | None) -> TaskChat:
        """A new chat's address comes late, and is kept as soon as it is seen."""
        return self.update(chat, lambda now: now.but(url=url)) if url and url != chat.url else chat

    def _own(self, chats: list[TaskChat]) -> list[TaskChat]:
        return [chat for chat in chats if chat.holder == self.session.id]

    def _require_only(self, chat: TaskChat) -> None:
        """One process may serve several of an agent's conversations at once."""
        own = self._own(self.store.latest(self.workspace, self.session.agent))
        others = [e.task.task_id for e in own if e.task and e.awaits_reply and e.key != chat.key]
        if others:
            message = f"More than one task could be meant: {others[0]} awaits a reply too."
            raise HitchError(Code.INVALID_ARGUMENTS, message, "Pass task_id.")


# The browser knows nothing of tasks, so its own hints name no way on for one.
_HINTS = {
    Code.CHAT_LOST: "Call hitch_send_handoff: it resumes the task in a new chat.",
    Code.SEND_FAILED: "Send it again: it will not go twice. If that fails too, call "
    "hitch_open_chat with task_id and fresh, and then hitch_send_handoff.",
    Code.REPLY_FAILED: "To ask again, send ERROR with the task's ITERATION and a new REASON.",
}


def open_chat(call: AgentCall, url: str | None, task_id: str | None, fresh: bool) -> TaskChat:
    desk = ChatService.of(call)
    with desk.store.transaction():
        known = desk.of_task(task_id) if task_id else desk.current()
        if known and (task_id or not (url or fresh)):
            known = desk.store.save(desk.held(known))
    if known and not (url or fresh):
        with open_page(call, desk, known):
            chat = known
    else:
        # Opened first: an address that is refused leaves the task where it was.
        chat = desk.blank()
        chat = _attach_task(
            desk, chat.but(url=call.driver.open(chat.key, url, not url).url), task_id
        )
    desk.memory.opened = chat.key
    return desk.bind(chat, call.driver.bound(chat.key))


@contextmanager
def open_page(call: AgentCall, desk: ChatService, chat: TaskChat) -> Iterator[None]:
    """Around every use of a chat's page."""
    try:
        call.driver.open(chat.key, chat.url)
        yield
    except HitchError as error:
        if error.code is Code.CHAT_LOST:
            desk.update(chat, lambda now: now.but(is_lost=True))
        if chat.task and error.code in _HINTS:
            raise HitchError(error.code, error.message, _HINTS[error.code]) from error
        raise


def _attach_task(desk: ChatService, new: TaskChat, task_id: str | None) -> TaskChat:
    with desk.store.transaction():
        same = desk.store.at(new.url) if new.url else []
        new = new.but(
            has_booted=any(each.has_booted for each in same),
            is_followed=any(each.is_followed for each in same),
        )
        if not task_id:
            # Its own task's chat, named by address, is still that task's.
            own = (each for each in same if each.holder == new.holder)
            return desk.store.save(next(own, new))
        known = desk.of_task(task_id)
        if known is None:
            return desk.store.save(new.but(task=TaskCheckpoint(task_id=task_id)))
        if new.url and known.url == new.url:
            return desk.store.save(desk.held(known).but(is_lost=False))
        return desk.moved(known, new)


MAX_LISTED_TASKS = 20


class TaskSummary(TaskCheckpoint):
    harness: str
    chat_url: str | None
    updated_at: str

    @classmethod
    def of(cls, chat: TaskChat | None) -> Self | None:
        if chat is None or chat.task is None:
            return None
        used = datetime.fromtimestamp(chat.used_ns / 1e9, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return cls(**dict(chat.task), harness=chat.agent, chat_url=chat.url, updated_at=used)


class SessionSummary(Value):
    id: str
    harness: str
    workspace_id: str
    workspace_name: str
    project: str


class ChatInfo(Value):
    chat_url: str | None
    task_chat_url: str | None
    session: SessionSummary
    task: TaskSummary | None
    # Those that this session could take up, the latest first.
    unfinished_tasks: list[str]
    max_iterations: int


def chat_info(call: AgentCall, task_id: str | None) -> ChatInfo:
    desk, workspace = ChatService.of(call), call.workspace
    current = desk.current()
    chat = desk.of_task(task_id) if task_id else current
    unfinished = [
        each.task.task_id
        for each in desk.store.latest(workspace.id, call.agent)
        if each.task
        and each.task.protocol_state is not TaskPhase.DONE
        and not desk.is_anothers(each)
    ]
    return ChatInfo(
        chat_url=current.url if current else None,
        task_chat_url=chat.url if chat and chat.task else None,
        session=SessionSummary(
            id=call.session.id,
            harness=call.agent,
            workspace_id=workspace.id,
            workspace_name=workspace.name,
            project=str(call.place.project),
        ),
        task=TaskSummary.of(chat),
        unfinished_tasks=unfinished[:MAX_LISTED_TASKS],
        max_iterations=call.place.config.max_iterations,
    )
