"""Running commands."""

import asyncio
from concurrent.futures import Future
from typing import Annotated

from pydantic import Field

from hitch.policy.schema import Tier
from hitch.sandbox.report import Report
from hitch.sandbox.requests import Request
from hitch.scopes import Scope
from hitch.tools.tool import Arguments, Call, tool

Word = Annotated[str, Field(max_length=100_000, pattern=r"^[^\x00]*$")]


class RunCommand(Arguments):
    command: list[Word] = Field(min_length=1, max_length=4096)
    cwd: str = "."
    stdin: str = Field("", max_length=1_000_000)
    timeout_ms: int = Field(60_000, ge=100, le=3_600_000)
    keep_changes: bool = True


@tool("Run a command", Scope.RUN, Tier.WRITE_EXEC, destructive=True)
async def run_command(call: Call, arguments: RunCommand) -> Report:
    """Run an argv, such as ["pytest","-q"] or ["bash","-c","..."], in a fresh container that has
    the project around cwd, no network and no secrets. Files that it changes are then written to
    the workspace, but for git-ignored ones and those in `withheld`."""

    def submit() -> Future[Report]:
        cwd = call.workspace.resolve(arguments.cwd)
        request = Request(
            call.workspace,
            cwd,
            tuple(arguments.command),
            arguments.stdin,
            arguments.timeout_ms,
            arguments.keep_changes,
        )
        return call.services.commands.submit(request)

    return await asyncio.wrap_future(await asyncio.to_thread(submit))
