"""Finds, opens and describes the chat that a tool call refers to.

A chat belongs to one session for as long as that session lives. After that, another session of the
same agent may take it over.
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

# These replace the browser's hints, which do not say how to go on with a task.
_HINTS = {
    Code.CHAT_LOST: "Call hitch_send_handoff: it resumes the task in a new chat.",
    Code.SEND_FAILED: "Send it again: it will not go twice. If that fails too, call "
    "hitch_open_chat with task_id and fresh, and then hitch_send_handoff.",
    Code.REPLY_FAILED: "To ask again, send ERROR with the task's ITERATION and a new REASON.",
}
MAX_LISTED_TASKS = 20


class LiveSessions:
    """Tracks live sessions by file locks. A lock dies with its process; a pid could be reused."""

    def __init__(self, folder: Path, session: str) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder = folder
        # The file is locked before it gets its name, so that no other process removes it as stale.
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
    """What a session keeps in memory between calls."""

    store: TaskStore
    live_sessions: LiveSessions
    # One lock for each task, so that a repeated send waits for the first.
    send_locks: defaultdict[str | None, threading.Lock] = field(
        default_factory=lambda: defaultdict(threading.Lock)
    )
    # The chat that hitch_open_chat opened last. The next task to need a chat takes it.
    opened: str | None = None


_session_states: dict[AgentSession, _SessionState] = {}
_session_states_lock = threading.Lock()


@dataclass(frozen=True)
class ChatService:
    """The chats of one agent in one workspace, as one session sees them."""

    session: AgentSession
    workspace: str
    state: _SessionState

    @classmethod
    def of(cls, call: AgentCall) -> Self:
        session, workspace, state = call.session, call.workspace.id, call.instance.folder
        with _session_states_lock:
            if session not in _session_states:
                store, live = TaskStore(state), LiveSessions(state / "agents", session.id)
                _session_states[session] = _SessionState(store, live)
        return cls(session, workspace, _session_states[session])

    @property
    def store(self) -> TaskStore:
        return self.state.store

    def new_chat(self, task: TaskCheckpoint | None = None) -> TaskChat:
        """Returns a new chat, not yet saved."""
        session = self.session
        return TaskChat(workspace=self.workspace, agent=session.agent, holder=session.id, task=task)

    def of_task(self, task_id: str) -> TaskChat | None:
        return self.store.of_task(self.workspace, self.session.agent, task_id)

    def opened(self) -> TaskChat | None:
        """Returns the chat that the agent opened last, if no task has taken it."""
        chat = self.store.chat(self.state.opened) if self.state.opened else None
        return chat if chat and not chat.task else None

    def current(self) -> TaskChat | None:
        """Returns this session's last chat, or after a restart the agent's, if unambiguous."""
        chats = self.store.latest(self.workspace, self.session.agent)
        if own := self._own(chats):
            return own[0]
        if not chats or self.is_held_by_other(chats[0]):
            return None
        return None if any(chat.awaits_reply for chat in chats[1:]) else chats[0]

    def select(self, task_id: str | None, is_for_reply: bool = False) -> TaskChat:
        """Claims and returns the task's chat, or without a task the current one."""
        with self.store.transaction():
            chat = self.of_task(task_id) if task_id else self.current()
            if chat is None:
                what = f"There is no task {task_id}." if task_id else "No chat is open."
                hint = "Give a task_id from hitch_chat_info, send INIT, or call hitch_open_chat."
                raise HitchError(Code.NOT_FOUND, what, hint)
            if is_for_reply and not task_id:
                self._require_only(chat)
            return self.store.save(self.claim(chat))

    def claim(self, chat: TaskChat) -> TaskChat:
        """Returns the chat as this session's. Save it in the transaction that read it."""
        if self.is_held_by_other(chat):
            raise HitchError(
                Code.BUSY,
                f"Another running session of {chat.agent} has this task.",
                "Choose another TASK_ID, or close that session first.",
            )
        return chat.replace(holder=self.session.id)

    def is_held_by_other(self, chat: TaskChat) -> bool:
        if chat.holder is None or chat.holder == self.session.id:
            return False
        return self.state.live_sessions.is_alive(chat.holder)

    def move_task(self, old: TaskChat, new: TaskChat) -> TaskChat:
        """Moves the task from `old` to `new`, and returns that. Call it in a transaction."""
        self.store.save(self.claim(old).replace(task=None, last=None))
        return self.store.save(new.replace(task=old.task, title=old.title))

    def update(self, chat: TaskChat, change: Callable[[TaskChat], TaskChat]) -> TaskChat:
        """Applies `change` to the stored chat, which a concurrent call may have changed."""
        with self.store.transaction():
            now = self.store.chat(chat.key)
            if now is None:
                hint = "Begin again with INIT."
                raise HitchError(Code.NO_CHECKPOINT, "The task was cleared meanwhile.", hint)
            return self.store.save(change(now))

    def bind(self, chat: TaskChat, url: str | None) -> TaskChat:
        """Stores the chat's URL as soon as it is seen. A new chat gets one only later."""
        return (
            self.update(chat, lambda now: now.replace(url=url)) if url and url != chat.url else chat
        )

    def _own(self, chats: list[TaskChat]) -> list[TaskChat]:
        return [chat for chat in chats if chat.holder == self.session.id]

    def _require_only(self, chat: TaskChat) -> None:
        """Raises if another task awaits a reply too. One session may serve several at once."""
        own = self._own(self.store.latest(self.workspace, self.session.agent))
        others = [e.task.task_id for e in own if e.task and e.awaits_reply and e.key != chat.key]
        if others:
            message = f"More than one task could be meant: {others[0]} awaits a reply too."
            raise HitchError(Code.INVALID_ARGUMENTS, message, "Pass task_id.")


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
    # The tasks that this session could resume, the latest first.
    unfinished_tasks: list[str]
    max_iterations: int


def open_chat(call: AgentCall, url: str | None, task_id: str | None, fresh: bool) -> TaskChat:
    """Opens the chat at `url`, the task's, or a new one, and makes it the current chat."""
    service = ChatService.of(call)
    with service.store.transaction():
        known = service.of_task(task_id) if task_id else service.current()
        if known and (task_id or not (url or fresh)):
            known = service.store.save(service.claim(known))
    if known and not (url or fresh):
        with open_page(call, service, known):
            chat = known
    else:
        # Opened first, so that a refused URL leaves the task where it was.
        chat = service.new_chat()
        view = call.driver.open(chat.key, url, fresh=not url)
        chat = _attach_task(service, chat.replace(url=view.url), task_id)
    service.state.opened = chat.key
    return service.bind(chat, call.driver.bound(chat.key))


@contextmanager
def open_page(call: AgentCall, service: ChatService, chat: TaskChat) -> Iterator[None]:
    """Opens a chat's page, and adapts the browser's errors. Wrap every use of a page in it."""
    try:
        call.driver.open(chat.key, chat.url)
        yield
    except HitchError as error:
        if error.code is Code.CHAT_LOST:
            service.update(chat, lambda now: now.replace(is_lost=True))
        if chat.task and error.code in _HINTS:
            raise HitchError(error.code, error.message, _HINTS[error.code]) from error
        raise


def chat_info(call: AgentCall, task_id: str | None) -> ChatInfo:
    service, workspace = ChatService.of(call), call.workspace
    current = service.current()
    chat = service.of_task(task_id) if task_id else current
    unfinished = [
        each.task.task_id
        for each in service.store.latest(workspace.id, call.agent)
        if each.task
        and each.task.protocol_state is not TaskPhase.DONE
        and not service.is_held_by_other(each)
    ]
    return ChatInfo(
        chat_url=current.url if current else None,
        task_chat_url=chat.url if chat and chat.task else None,
        session=SessionSummary(
            id=call.session.id,
            harness=call.agent,
            workspace_id=workspace.id,
            workspace_name=workspace.name,
            project=str(call.workdir.project),
        ),
        task=TaskSummary.of(chat),
        unfinished_tasks=unfinished[:MAX_LISTED_TASKS],
        max_iterations=call.workdir.config.max_iterations,
    )


def _attach_task(service: ChatService, new: TaskChat, task_id: str | None) -> TaskChat:
    with service.store.transaction():
        same = service.store.at(new.url) if new.url else []
        new = new.replace(
            has_booted=any(each.has_booted for each in same),
            is_followed=any(each.is_followed for each in same),
        )
        if not task_id:
            # A chat that this session already has stays with its task.
            own = (each for each in same if each.holder == new.holder)
            return service.store.save(next(own, new))
        known = service.of_task(task_id)
        if known is None:
            return service.store.save(new.replace(task=TaskCheckpoint(task_id=task_id)))
        if new.url and known.url == new.url:
            return service.store.save(service.claim(known).replace(is_lost=False))
        return service.move_task(known, new)
