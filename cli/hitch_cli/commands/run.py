import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Argument, BadParameter, Exit, Option

from hitch.common.errors import Code, HitchError
from hitch_cli.commands import Json
from hitch_cli.common.terminal import answer, escape_controls, note

if TYPE_CHECKING:
    from hitch_cli.deploy.instance import Instance

# As timeout(1) has it.
TIMED_OUT = 124
# As a shell has them.
INTERRUPTED = 130
KILLED = 137


def run(
    command: Annotated[list[str], Argument(metavar="-- ARGV...")],
    workspace: Annotated[
        str | None,
        Option(
            "--workspace", "-w", metavar="W", help="A name, id or folder. Default: the one here."
        ),
    ] = None,
    timeout: Annotated[
        int | None,
        Option(min=1, max=3600, metavar="S", help="Seconds until it is killed. Default: 60."),
    ] = None,
    stdin: Annotated[bool, Option("--stdin", help="Pass on what is piped in.")] = False,
    as_json: Json = False,
) -> None:
    """Run a command in a sandbox, exactly as the model would.

    Its changes go through the same gate, and hitch exits with its code. Ctrl+C stops it.

    \b
    Examples:
      hitch run -- pytest -q
      hitch run -w api --timeout 300 -- make check
      echo 'print(6 * 7)' | hitch run --stdin -- python
    """
    from hitch_cli.admin.jobs import run_and_follow
    from hitch_cli.deploy.stack import Stack

    stack = Stack.current()
    owner = stack.admin_client()
    arguments: dict[str, object] = {"command": command, **place_of(stack.instance, workspace)}
    if timeout:
        arguments["timeout_ms"] = timeout * 1000
    if stdin:
        arguments["stdin"] = _piped()
    if as_json:
        answer(as_json, result := run_and_follow(owner, arguments))
    else:
        screen = _OutputPrinter()
        result = run_and_follow(owner, arguments, screen.show)
        screen.end_line()
        note(*_remarks(result))
    raise Exit(_exit_code(result))


def place_of(instance: "Instance", name: str | None) -> dict[str, str]:
    from hitch.policy.settings import Registration
    from hitch_cli.admin import workspaces
    from hitch_cli.deploy import roots

    here = os.getcwd()
    if name is None:
        root = _implied_root(here, instance.config().roots)
    else:
        root = workspaces.find_workspace(name, workspaces.list_workspaces(instance)).root_path
    cwd = os.path.relpath(here, root) if roots.innermost(here, [root]) else os.curdir
    return {"workspace": Registration(root=root).id, "cwd": cwd}


def _implied_root(here: str, registered: tuple[str, ...]) -> str:
    from hitch_cli.deploy import roots

    if root := roots.innermost(here, registered):
        return root
    # Never the only workspace by default: `hitch run -- rm *` was meant for this folder.
    raise HitchError(
        Code.UNKNOWN_WORKSPACE,
        f"{here} is not in a workspace.",
        "Name one with -w, or add this folder with `hitch workspace add .`",
    )


def _piped() -> str:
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
        """What hitch says next starts on a line of its own."""
        if self._unfinished and self._unfinished.isatty():
            print(file=self._unfinished, flush=True)
        self._unfinished = None


def _remarks(result: dict[str, Any]) -> Iterator[str]:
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
    elif result["hint"]:
        yield f"hint: {result['hint']}"


def _exit_code(result: dict[str, Any]) -> int:
    if result["exitCode"] is not None:
        return int(result["exitCode"])
    return TIMED_OUT if result["timedOut"] else INTERRUPTED if result["stopped"] else KILLED
