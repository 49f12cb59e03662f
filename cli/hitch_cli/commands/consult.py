"""Commands for local agents that consult ChatGPT: control-plane, record and session."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option, Typer

from hitch_cli.agents.c2c import TASK_ID, TaskPhase, WaitingFor
from hitch_cli.commands import Json
from hitch_cli.common.terminal import answer

if TYPE_CHECKING:
    from hitch_cli.agents.consult.tasks.store import TaskChat


Iteration = Annotated[int, Option(min=0, max=999_999, metavar="N", help="The task's iteration.")]
Folder = Annotated[
    Path,
    Option(
        "--workspace",
        "-w",
        metavar="DIR",
        exists=True,
        file_okay=False,
        resolve_path=True,
        help="The project's folder, inside a workspace.",
    ),
]

_EXIT_STATUSES = ("ok", "failed", "blocked")

session_app = Typer(help="Show, correct and clear the checkpoints of local agents' tasks.")

# A message's state names the phase that it leads to.
_PHASES = {each.value: each for each in TaskPhase} | {
    "PLAN": TaskPhase.PLAN_RECEIVED,
    "EXECUTED": TaskPhase.EXECUTED_SENT,
    "REVIEW": TaskPhase.EXECUTED_SENT,
    "ERROR": TaskPhase.BLOCKED,
}


def _check_agent_name(name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,31}", name):
        raise BadParameter("use up to 32 lower-case letters, digits, - and _.")
    return name


def _check_task_id(name: str | None) -> str | None:
    if name is not None and not re.fullmatch(TASK_ID, name):
        raise BadParameter("use up to 64 letters and digits, with . _ - between.")
    return name


Harness = Annotated[
    str | None,
    Option(
        "--harness",
        "-H",
        metavar="NAME",
        callback=_check_agent_name,
        help="The local agent's name, such as codex.",
    ),
]

Task = Annotated[
    str | None,
    Option(metavar="ID", callback=_check_task_id, help="The task's id. Default: the latest task."),
]


def control_plane(
    workspace: Folder = Path(),
    harness: Harness = None,
    browser_idle_minutes: Annotated[
        float | None,
        Option(min=0.01, max=1440, metavar="N", help="Close the browser after N idle minutes."),
    ] = None,
) -> None:
    """Serve the tools that let a local agent consult ChatGPT, on stdio.

    The agent starts this by itself, once `hitch agents install` has registered it.

    \b
    Examples:
      hitch control-plane --harness codex
    """
    import asyncio

    from hitch_cli.agents.consult.calls import AgentSession
    from hitch_cli.agents.consult.server import serve
    from hitch_cli.deploy.instance import Instance

    session = AgentSession(Instance.current(), workspace, harness or "agent", browser_idle_minutes)
    asyncio.run(serve(session))


def record(
    task: Annotated[
        str,
        Option(
            metavar="ID", callback=_check_task_id, help="The task's id, as in its TASK_ID line."
        ),
    ],
    iteration: Iteration,
    workspace: Folder = Path(),
    harness: Harness = None,
    changed_files: Annotated[
        str, Option(metavar="N|A,B", help="The changed files: a count, or names with commas.")
    ] = "",
    tests: Annotated[str, Option(metavar="TEXT", help="How the tests went.")] = "",
    exit_status: Annotated[
        str | None,
        Option(metavar="STATUS", help="The outcome: ok, failed, blocked, or an exit code."),
    ] = None,
    notes: Annotated[
        str, Option(metavar="TEXT", help="Notes for the review, up to 400 characters.")
    ] = "",
    command: Annotated[str, Option(metavar="TEXT", help="The command that was run.")] = "",
    output: Annotated[str, Option(metavar="TEXT", help="The command's output.")] = "",
    output_file: Annotated[
        str | None,
        Option(metavar="FILE", help="Read the command's output from this file in the workspace."),
    ] = None,
    exit_code: Annotated[
        int | None, Option(min=0, max=255, metavar="N", help="The command's exit code.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Record a local agent's work, for ChatGPT to review.

    ChatGPT sees it in test_status, execution_summary and execution_output, marked as the agent's
    own report.

    \b
    Example:
      hitch record --task fix-login --iteration 1 --command pytest --exit-code 0 --output-file log
    """
    from hitch.sandbox.jobs.agent_report import AgentReport
    from hitch.tools.framework.tool_io import validate_arguments
    from hitch_cli.admin.workdir import AgentWorkdir
    from hitch_cli.agents import agent_reports
    from hitch_cli.deploy.instance import Instance

    if output and output_file:
        raise BadParameter("Give --output or --output-file, not both.")
    status, code = _parse_exit_status(exit_status, exit_code)
    instance = Instance.current()
    workdir = AgentWorkdir.find(instance, workspace)
    agent_reports.require_output_fits(os.fsencode(output))
    if output_file:
        output = agent_reports.read_output_file(workdir, os.path.realpath(output_file))
    texts = {"tests": tests, "notes": notes, "command": command, "output": output}
    given = {
        "workspace": workdir.workspace.id,
        "project": str(workdir.project),
        "agent": harness or "agent",
        "task_id": task,
        "iteration": iteration,
        "changed_files": agent_reports.count_files(changed_files),
        "exit_status": status,
        "exit_code": code,
    } | {name: text.encode(errors="replace").decode() for name, text in texts.items() if text}
    record_id = agent_reports.submit_report(
        instance, validate_arguments("A record", AgentReport, given)
    )
    fields = {"id": record_id, "taskId": task, "iteration": iteration, "exitStatus": status}
    answer(as_json, fields, f"Recorded iteration {iteration} of {task} as {record_id}.")


@session_app.command()
def get(
    workspace: Folder = Path(), harness: Harness = None, task: Task = None, as_json: Json = False
) -> None:
    """Show a task's checkpoint and its chat.

    \b
    Example:
      hitch session get --task fix-login
    """
    from hitch_cli.agents.consult.tasks.editor import TaskEditor

    _print_task(as_json, TaskEditor(workspace, harness).find(task))


@session_app.command("set")
def set_(
    workspace: Folder = Path(),
    harness: Harness = None,
    task: Task = None,
    url: Annotated[
        str | None, Option("--url", metavar="URL", help="The address of the task's chat.")
    ] = None,
    title: Annotated[str | None, Option(metavar="TEXT", help="The chat's title.")] = None,
    iteration: Annotated[
        int | None, Option(min=0, max=999_999, metavar="N", help="The task's iteration.")
    ] = None,
    state: Annotated[
        str | None,
        Option(
            "--protocol-state",
            "--state",
            metavar="STATE",
            help=f"The task's phase: {', '.join(TaskPhase)}.",
        ),
    ] = None,
    waiting_for: Annotated[WaitingFor | None, Option(help="What the task is waiting for.")] = None,
    goal: Annotated[str | None, Option(metavar="TEXT", help="The task's original goal.")] = None,
    completed_subtasks: Annotated[
        str | None, Option(metavar="TEXT", help="What has been done so far.")
    ] = None,
    known_issues: Annotated[
        str | None, Option(metavar="TEXT", help="The problems that are known.")
    ] = None,
    next_step: Annotated[str | None, Option(metavar="TEXT", help="The next expected step.")] = None,
    clear_checkpoint: Annotated[
        bool, Option("--clear-checkpoint", help="Empty the checkpoint first, and keep the chat.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Correct a task's checkpoint.

    You seldom need this, since hitch updates checkpoints by itself. Whatever you leave out stays as
    it is.

    \b
    Example:
      hitch session set --task fix-login --known-issues "The token test is flaky"
    """
    from hitch_cli.agents.consult.tasks.editor import TaskEditor

    if state and state not in _PHASES:
        raise BadParameter(f"--protocol-state takes {', '.join(TaskPhase)}.")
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
    chat = TaskEditor(workspace, harness).correct(task, changes, url, title, clear_checkpoint)
    _print_task(as_json, chat)


@session_app.command()
def clear(
    workspace: Folder = Path(), harness: Harness = None, task: Task = None, as_json: Json = False
) -> None:
    """Forget a task and which chat it used. Nothing is deleted at ChatGPT.

    \b
    Example:
      hitch session clear --task fix-login
    """
    from hitch_cli.agents.consult.tasks.editor import TaskEditor

    chat = TaskEditor(workspace, harness).forget(task)
    name = chat.task.task_id if chat and chat.task else None
    line = f"Cleared {name or 'the latest chat'}." if chat else "There was nothing to clear."
    answer(as_json, {"cleared": chat is not None, "task": name}, line)


def _parse_exit_status(status: str | None, code: int | None) -> tuple[str, int | None]:
    if status in _EXIT_STATUSES:
        return status, code
    if status is not None:
        if status not in map(str, range(256)) or code not in (None, int(status)):
            raise BadParameter("--exit-status takes ok, failed, blocked, or the exit code.")
        code = int(status)
    return "unknown" if code is None else "failed" if code else "ok", code


def _print_task(as_json: bool, chat: "TaskChat | None") -> None:
    from hitch_cli.agents.consult.tasks import chats

    task = chats.TaskSummary.of(chat)
    checkpoint = task.model_dump(mode="json") if task else None
    conversation = {"url": chat.url, "title": chat.title} if chat else None
    fields = {"task": task and task.task_id, "session": checkpoint, "conversation": conversation}
    shown = (checkpoint or conversation or {}).items()
    lines = [f"{name:<18} {value}" for name, value in shown if value and name != "plannedAt"]
    answer(as_json, fields, *(lines or ["There is no such task."]))
