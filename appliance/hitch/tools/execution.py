"""What has run."""

from typing import Literal

from pydantic import Field

from hitch.errors import Code, HitchError
from hitch.sandbox.jobs import history
from hitch.scopes import Scope
from hitch.tools.tool import Arguments, Call, tool
from hitch.values import Value


class SummaryArguments(Arguments):
    limit: int = Field(5, ge=1, le=50)


class OutputArguments(Arguments):
    action: Literal["list", "read"] = "list"
    id: str | None = Field(None, max_length=64)
    limit: int = Field(20, ge=1, le=50)


@tool("Latest test run", Scope.EXECUTION)
def test_status(call: Call, arguments: Arguments) -> Value:
    """How the latest test command ended, and whether files changed since. Runs nothing."""
    for run in call.latest_jobs(1, only_tests=True):
        return history.tests(call.workspace, call.services.gate.journal, run)
    return history.NoTests()


@tool("Latest commands", Scope.EXECUTION)
def execution_summary(call: Call, arguments: SummaryArguments) -> Value:
    """The latest commands, newest first, running jobs included."""
    runs = call.latest_jobs(arguments.limit + 1)
    return history.summary(runs, arguments.limit)


@tool("Recorded output", Scope.EXECUTION)
def execution_output(call: Call, arguments: OutputArguments) -> Value:
    """List the recorded output of commands, or read the one with `id`."""
    if arguments.id:
        return history.text(call.find_job(arguments.id))
    if arguments.action == "read":
        raise HitchError(Code.INVALID_ARGUMENTS, "read needs an id.", 'action="list" gives them.')
    runs = call.latest_jobs(arguments.limit + 1)
    return history.listing(runs, arguments.limit)
