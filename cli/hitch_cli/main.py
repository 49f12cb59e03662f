"""The entry point: loads the requested command, runs it, and reports any failure.

Only modules that Python has already loaded are imported at the top. The rest wait until `main` can
catch Ctrl+C, and until it is known that the command needs them.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import typer

    from hitch.common.errors import HitchError

HELP = """Let ChatGPT work on your repositories, with every command in a disposable container.

\b
Examples:
  hitch up -w ~/code/app     serve a folder (a bare `hitch` is `hitch up`)
  hitch run -- pytest -q     run a command as the model would
  hitch off                  revoke every grant and stop
"""
_EXIT_CODES = {"INVALID_ARGUMENTS": 2, "INTERRUPTED": 130}

# The commands of each module in `commands`. A command is the function of its name there, or the
# group `NAME_app`.
_COMMANDS = {
    "up": ["up"],
    "upgrade": ["upgrade"],
    "run": ["run"],
    "forward": ["forward"],
    "service": ["stop", "off", "restart", "status", "logs"],
    "access": ["pair", "clients", "token", "pause", "resume", "console", "mcp"],
    "review": ["approvals", "approve", "reject", "changes", "undo"],
    "drafts": ["drafts"],
    "audit": ["audit"],
    "env": ["env"],
    "policy": ["policy"],
    "workspace": ["workspace"],
    "tunnel": ["tunnel"],
    "toolsets": ["memory", "machine"],
    "setup": ["doctor", "images", "kubernetes", "compose"],
    "browser": ["browser", "login", "connector-setup"],
    "agents": ["agents"],
    "consult": ["control-plane", "record", "session"],
    "dispatch": ["dispatch"],
    "handoff": ["execute-handoff", "watch-handoff", "loop-handoff", "export-pro-context"],
}
_MODULES = {command: module for module, names in _COMMANDS.items() for command in names}

# Options after the program's name belong to that program.
_SETTINGS = {"run": {"allow_interspersed_args": False}}


def application(asked: str = "") -> "typer.Typer":
    """Returns the CLI with only the command that was asked for, if any: each takes time to load."""
    from importlib import import_module

    import typer

    app = typer.Typer(
        help=HELP,
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    everything = sorted(_MODULES, key=lambda command: (command != "up", command))
    for command in [asked] if asked in _MODULES else everything:
        module = import_module(f"hitch_cli.commands.{_MODULES[command]}")
        name = command.replace("-", "_")
        if group := getattr(module, f"{name}_app", None):
            app.add_typer(group, name=command)
        else:
            app.command(command, context_settings=_SETTINGS.get(command))(getattr(module, name))
    return app


def main() -> int:
    try:
        try:
            _prepare_process()
            return _run(sys.argv[1:])
        except BrokenPipeError:
            # Otherwise Python reports a second error when it flushes stdout at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except (Exception, KeyboardInterrupt) as problem:
            words = [*sys.argv[1:], "--"]
            return _report_failure(_as_hitch_error(problem), "--json" in words[: words.index("--")])
    except KeyboardInterrupt:  # While a failure was being reported.
        return _EXIT_CODES["INTERRUPTED"]


def _prepare_process() -> None:
    import atexit
    import gc
    import signal

    def repeat_interrupt(lost: "sys.UnraisableHookArgs") -> None:
        """Raises Ctrl+C again if it hit a finaliser, where Python would print it and go on."""
        if lost.exc_type is KeyboardInterrupt:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        else:
            usual_hook(lost)

    usual_hook, sys.unraisablehook = sys.unraisablehook, repeat_interrupt
    # Nearly all that a command allocates comes from its imports, so garbage collection during
    # start-up and at exit would only cost time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # `scripts/hitch` holds Ctrl+C back while Python starts.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def _run(arguments: list[str]) -> int:
    from hitch import __version__
    from hitch_cli.common.terminal import answer, say

    if arguments == ["--version"]:
        say(f"hitch {__version__}")
        return 0
    if arguments in (["status"], ["status", "--json"]):
        from hitch_cli.admin import quick_status, report

        if fields := quick_status.read_healthy_status():
            answer("--json" in arguments, fields, *report.full_status_lines(fields))
            return 0
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help")):
        arguments = ["up", *arguments]
    return _invoke(arguments)


def _invoke(arguments: list[str]) -> int:
    """Runs the command without Typer's `main`, which reports some failures in its own format."""
    import typer

    command = typer.main.get_group(application(arguments[0]))
    try:
        with command.make_context("hitch", arguments) as context:
            command.invoke(context)
    except typer.Exit as done:
        return done.exit_code
    return 0


def _as_hitch_error(problem: BaseException) -> "HitchError":
    from hitch.common.errors import Code, HitchError

    if isinstance(problem, HitchError):
        return problem
    interrupted = HitchError(Code.INTERRUPTED, "Interrupted.", "`hitch status` shows what runs.")
    # Before the imports below, which Ctrl+C may have left half done.
    if _is_interrupt(problem):
        return interrupted

    import typer
    from docker.errors import DockerException
    from requests import RequestException

    match problem:
        case EOFError() | typer.Abort():
            return interrupted
        case typer.TyperException():
            command = getattr(getattr(problem, "ctx", None), "command_path", "hitch")
            return HitchError(
                Code.INVALID_ARGUMENTS, problem.format_message(), f"See `{command} --help`."
            )
        case DockerException() | RequestException():
            message = f"Docker failed: {getattr(problem, 'explanation', None) or problem}"
            return HitchError(Code.ENGINE_FAILED, message, "Check `docker info`, then try again.")
        case OSError():
            hint = "Check that the path exists, that you may use it, and that its disk has room."
            return HitchError(Code.STATE_UNREADABLE, str(problem), hint)
    return _internal_error(problem)


def _is_interrupt(problem: BaseException | None) -> bool:
    """Also finds a Ctrl+C that Python or pydantic has turned into another error."""
    if problem is None:
        return False
    is_named = "KeyboardInterrupt" in f"{type(problem).__name__} {problem}"
    return is_named or _is_interrupt(problem.__cause__ or problem.__context__)


def _internal_error(problem: BaseException) -> "HitchError":
    import traceback

    from hitch.common.errors import Code, HitchError
    from hitch_cli.common.terminal import escape_controls

    sys.stderr.write(escape_controls("".join(traceback.format_exception(problem))))
    message = f"hitch failed unexpectedly ({type(problem).__name__})."
    return HitchError(Code.INTERNAL_ERROR, message, "Please report it, with the trace above.")


def _report_failure(error: "HitchError", as_json: bool) -> int:
    import json

    from hitch_cli.common.terminal import failure_fields, note_error

    if as_json:
        print(json.dumps(failure_fields(error)))
    else:
        note_error(error)
    return _EXIT_CODES.get(error.code, 1)
