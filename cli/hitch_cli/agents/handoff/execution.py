"""The steps that `execute-handoff`, `watch-handoff` and `loop-handoff` share."""

import json
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from typer import Exit

from hitch.common.errors import Code, HitchError
from hitch.toolsets.handoff.folder import HANDOFF_FOLDER, HandoffPlan, HandoffStopReason
from hitch_cli.agents.handoff.options import HandoffOptions, require_terminal
from hitch_cli.agents.handoff.project import HandoffProject
from hitch_cli.agents.handoff.run import REASONS, HandoffRun
from hitch_cli.common.terminal import answer, say
from hitch_cli.deploy.instance import Instance


@contextmanager
def open_project(folder: Path, options: HandoffOptions, is_dry: bool) -> Iterator[HandoffProject]:
    """Finds the project, checks that a run is allowed, and treats termination as Ctrl+C."""
    project = HandoffProject.find(Instance.current(), folder)
    project.require_allowed()
    if not is_dry:
        require_terminal(options)
    # Closing the terminal then leaves the same status files as Ctrl+C does.
    signals = (signal.SIGTERM, signal.SIGHUP)
    before = {each: signal.getsignal(each) for each in signals}
    for each, handler in before.items():
        if handler is signal.SIG_DFL:
            signal.signal(each, signal.default_int_handler)
    try:
        yield project
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def print_dry_run(
    project: HandoffProject, options: HandoffOptions, plan: HandoffPlan, as_json: bool
) -> None:
    commands = HandoffRun(project, options, plan).show(plan)
    argvs = {role: command.argv for role, command in commands.items()}
    fields = {"dryRun": True, "plan": plan.text, "planSha256": plan.sha256, "commands": argvs}
    answer(as_json, fields, "A dry run: nothing was started.")


def execute_plan(
    project: HandoffProject,
    options: HandoffOptions,
    strategy: Callable[[HandoffRun], HandoffStopReason],
    is_dry: bool,
    as_json: bool,
) -> None:
    """Locks the workspace, asks the owner, runs the plan with `strategy`, and prints the result."""
    if is_dry:
        print_dry_run(project, options, project.require_plan(), as_json)
        return
    with project.try_lock() as lock:
        if lock is None:
            message = "Another handoff is running in this workspace."
            raise HitchError(Code.BUSY, message, "Wait for it, or end it with Ctrl+C there.")
        run = HandoffRun(project, options, project.require_plan(), lock)
        if run.confirm(run.plan):
            run.execute(strategy)
    print_result(run, as_json)


def result_fields(run: HandoffRun) -> dict[str, object]:
    if run.state.stop_reason is None:
        return {
            "state": "declined",
            "stopReason": HandoffStopReason.DECLINED,
            "planSha256": run.plan.sha256,
        }
    own = {"planSha256": run.state.plan_hashes[0], "changedFiles": run.changed}
    return run.state.model_dump(mode="json") | own | {"outputFolder": str(run.output_folder)}


def result_lines(run: HandoffRun) -> tuple[str, ...]:
    if (stop := run.state.stop_reason) is None:
        return ("Declined: nothing was run.",)
    folder = run.project.location / HANDOFF_FOLDER
    return (
        f"Stopped after {run.state.iteration} iteration(s) ({stop}): {REASONS[stop]}",
        f"{len(run.changed)} file(s) changed. Status and diff: {folder}",
        f"Output, for you alone: {run.output_folder}",
    )


def print_result(run: HandoffRun, as_json: bool, more: Mapping[str, object] | None = None) -> None:
    """Prints how a run ended. A failure has a result as well as an error, and exits with 1."""
    stop = run.state.stop_reason or HandoffStopReason.DECLINED
    fields, lines = {**result_fields(run), **(more or {})}, result_lines(run)
    if stop.is_success:
        answer(as_json, fields, *lines)
        return
    if as_json:
        error = {"code": Code.HANDOFF_FAILED, "message": REASONS[stop], "hint": lines[-1]}
        print(json.dumps({"ok": False, "error": error, **fields}), flush=True)
    else:
        say(*lines)
    raise Exit(1)
