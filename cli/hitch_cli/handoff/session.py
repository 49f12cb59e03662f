"""What the three verbs share: the checks before a run, and the answer after it."""

import json
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from typer import Exit

from hitch.errors import Code, HitchError
from hitch.handoff.folder import FOLDER
from hitch.handoff.plan import Plan
from hitch.handoff.state import Stop
from hitch_cli.handoff import consent
from hitch_cli.handoff.account import REASONS
from hitch_cli.handoff.orders import Orders
from hitch_cli.handoff.run import Run
from hitch_cli.handoff.site import Site
from hitch_cli.instance import Instance
from hitch_cli.terminal import answer, say


@contextmanager
def opened(folder: Path, orders: Orders, is_dry: bool) -> Iterator[Site]:
    site = Site.find(Instance.current(), folder)
    site.require_allowed()
    if not is_dry:
        consent.require_someone(orders)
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


def rehearse(site: Site, orders: Orders, plan: Plan, as_json: bool) -> None:
    launches = Run(site, orders, plan).show(plan)
    commands = {role: launch.argv for role, launch in launches.items()}
    fields = {"dryRun": True, "plan": plan.text, "planSha256": plan.sha256, "commands": commands}
    answer(as_json, fields, "A dry run: nothing was started.")


def carry_out(site: Site, orders: Orders, course: Callable[[Run], Stop]) -> Run:
    with site.turn() as lock:
        if lock is None:
            message = "Another handoff is running in this workspace."
            raise HitchError(Code.BUSY, message, "Wait for it, or end it with Ctrl+C there.")
        run = Run(site, orders, site.require_plan(), lock)
        if run.is_agreed(run.plan):
            run.carry_out(course)
        return run


def fields(run: Run) -> dict[str, object]:
    if run.state.stop_reason is None:
        return {"state": "declined", "stopReason": Stop.DECLINED, "planSha256": run.plan.sha256}
    own = {"planSha256": run.state.plan_hashes[0], "changedFiles": run.changed}
    return run.state.model_dump(mode="json") | own | {"outputFolder": str(run.home)}


def lines(run: Run) -> tuple[str, ...]:
    if (stop := run.state.stop_reason) is None:
        return ("Declined: nothing was run.",)
    return (
        f"Stopped after {run.state.iteration} iteration(s) ({stop}): {REASONS[stop]}",
        f"{len(run.changed)} file(s) changed. Status and diff: {run.site.location / FOLDER}",
        f"Output, for you alone: {run.home}",
    )


def conclude(run: Run, as_json: bool, more: Mapping[str, object] | None = None) -> None:
    """Unlike other failures, this one has a result to give as well."""
    stop, told = run.state.stop_reason or Stop.DECLINED, {**fields(run), **(more or {})}
    if stop.is_success:
        answer(as_json, told, *lines(run))
        return
    if as_json:
        error = {"code": Code.HANDOFF_FAILED, "message": REASONS[stop], "hint": lines(run)[-1]}
        print(json.dumps({"ok": False, "error": error, **told}), flush=True)
    else:
        say(*lines(run))
    raise Exit(1)
