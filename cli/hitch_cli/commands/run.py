"""`hitch run`: runs a command in a sandbox, and prints its output and its changes."""

import sys
from collections.abc import Iterator
from typing import Annotated, Any, TextIO

from typer import Argument, BadParameter, Exit, Option

from hitch.common.errors import HitchError
from hitch_cli.admin.hints import reword_hint
from hitch_cli.commands import Json, Workspace
from hitch_cli.common.terminal import answer, escape_controls, note

# The exit code of timeout(1).
TIMED_OUT = 124
# The exit codes of a shell.
INTERRUPTED = 130
KILLED = 137


def run(
    command: Annotated[
        list[str], Argument(metavar="-- ARGV...", help="The program and its arguments.")
    ],
    workspace: Workspace = None,
    timeout: Annotated[
        int | None,
        Option(
            min=1, max=3600, metavar="S", help="Seconds until the command is killed. Default: 60."
        ),
    ] = None,
    stdin: Annotated[
        bool, Option("--stdin", help="Pass hitch's standard input to the command.")
    ] = False,
    connect_to: Annotated[
        str | None,
        Option(metavar="JOB", help="Share the localhost of this running job, to reach its server."),
    ] = None,
    draft: Annotated[
        str | None, Option(metavar="NAME", help="Run it in this draft, and not in your folder.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a command in a sandbox, exactly as the model would.

    Its changes to files are checked like the model's, and can be undone. hitch exits with the
    command's exit code. Ctrl+C stops the command.

    \b
    Examples:
      hitch run -- pytest -q
      hitch run -w api --timeout 300 -- make check
      echo 'print(6 * 7)' | hitch run --stdin -- python
      hitch run --connect-to job_3f9c2a71b0de -- curl -s localhost:8000
    """
    from hitch_cli.admin.jobs import run_and_follow
    from hitch_cli.admin.workspaces import command_target
    from hitch_cli.deploy.stack import Stack

    stack = Stack.current()
    admin = stack.admin_client()
    arguments: dict[str, object] = {"command": command, **command_target(stack.instance, workspace)}
    if timeout:
        arguments["timeout_ms"] = timeout * 1000
    if connect_to is not None:
        arguments["connect_to"] = connect_to
    if draft is not None:
        arguments["draft"] = draft
    if stdin:
        arguments["stdin"] = _read_stdin()
    if as_json:
        answer(as_json, result := run_and_follow(admin, arguments))
    else:
        printer = _OutputPrinter()
        try:
            result = run_and_follow(admin, arguments, printer.show)
        except HitchError as error:
            error.hint = reword_hint(error.hint) or "See `hitch run --help`."
            raise
        printer.end_line()
        note(*_summary_lines(result))
    raise Exit(_exit_code(result))


def _read_stdin() -> str:
    try:
        return sys.stdin.buffer.read().decode()
    except UnicodeDecodeError as error:
        raise BadParameter("--stdin takes UTF-8 text.") from error


class _OutputPrinter:
    def __init__(self) -> None:
        self._unfinished: TextIO | None = None

    def show(self, page: dict[str, Any]) -> None:
        if page["droppedBytes"]:
            self.end_line()
            note(f"hitch: {page['droppedBytes']:,} bytes of the output were left out")
        for stream, text in ((sys.stdout, page["stdout"]), (sys.stderr, page["stderr"])):
            if text:
                print(escape_controls(text), end="", file=stream, flush=True)
                self._unfinished = None if text.endswith("\n") else stream

    def end_line(self) -> None:
        """Ends an unfinished line, so that hitch's next message starts on its own."""
        if self._unfinished and self._unfinished.isatty():
            print(file=self._unfinished, flush=True)
        self._unfinished = None


def _summary_lines(result: dict[str, Any]) -> Iterator[str]:
    if result["stopped"]:
        yield "hitch: the command was stopped"
    for change in result["changes"]:
        yield f"hitch: {change['action']} {change['path']}"
    for entry in result["withheld"]:
        yield f"hitch: withheld {entry['path']} ({entry['reason']})"
    for waiting in {entry.get("approvalId") for entry in result["withheld"]} - {None}:
        yield f"hitch: to keep what waits, run `hitch approve {waiting}`"
    # The bridge's hint would say the same, in the model's terms.
    if result["timedOut"]:
        yield "hitch: the command ran out of time; --timeout gives it more"
    elif hint := reword_hint(result["hint"] or ""):
        yield f"hint: {hint}"


def _exit_code(result: dict[str, Any]) -> int:
    if result["exitCode"] is not None:
        return int(result["exitCode"])
    return TIMED_OUT if result["timedOut"] else INTERRUPTED if result["stopped"] else KILLED
