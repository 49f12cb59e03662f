"""What the three verbs share: the checks before a run, and the answer after it."""

import json
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from typer import Exit

from hitch.common.errors import Code, HitchError
from hitch.toolsets.handoff.folder import HANDOFF_FOLDER, HandoffPlan, HandoffStopReason
from hitch_cli.agents.handoff import options
from hitch_cli.agents.handoff.options import HandoffOptions
from hitch_cli.agents.handoff.project import HandoffProject
from hitch_cli.agents.handoff.run import REASONS, HandoffRun
from hitch_cli.common.terminal import answer, say
from hitch_cli.deploy.instance import Instance


@contextmanager
def open_project(folder: Path, orders: HandoffOptions, is_dry: bool) -> Iterator[HandoffProject]:
    site = HandoffProject.find(Instance.current(), folder)
    site.require_allowed()
    if not is_dry:
        options.require_terminal(orders)
    # Closing the terminal ends a run as Ctrl+C does, and leaves the same account of it.
    endings = (signal.SIGTERM, signal.SIGHUP)
    before = {each: signal.getsignal(each) for each in endings}
    for each, handler in before.items():
        if handler is signal.SIG_DFL:
            signal.signal(each, signal.default_int_handler)
    try:
        yield site
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def print_dry_run(
    site: HandoffProject, orders: HandoffOptions, plan: HandoffPlan, as_json: bool
) -> None:
    launches = HandoffRun(site, orders, plan).show(plan)
    commands = {role: launch.argv for role, launch in launches.items()}
    fields = {"dryRun": True, "plan": plan.text, "planSha256": plan.sha256, "commands": commands}
    answer(as_json, fields, "A dry run: nothing was started.")


def execute_plan(
    site: HandoffProject, orders: HandoffOptions, course: Callable[[HandoffRun], HandoffStopReason]
) -> HandoffRun:
    with site.turn() as lock:
        if lock is None:
            message = "Another handoff is running in this workspace."
            raise HitchError(Code.BUSY, message, "Wait for it, or end it with Ctrl+C there.")
        run = HandoffRun(site, orders, site.require_plan(), lock)
        if run.is_agreed(run.plan):
            run.carry_out(course)
        return run


def result_fields(run: HandoffRun) -> dict[str, object]:
    if run.state.stop_reason is None:
        return {
            "state": "declined",
            "stopReason": HandoffStopReason.DECLINED,
            "planSha256": run.plan.sha256,
        }
    own = {"planSha256": run.state.plan_hashes[0], "changedFiles": run.changed}
    return run.state.model_dump(mode="json") | own | {"outputFolder": str(run.home)}


def result_lines(run: HandoffRun) -> tuple[str, ...]:
    if (stop := run.state.stop_reason) is None:
        return ("Declined: nothing was run.",)
    return (
        f"Stopped after {run.state.iteration} iteration(s) ({stop}): {REASONS[stop]}",
        f"{len(run.changed)} file(s) changed. Status and diff: {run.site.location / HANDOFF_FOLDER}",
        f"Output, for you alone: {run.home}",
    )


def print_result(run: HandoffRun, as_json: bool, more: Mapping[str, object] | None = None) -> None:
    """Unlike other failures, this one has a result to give as well."""
    stop, told = (
        run.state.stop_reason or HandoffStopReason.DECLINED,
        {**result_fields(run), **(more or {})},
    )
    if stop.is_success:
        answer(as_json, told, *result_lines(run))
        return
    if as_json:
        error = {
            "code": Code.HANDOFF_FAILED,
            "message": REASONS[stop],
            "hint": result_lines(run)[-1],
        }
        print(json.dumps({"ok": False, "error": error, **told}), flush=True)
    else:
        say(*result_lines(run))
    raise Exit(1)
