from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from typer import BadParameter, Option, Typer

from hitch.errors import Code, HitchError
from hitch_cli.control.c2c.phases import Phase, Waiting
from hitch_cli.terminal import answer, note
from hitch_cli.verbs import Json
from hitch_cli.verbs.control_plane import Folder, Harness, task_id

if TYPE_CHECKING:
    from hitch_cli.control.c2c.store import Chat, Store

app = Typer(help="Show, correct and clear the checkpoints of local agents' tasks.")

Task = Annotated[str | None, Option(metavar="ID", callback=task_id, help="Default: the latest.")]
Text = Annotated[str | None, Option(metavar="TEXT")]

# A message's state names the phase that it leads to.
_PHASES = {each.value: each for each in Phase} | {
    "PLAN": Phase.PLAN_RECEIVED,
    "EXECUTED": Phase.EXECUTED_SENT,
    "REVIEW": Phase.EXECUTED_SENT,
    "ERROR": Phase.BLOCKED,
}


@app.command()
def get(
    workspace: Folder = Path(), harness: Harness = None, task: Task = None, as_json: Json = False
) -> None:
    """Show where a task stands, and its chat.

    \b
    Example:
      hitch session get --task fix-login
    """
    _show(as_json, _Tasks.at(workspace, harness).chat(task))


@app.command("set")
def set_(
    workspace: Folder = Path(),
    harness: Harness = None,
    task: Task = None,
    url: Annotated[str | None, Option("--url", metavar="URL", help="The task's chat.")] = None,
    title: Text = None,
    iteration: Annotated[int | None, Option(min=0, max=999_999, metavar="N")] = None,
    state: Annotated[
        str | None, Option("--protocol-state", "--state", metavar="STATE", help=", ".join(Phase))
    ] = None,
    waiting_for: Waiting | None = None,
    goal: Text = None,
    completed_subtasks: Text = None,
    known_issues: Text = None,
    next_step: Text = None,
    clear_checkpoint: Annotated[
        bool, Option("--clear-checkpoint", help="Start it afresh, and keep the chat.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Correct a checkpoint. hitch keeps them by itself, and what you leave out stays.

    \b
    Example:
      hitch session set --task fix-login --known-issues "The token test is flaky"
    """
    from hitch.browser.addresses import conversation
    from hitch_cli.browser.preferences import site
    from hitch_cli.control.c2c.checkpoint import Checkpoint
    from hitch_cli.control.c2c.notation import cut
    from hitch_cli.control.c2c.store import Chat

    if state and state not in _PHASES:
        raise BadParameter(f"--protocol-state takes {', '.join(Phase)}.")
    given = {
        "iteration": iteration,
        "protocol_state": _PHASES[state] if state else None,
        "waiting_for": waiting_for,
        "original_goal": goal,
        "completed_subtasks": completed_subtasks,
        "known_issues": known_issues,
        "next_expected_step": next_step,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    url = conversation(url, site()) if url else None
    tasks = _Tasks.at(workspace, harness)
    with tasks.store.transaction():
        chat = tasks.chat(task) or Chat(workspace=tasks.workspace, agent=harness or "agent")
        name = chat.task.task_id if chat.task else task
        if changes and not name:
            raise BadParameter("There is no task yet. Name one with --task.")
        if name and not chat.task:
            note(f"There was no task {name}, so this starts one.")
        if name:
            kept = None if clear_checkpoint else chat.task
            chat = chat.but(task=(kept or Checkpoint(task_id=name)).but(**changes))
        if clear_checkpoint:
            chat = chat.but(last=None)
        if url and url != chat.url:
            has_booted = any(each.has_booted for each in tasks.store.at(url))
            chat = chat.but(url=url, last=None, is_lost=False, has_booted=has_booted)
        chat = tasks.store.save(chat.but(title=cut(title, 200)) if title else chat)
    _show(as_json, chat)


@app.command()
def clear(
    workspace: Folder = Path(), harness: Harness = None, task: Task = None, as_json: Json = False
) -> None:
    """Forget a task, and which chat was its own. Nothing is deleted at ChatGPT.

    \b
    Example:
      hitch session clear --task fix-login
    """
    tasks = _Tasks.at(workspace, harness)
    if chat := tasks.chat(task):
        tasks.store.forget(chat)
    name = chat.task.task_id if chat and chat.task else None
    line = f"Cleared {name or 'the latest chat'}." if chat else "There was nothing to clear."
    answer(as_json, {"cleared": chat is not None, "task": name}, line)


@dataclass(frozen=True)
class _Tasks:
    store: "Store"
    workspace: str
    # None stands for every agent.
    agent: str | None

    @classmethod
    def at(cls, folder: Path, agent: str | None) -> Self:
        from hitch_cli.control.c2c.store import Store
        from hitch_cli.control.place import Place
        from hitch_cli.instance import Instance

        instance = Instance.current()
        workspace = Place.find(instance, folder).workspace.id
        return cls(Store(instance.folder), workspace, agent)

    def chat(self, task: str | None) -> "Chat | None":
        chats = self.store.latest(self.workspace, self.agent)
        if task:
            chats = [each for each in chats if each.task and each.task.task_id == task]
            if len(chats) > 1:
                message = f"{' and '.join(each.agent for each in chats)} each have a task {task}."
                raise HitchError(Code.INVALID_ARGUMENTS, message, "Choose one with --harness.")
        return next(iter(chats), None)


def _show(as_json: bool, chat: "Chat | None") -> None:
    from hitch_cli.control.c2c import overview

    task = overview.Task.of(chat)
    checkpoint = task.model_dump(mode="json") if task else None
    conversation = {"url": chat.url, "title": chat.title} if chat else None
    fields = {"task": task and task.task_id, "session": checkpoint, "conversation": conversation}
    shown = (checkpoint or conversation or {}).items()
    lines = [f"{name:<18} {value}" for name, value in shown if value and name != "plannedAt"]
    answer(as_json, fields, *(lines or ["There is no such task."]))
