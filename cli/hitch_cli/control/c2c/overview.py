"""Chats and tasks, as an agent or the owner is shown them."""

from datetime import UTC, datetime
from typing import Self

from hitch.values import Value
from hitch_cli.control.c2c.checkpoint import Checkpoint
from hitch_cli.control.c2c.desk import Desk
from hitch_cli.control.c2c.phases import Phase
from hitch_cli.control.c2c.store import Chat
from hitch_cli.control.tool import Call

LISTED = 20


class Task(Checkpoint):
    harness: str
    chat_url: str | None
    updated_at: str

    @classmethod
    def of(cls, chat: Chat | None) -> Self | None:
        if chat is None or chat.task is None:
            return None
        used = datetime.fromtimestamp(chat.used_ns / 1e9, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return cls(**dict(chat.task), harness=chat.agent, chat_url=chat.url, updated_at=used)


class Seat(Value):
    id: str
    harness: str
    workspace_id: str
    workspace_name: str
    project: str


class Info(Value):
    chat_url: str | None
    task_chat_url: str | None
    session: Seat
    task: Task | None
    # Those that this session could take up, the latest first.
    unfinished_tasks: list[str]
    max_iterations: int


def info(call: Call, task_id: str | None) -> Info:
    desk, workspace = Desk.of(call), call.workspace
    current = desk.current()
    chat = desk.of_task(task_id) if task_id else current
    unfinished = [
        each.task.task_id
        for each in desk.store.latest(workspace.id, call.agent)
        if each.task and each.task.protocol_state is not Phase.DONE and not desk.is_anothers(each)
    ]
    return Info(
        chat_url=current.url if current else None,
        task_chat_url=chat.url if chat and chat.task else None,
        session=Seat(
            id=call.session.id,
            harness=call.agent,
            workspace_id=workspace.id,
            workspace_name=workspace.name,
            project=str(call.place.project),
        ),
        task=Task.of(chat),
        unfinished_tasks=unfinished[:LISTED],
        max_iterations=call.place.config.max_iterations,
    )
