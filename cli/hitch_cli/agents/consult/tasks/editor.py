"""Finds, corrects and forgets tasks for `hitch session`. Only the owner's commands call this."""

from collections.abc import Mapping
from pathlib import Path

from typer import BadParameter

from hitch.browser.addresses import require_chat_url
from hitch.common.errors import Code, HitchError
from hitch_cli.admin.workdir import AgentWorkdir
from hitch_cli.agents.browser.preferences import chatgpt_origin
from hitch_cli.agents.c2c import truncate_utf8
from hitch_cli.agents.consult.tasks.store import TaskChat, TaskCheckpoint, TaskStore
from hitch_cli.common.terminal import note
from hitch_cli.deploy.instance import Instance


class TaskEditor:
    """The tasks in a folder's workspace: one agent's, or with None every agent's."""

    def __init__(self, folder: Path, agent: str | None) -> None:
        instance = Instance.current()
        self._workspace = AgentWorkdir.find(instance, folder).workspace.id
        self._agent = agent
        self._store = TaskStore(instance.folder)

    def find(self, task: str | None) -> TaskChat | None:
        """Returns the task's chat, or without a task the latest chat."""
        chats = self._store.latest(self._workspace, self._agent)
        if task:
            chats = [each for each in chats if each.task and each.task.task_id == task]
            if len(chats) > 1:
                message = f"{' and '.join(each.agent for each in chats)} each have a task {task}."
                raise HitchError(Code.INVALID_ARGUMENTS, message, "Choose one with --harness.")
        return next(iter(chats), None)

    def forget(self, task: str | None) -> TaskChat | None:
        if chat := self.find(task):
            self._store.forget(chat)
        return chat

    def correct(
        self,
        task: str | None,
        changes: Mapping[str, object],
        url: str | None,
        title: str | None,
        clear_checkpoint: bool,
    ) -> TaskChat:
        """Applies `changes` to the task's checkpoint, and starts the task if there is none."""
        url = require_chat_url(url, chatgpt_origin()) if url else None
        with self._store.transaction():
            blank = TaskChat(workspace=self._workspace, agent=self._agent or "agent")
            chat = self.find(task) or blank
            name = chat.task.task_id if chat.task else task
            if changes and not name:
                raise BadParameter("There is no task yet. Name one with --task.")
            if name and not chat.task:
                note(f"There was no task {name}, so this starts one.")
            if name:
                kept = None if clear_checkpoint else chat.task
                chat = chat.replace(task=(kept or TaskCheckpoint(task_id=name)).replace(**changes))
            if clear_checkpoint:
                chat = chat.replace(last=None)
            if url and url != chat.url:
                has_booted = any(each.has_booted for each in self._store.at(url))
                chat = chat.replace(url=url, last=None, is_lost=False, has_booted=has_booted)
            return self._store.save(
                chat.replace(title=truncate_utf8(title, 200)) if title else chat
            )
