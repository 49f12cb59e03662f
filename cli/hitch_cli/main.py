"""The entry point: the verbs, and the one place where a failure is reported."""

import atexit
import gc
import json
import os
import sys
from importlib import import_module
from itertools import takewhile
from pkgutil import iter_modules

import typer

from hitch import __version__
from hitch.errors import Code, HitchError
from hitch_cli import verbs
from hitch_cli.terminal import inert, note, say

HELP = """Let ChatGPT work on your repositories, with every command in a disposable container.

\b
Examples:
  hitch up -w ~/code/app     serve a folder (a bare `hitch` is `hitch up`)
  hitch run -- pytest -q     run a command as the model would
  hitch off                  revoke every grant and stop
"""
_EXIT_CODES = {Code.INVALID_ARGUMENTS: 2, Code.INTERRUPTED: 130}

# Whatever follows the program's name is the program's own.
_SETTINGS = {"run": {"allow_interspersed_args": False}}


def application(asked: str = "") -> typer.Typer:
    """With the verb that was asked for alone, if there is one, since each takes time to load."""
    app = typer.Typer(
        help=HELP,
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    names = {found.name.replace("_", "-"): found.name for found in iter_modules(verbs.__path__)}
    # dispatch_watch.py adds to the verbs of dispatch.py.
    family = [verb for verb in names if f"{verb}-".startswith(f"{asked}-")]
    for verb in family if asked in names else sorted(names, key=lambda each: each != "up"):
        _register(app, verb, names[verb])
    return app


def _register(app: typer.Typer, verb: str, name: str) -> None:
    """A verb's file holds a function of its name, or an `app` with verbs of its own."""
    module = import_module(f"{verbs.__name__}.{name}")
    if hasattr(module, "app"):
        app.add_typer(module.app, name=verb)
    elif hasattr(module, name):
        app.command(verb, context_settings=_SETTINGS.get(name))(getattr(module, name))


def main() -> int:
    # Nearly all that a command allocates comes from its imports. Looking through that for
    # garbage, on the way in and again on the way out, would only cost time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    arguments = sys.argv[1:]
    if arguments == ["--version"]:
        say(f"hitch {__version__}")
        return 0
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help")):
        arguments = ["up", *arguments]
    try:
        return _invoke(arguments)
    except BrokenPipeError:
        # Or Python would complain as it flushes what is left.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (Exception, KeyboardInterrupt) as problem:
        as_json = "--json" in takewhile(lambda word: word != "--", arguments)
        return _fail(_explained(problem), as_json)


def _invoke(arguments: list[str]) -> int:
    """Without Typer's own `main`, which would report some failures in its own way."""
    command = typer.main.get_group(application(arguments[0]))
    try:
        with command.make_context("hitch", arguments) as context:
            command.invoke(context)
    except typer.Exit as done:
        return done.exit_code
    return 0


def _explained(problem: BaseException) -> HitchError:
    from docker.errors import DockerException
    from requests import RequestException

    match problem:
        case HitchError():
            return problem
        case KeyboardInterrupt() | EOFError() | typer.Abort():
            return HitchError(Code.INTERRUPTED, "Interrupted.", "`hitch status` shows what runs.")
        case typer.TyperException():
            verb = getattr(getattr(problem, "ctx", None), "command_path", "hitch")
            return HitchError(
                Code.INVALID_ARGUMENTS, problem.format_message(), f"See `{verb} --help`."
            )
        case DockerException() | RequestException():
            message = f"Docker failed: {getattr(problem, 'explanation', None) or problem}"
            return HitchError(Code.ENGINE_FAILED, message, "Check `docker info`, then try again.")
        case OSError():
            hint = "Check that the path exists, that you may use it, and that its disk has room."
            return HitchError(Code.STATE_UNREADABLE, str(problem), hint)
    return _fault(problem)


def _fault(problem: BaseException) -> HitchError:
    import traceback

    sys.stderr.write(inert("".join(traceback.format_exception(problem))))
    message = f"hitch failed unexpectedly ({type(problem).__name__})."
    return HitchError(Code.INTERNAL_ERROR, message, "Please report it, with the trace above.")


def _fail(error: HitchError, as_json: bool) -> int:
    if as_json:
        details = {"code": error.code, "message": error.message, "hint": error.hint}
        print(json.dumps({"ok": False, "error": details}))
    else:
        note(f"hitch: {error.message}", f"hint: {error.hint}")
    return _EXIT_CODES.get(error.code, 1)
