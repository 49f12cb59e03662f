from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from hitch_cli.verbs import Json

Project = Annotated[
    Path,
    Option(
        "--workspace", "-w", metavar="DIR", show_default=False, help="The project, if not here."
    ),
]
Agent = Annotated[
    Literal["codex", "opencode", "pi", "custom"] | None, Option(help="Who carries the plan out.")
]
Model = Annotated[str | None, Option(metavar="NAME", help="The agent's model.")]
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
Timeout = Annotated[int, Option(min=1, max=86_400_000, metavar="N", help="For each program.")]
Yes = Annotated[bool, Option("--yes", help="Do not ask. Whoever can write a plan can then run it.")]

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
    from hitch_cli.handoff import session
    from hitch_cli.handoff.orders import Orders, Role
    from hitch_cli.handoff.run import once

    orders = Orders.given(agent, model, timeout_ms, yes, {Role.AGENT: command})
    with session.opened(workspace, orders, dry_run) as site:
        if dry_run:
            session.rehearse(site, orders, site.require_plan(), as_json)
        else:
            session.conclude(session.carry_out(site, orders, once), as_json)
