from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from hitch_cli.terminal import answer, note
from hitch_cli.verbs import Json
from hitch_cli.verbs import execute_handoff as shared


def watch_handoff(
    workspace: shared.Project = Path(),
    agent: shared.Agent = None,
    model: shared.Model = None,
    command: shared.Command = None,
    once: Annotated[bool, Option("--once", help="Run the plan if it is new, then end.")] = False,
    poll_interval_ms: Annotated[
        int, Option(min=10, max=3_600_000, metavar="N", help="Between looks at the plan.")
    ] = 2000,
    debounce_ms: Annotated[
        int, Option(min=0, max=3_600_000, metavar="N", help="How long a plan has to stay the same.")
    ] = 500,
    state_file: Annotated[
        Path | None, Option(metavar="FILE", help="Where the started plans are remembered.")
    ] = None,
    dry_run: shared.DryRun = False,
    timeout_ms: shared.Timeout = shared.TIMEOUT_MS,
    yes: shared.Yes = False,
    as_json: Json = False,
) -> None:
    """Run each new plan in .ai-bridge/ once, until Ctrl+C.

    Shows each plan and the command, and asks. The agent runs on this machine, outside the sandbox.

    \b
    Example:
      hitch watch-handoff --agent opencode -w ~/code/app
    """
    from hitch_cli.handoff import session
    from hitch_cli.handoff.orders import Orders, Role
    from hitch_cli.handoff.seen import Seen
    from hitch_cli.handoff.watcher import Watcher

    orders = Orders.given(agent, model, timeout_ms, yes, {Role.AGENT: command})
    with session.opened(workspace, orders, dry_run) as site:
        seen = Seen(state_file.expanduser()) if state_file else Seen.at(site)
        watcher = Watcher(site, orders, seen, poll_interval_ms / 1000, debounce_ms / 1000)
        if dry_run and (plan := watcher.waiting()):
            session.rehearse(site, orders, plan, as_json)
        elif once and not dry_run and (run := watcher.look()):
            session.conclude(run, as_json, {"runs": [session.fields(run)]})
        elif once or dry_run:
            said = "There is no new plan. `hitch execute-handoff` runs an old one again."
            answer(as_json, {"runs": []}, said)
        else:
            runs = []
            with suppress(KeyboardInterrupt):
                for run in watcher.runs():
                    runs.append(session.fields(run))
                    note(*session.lines(run))
            answer(as_json, {"runs": runs}, f"Stopped watching, after {len(runs)} plan(s).")
