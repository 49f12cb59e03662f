import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from hitch.errors import Code, HitchError
from hitch_cli.terminal import answer, inert, note
from hitch_cli.verbs import Json

if TYPE_CHECKING:
    from hitch_cli.instance import Instance

# As timeout(1) has it.
TIMED_OUT = 124


def run(
    command: Annotated[list[str], Argument(metavar="-- ARGV...")],
    workspace: Annotated[
        str | None,
        Option(
            "--workspace", "-w", metavar="W", help="A name, id or folder. Default: the one here."
        ),
    ] = None,
    timeout: Annotated[
        int | None, Option(min=1, metavar="S", help="Seconds until it is killed. Default: 60.")
    ] = None,
    stdin: Annotated[bool, Option("--stdin", help="Pass on what is piped in.")] = False,
    as_json: Json = False,
) -> None:
    """Run a command in a sandbox, exactly as the model would.

    Its changes go through the same gate, and hitch exits with its code.

    \b
    Examples:
      hitch run -- pytest -q
      hitch run -w api --timeout 300 -- make check
      echo 'print(6 * 7)' | hitch run --stdin -- python
    """
    from hitch_cli.stack import Stack

    stack = Stack.current()
    owner = stack.owner()
    arguments: dict[str, object] = {"command": command, **_place(stack.instance, workspace)}
    if timeout:
        arguments["timeout_ms"] = timeout * 1000
    if stdin:
        arguments["stdin"] = _piped()
    result = owner.tool("run_command", arguments)
    if as_json:
        answer(as_json, result)
    else:
        _show(result)
    raise Exit(TIMED_OUT if result.get("timedOut") else result["exitCode"])


def _place(instance: "Instance", name: str | None) -> dict[str, str]:
    from hitch.settings import Registration
    from hitch_cli import registry, roots

    here = os.getcwd()
    if name is None:
        root = _implied_root(here, instance.config().roots)
    else:
        root = registry.named(name, registry.entries(instance)).root_path
    cwd = os.path.relpath(here, root) if roots.around(here, [root]) else os.curdir
    return {"workspace": Registration(root=root).id, "cwd": cwd}


def _implied_root(here: str, registered: tuple[str, ...]) -> str:
    from hitch_cli import roots

    if root := roots.around(here, registered):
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


def _show(result: dict[str, Any]) -> None:
    for stream, text in ((sys.stdout, result["stdout"]), (sys.stderr, result["stderr"])):
        # What hitch says next starts on a line of its own.
        ending = "\n" if text and not text.endswith("\n") and stream.isatty() else ""
        print(inert(text), end=ending, file=stream, flush=True)
    note(*_remarks(result))


def _remarks(result: dict[str, Any]) -> Iterator[str]:
    if result.get("truncated"):
        yield "hitch: part of the output was left out"
    if result.get("timedOut"):
        yield "hitch: the command ran out of time; --timeout gives it more"
    for change in result.get("changes", ()):
        yield f"hitch: {change['action']} {change['path']}"
    for entry in result.get("withheld", ()):
        yield f"hitch: withheld {entry['path']} ({entry['reason']})"
    if hint := result.get("hint"):
        yield f"hint: {hint}"
