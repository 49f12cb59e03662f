import re
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from hitch_cli.control.c2c.notation import TASK_ID


def _agent_name(name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,31}", name):
        raise BadParameter("use up to 32 lower-case letters, digits, - and _.")
    return name


def task_id(name: str | None) -> str | None:
    if name is not None and not re.fullmatch(TASK_ID, name):
        raise BadParameter("use up to 64 letters and digits, with . _ - between.")
    return name


Iteration = Annotated[int, Option(min=0, max=999_999, metavar="N")]
Folder = Annotated[
    Path,
    Option(
        "--workspace",
        "-w",
        metavar="DIR",
        exists=True,
        file_okay=False,
        resolve_path=True,
        help="A folder in a workspace.",
    ),
]
Harness = Annotated[
    str | None,
    Option("--harness", "-H", metavar="NAME", callback=_agent_name, help="The agent's name."),
]


def control_plane(
    workspace: Folder = Path(),
    harness: Harness = None,
    browser_idle_minutes: Annotated[
        float | None,
        Option(min=0.01, max=1440, metavar="N", help="Close the browser when idle for so long."),
    ] = None,
) -> None:
    """Serve a local agent the tools that consult ChatGPT, on stdio.

    An agent starts this by itself: `hitch agents install` registers it.

    \b
    Examples:
      hitch control-plane --harness codex
    """
    import asyncio

    from hitch_cli.control.server import serve
    from hitch_cli.control.tool import Session
    from hitch_cli.instance import Instance

    session = Session(Instance.current(), workspace, harness or "agent", browser_idle_minutes)
    asyncio.run(serve(session))
