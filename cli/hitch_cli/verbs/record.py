import os
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json
from hitch_cli.verbs.control_plane import Folder, Harness, Iteration, task_id

_WORDS = ("ok", "failed", "blocked")


def record(
    task: Annotated[str, Option(metavar="ID", callback=task_id, help="The TASK_ID.")],
    iteration: Iteration,
    workspace: Folder = Path(),
    harness: Harness = None,
    changed_files: Annotated[str, Option(metavar="N|A,B", help="A count, or names.")] = "",
    tests: Annotated[str, Option(metavar="TEXT", help="How the tests went.")] = "",
    exit_status: Annotated[
        str | None, Option(metavar="STATUS", help="ok, failed, blocked, or an exit code.")
    ] = None,
    notes: Annotated[str, Option(metavar="TEXT", help="Up to 400 characters.")] = "",
    command: Annotated[str, Option(metavar="TEXT", help="What was run.")] = "",
    output: Annotated[str, Option(metavar="TEXT", help="What it printed.")] = "",
    output_file: Annotated[
        str | None, Option(metavar="FILE", help="The same, from a file in the workspace.")
    ] = None,
    exit_code: Annotated[int | None, Option(min=0, max=255, metavar="N")] = None,
    as_json: Json = False,
) -> None:
    """Put a local agent's work on record, for ChatGPT's review.

    ChatGPT sees it in test_status, execution_summary and execution_output, as the agent's word.

    \b
    Example:
      hitch record --task fix-login --iteration 1 --command pytest --exit-code 0 --output-file log
    """
    from hitch.sandbox.jobs.account import Account
    from hitch.tools.outcome import validated
    from hitch_cli.control.c2c import records
    from hitch_cli.control.place import Place
    from hitch_cli.instance import Instance

    if output and output_file:
        raise BadParameter("Give --output or --output-file, not both.")
    status, code = _ending(exit_status, exit_code)
    instance = Instance.current()
    place = Place.find(instance, workspace)
    records.require_small(os.fsencode(output))
    if output_file:
        output = records.output_in(place, os.path.realpath(output_file))
    texts = {"tests": tests, "notes": notes, "command": command, "output": output}
    given = {
        "workspace": place.workspace.id,
        "project": str(place.project),
        "agent": harness or "agent",
        "task_id": task,
        "iteration": iteration,
        "changed_files": records.count(changed_files),
        "exit_status": status,
        "exit_code": code,
    } | {name: text.encode(errors="replace").decode() for name, text in texts.items() if text}
    record_id = records.submit(instance, validated("A record", Account, given))
    fields = {"id": record_id, "taskId": task, "iteration": iteration, "exitStatus": status}
    answer(as_json, fields, f"Recorded iteration {iteration} of {task} as {record_id}.")


def _ending(status: str | None, code: int | None) -> tuple[str, int | None]:
    if status in _WORDS:
        return status, code
    if status is not None:
        if status not in map(str, range(256)) or code not in (None, int(status)):
            raise BadParameter("--exit-status takes ok, failed, blocked, or the exit code.")
        code = int(status)
    return "unknown" if code is None else "failed" if code else "ok", code
