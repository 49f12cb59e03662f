"""Commands that hand a plan to a local agent, and that export context for a model with no tools."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from hitch.common.errors import Code, HitchError
from hitch_cli.commands import Json
from hitch_cli.common.terminal import answer, note

Project = Annotated[
    Path,
    Option(
        "--workspace",
        "-w",
        metavar="DIR",
        show_default=False,
        help="The project's folder. Default: the current one.",
    ),
]
Agent = Annotated[
    Literal["codex", "opencode", "pi", "custom"] | None,
    Option(help="The agent that carries out the plan."),
]
Model = Annotated[str | None, Option(metavar="NAME", help="The model that the agent should use.")]
Command = Annotated[
    str | None,
    Option(
        metavar="TEMPLATE",
        help="Your own command, with {{plan_file}}, {{plan_text}}, {{model}} or {{root}}.",
    ),
]
DryRun = Annotated[
    bool, Option("--dry-run", help="Show the plan and the command, and run nothing.")
]
Timeout = Annotated[
    int,
    Option(
        min=1, max=86_400_000, metavar="N", help="The time limit for each program, in milliseconds."
    ),
]
Yes = Annotated[
    bool, Option("--yes", help="Do not ask. Anyone who can write a plan can then run it.")
]

TIMEOUT_MS = 600_000


def execute_handoff(
    workspace: Project = Path(),
    agent: Agent = None,
    model: Model = None,
    command: Command = None,
    dry_run: DryRun = False,
    timeout_ms: Timeout = TIMEOUT_MS,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Have a local agent carry out the plan in .ai-bridge/.

    Shows the plan and the command, and asks. The agent runs on this machine, outside the sandbox.

    \b
    Examples:
      hitch execute-handoff --agent codex
      hitch execute-handoff --command 'my-agent {{plan_file}}' --dry-run
    """
    from hitch_cli.agents.handoff import execution
    from hitch_cli.agents.handoff.options import HandoffOptions, HandoffRole
    from hitch_cli.agents.handoff.run import implement_once

    options = HandoffOptions.parse(agent, model, timeout_ms, yes, {HandoffRole.AGENT: command})
    with execution.open_project(workspace, options, dry_run) as project:
        execution.execute_plan(project, options, implement_once, dry_run, as_json)


def watch_handoff(
    workspace: Project = Path(),
    agent: Agent = None,
    model: Model = None,
    command: Command = None,
    once: Annotated[bool, Option("--once", help="Run the plan if it is new, then end.")] = False,
    poll_interval_ms: Annotated[
        int,
        Option(
            min=10, max=3_600_000, metavar="N", help="How often to check the plan, in milliseconds."
        ),
    ] = 2000,
    debounce_ms: Annotated[
        int,
        Option(
            min=0,
            max=3_600_000,
            metavar="N",
            help="How long a plan must stay unchanged to run, in milliseconds.",
        ),
    ] = 500,
    state_file: Annotated[
        Path | None, Option(metavar="FILE", help="The file that records which plans were started.")
    ] = None,
    dry_run: DryRun = False,
    timeout_ms: Timeout = TIMEOUT_MS,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Run each new plan in .ai-bridge/ once, until Ctrl+C.

    Shows each plan and the command, and asks. The agent runs on this machine, outside the sandbox.

    \b
    Example:
      hitch watch-handoff --agent opencode -w ~/code/app
    """
    from hitch_cli.agents.handoff import execution
    from hitch_cli.agents.handoff.options import HandoffOptions, HandoffRole
    from hitch_cli.agents.handoff.project import StartedPlans
    from hitch_cli.agents.handoff.watcher import PlanWatcher

    options = HandoffOptions.parse(agent, model, timeout_ms, yes, {HandoffRole.AGENT: command})
    with execution.open_project(workspace, options, dry_run) as project:
        started = StartedPlans(state_file.expanduser()) if state_file else StartedPlans.at(project)
        watcher = PlanWatcher(
            project, options, started, poll_interval_ms / 1000, debounce_ms / 1000
        )
        if dry_run and (plan := watcher.new_plan()):
            execution.print_dry_run(project, options, plan, as_json)
        elif once and not dry_run and (run := watcher.run_next()):
            execution.print_result(run, as_json, {"runs": [execution.result_fields(run)]})
        elif once or dry_run:
            message = "There is no new plan. `hitch execute-handoff` runs an old one again."
            answer(as_json, {"runs": []}, message)
        else:
            runs = []
            with suppress(KeyboardInterrupt):
                for run in watcher.runs():
                    runs.append(execution.result_fields(run))
                    note(*execution.result_lines(run))
            answer(as_json, {"runs": runs}, f"Stopped watching, after {len(runs)} plan(s).")


def loop_handoff(
    review_command: Annotated[
        str,
        Option(
            metavar="TEMPLATE",
            help="The reviewer's command. It takes the placeholders of --command, and also "
            "{{status_file}}, {{diff_file}}, {{log_file}}, {{tests_file}} and {{review_file}}.",
        ),
    ],
    workspace: Project = Path(),
    agent: Agent = None,
    model: Model = None,
    command: Command = None,
    run_tests: Annotated[
        str | None,
        Option(
            metavar="TEMPLATE", help="A test command to run on this machine before each review."
        ),
    ] = None,
    max_iters: Annotated[
        int, Option(min=1, max=50, metavar="N", help="The most plans to run.")
    ] = 3,
    stop_if_no_files_changed: Annotated[
        bool, Option("--stop-if-no-files-changed", help="Stop when the agent changes nothing.")
    ] = False,
    stop_if_same_diff: Annotated[
        bool,
        Option("--stop-if-same-diff", help="Stop when the agent produces the same diff again."),
    ] = False,
    dry_run: DryRun = False,
    timeout_ms: Timeout = TIMEOUT_MS,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Carry out the plan in .ai-bridge/ and have it reviewed, until it passes.

    The reviewer prints the line HITCH_REVIEW=PASS, or rewrites the plan and prints
    HITCH_REVIEW=FAIL. hitch shows each plan and asks. Everything runs outside the sandbox.

    \b
    Example:
      hitch loop-handoff --agent codex --run-tests pytest \\
        --review-command 'review {{plan_file}} {{diff_file}} {{tests_file}}'
    """
    from hitch.git.repository import find_repository
    from hitch_cli.agents.handoff import execution
    from hitch_cli.agents.handoff.loop import ReviewLoop
    from hitch_cli.agents.handoff.options import HandoffOptions, HandoffRole

    commands = {
        HandoffRole.AGENT: command,
        HandoffRole.TESTS: run_tests,
        HandoffRole.REVIEWER: review_command,
    }
    options = HandoffOptions.parse(agent, model, timeout_ms, yes, commands)
    loop = ReviewLoop(max_iters, stop_if_no_files_changed, stop_if_same_diff)
    with execution.open_project(workspace, options, dry_run) as project:
        compares = stop_if_no_files_changed or stop_if_same_diff
        if compares and not find_repository(project.workspace, project.project):
            raise BadParameter("The --stop-if options compare diffs, so they need a repository.")
        execution.execute_plan(project, options, loop, dry_run, as_json)


def export_pro_context(
    paths: Annotated[
        list[str] | None, Argument(metavar="[PATH]...", help="Files and folders to include.")
    ] = None,
    workspace: Project = Path(),
    glob: Annotated[
        str | None,
        Option(
            metavar="PATTERN", help="From folders, take only matching files, such as *.{ts,tsx}."
        ),
    ] = None,
    task: Annotated[
        str, Option(metavar="TEXT", help="The task, which is written into the bundle.")
    ] = "",
    diff: Annotated[bool, Option(help="Include the uncommitted changes.")] = True,
    max_bytes: Annotated[
        int | None, Option(metavar="N", help="The bundle's largest size in bytes. Default: 400000.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Bundle files and the diff into one file, for a model that cannot call tools.

    Writes .ai-bridge/pro-context.md. Files that the policy hides are left out.

    \b
    Examples:
      hitch export-pro-context src/login.py tests --task 'Why does the login loop?'
      hitch export-pro-context --glob '*.py' --no-diff
    """
    from hitch.tools.framework.tool_io import validate_arguments
    from hitch.toolsets.handoff.bundle import BundleOptions, build_bundle
    from hitch.toolsets.handoff.folder import HANDOFF_FOLDER, HandoffFile
    from hitch_cli.agents.handoff.project import HandoffProject
    from hitch_cli.deploy.instance import Instance

    project = HandoffProject.find(Instance.current(), workspace)
    here = Path(project.workdir.folder.location)
    given = {"paths": [str(here / path) for path in paths or ()], "glob": glob, "task": task}
    bundle_options = validate_arguments(
        "A bundle", BundleOptions, given | {"include_diff": diff, "max_bytes": max_bytes}
    )
    data, contents = build_bundle(project.workspace, project.project, bundle_options)
    if paths and contents.omitted and not contents.files:
        message = f"Nothing that you named can be exported. {contents.omitted[0].reason}"
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Name files that the model may read.")
    record = project.write_context(data)
    file = project.location / HANDOFF_FOLDER / HandoffFile.CONTEXT
    more = contents.total_omitted - len(contents.omitted)
    answer(
        as_json,
        contents.model_dump() | {"path": str(file), "changeId": record.id if record else None},
        f"Wrote {file}: {contents.files} file(s), {contents.size_bytes:,} bytes.",
        *(f"Not whole, or left out: {each.path}: {each.reason}" for each in contents.omitted),
        *([f"And {more} more."] if more else []),
    )
