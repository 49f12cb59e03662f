from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from hitch_cli.verbs import Json
from hitch_cli.verbs import execute_handoff as shared


def loop_handoff(
    review_command: Annotated[
        str,
        Option(
            metavar="TEMPLATE",
            help="The reviewer. Also takes {{status_file}}, {{diff_file}}, {{log_file}}, "
            "{{tests_file}} and {{review_file}}.",
        ),
    ],
    workspace: shared.Project = Path(),
    agent: shared.Agent = None,
    model: shared.Model = None,
    command: shared.Command = None,
    run_tests: Annotated[
        str | None, Option(metavar="TEMPLATE", help="Runs before each review, on this machine.")
    ] = None,
    max_iters: Annotated[int, Option(min=1, max=50, metavar="N", help="Plans to run at most.")] = 3,
    stop_if_no_files_changed: Annotated[
        bool, Option("--stop-if-no-files-changed", help="Stop when the agent changes nothing.")
    ] = False,
    stop_if_same_diff: Annotated[
        bool, Option("--stop-if-same-diff", help="Stop when a diff comes a second time.")
    ] = False,
    dry_run: shared.DryRun = False,
    timeout_ms: shared.Timeout = shared.TIMEOUT_MS,
    yes: shared.Yes = False,
    as_json: Json = False,
) -> None:
    """Carry out the plan in .ai-bridge/, and have it reviewed, until it passes.

    The reviewer prints the line HITCH_REVIEW=PASS, or rewrites the plan and prints
    HITCH_REVIEW=FAIL. Each plan is shown and asked about. Everything runs outside the sandbox.

    \b
    Example:
      hitch loop-handoff --agent codex --run-tests pytest \\
        --review-command 'review {{plan_file}} {{diff_file}} {{tests_file}}'
    """
    from hitch.workspace.git.repository import repository_of
    from hitch_cli.handoff import session
    from hitch_cli.handoff.loop import Loop
    from hitch_cli.handoff.orders import Orders, Role

    commands = {Role.AGENT: command, Role.TESTS: run_tests, Role.REVIEWER: review_command}
    orders = Orders.given(agent, model, timeout_ms, yes, commands)
    loop = Loop(max_iters, stop_if_no_files_changed, stop_if_same_diff)
    with session.opened(workspace, orders, dry_run) as site:
        compares = stop_if_no_files_changed or stop_if_same_diff
        if compares and not repository_of(site.workspace, site.project):
            raise BadParameter("The --stop-if options compare diffs, so they need a repository.")
        if dry_run:
            session.rehearse(site, orders, site.require_plan(), as_json)
        else:
            session.conclude(session.carry_out(site, orders, loop), as_json)
