"""Whether agents get a window, and which program opens it."""

import os
import shlex
import shutil
import sys
from typing import Literal

from hitch.errors import Code, HitchError
from hitch.values import Value
from hitch_cli.instance import Instance

_FILE = "window.json"
# They say where a window appears. The dispatcher may have been started from somewhere else.
_PLACES = ("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "TMUX", "TMUX_TMPDIR")


class Opener(Value):
    version: Literal[1] = 1
    name: Literal["tmux", "terminal"]
    # A script's path completes it.
    argv: tuple[str, ...]
    variables: dict[str, str]

    def environment(self, base: dict[str, str]) -> dict[str, str]:
        return {name: base[name] for name in base if name not in _PLACES} | self.variables


def chosen(instance: Instance) -> Opener | None:
    """None is headless."""
    return instance.read(_FILE, Opener, "Choose again with `hitch dispatch launch`.")


def choose(instance: Instance, opener: Opener | None) -> None:
    if opener:
        instance.write(_FILE, opener.model_dump_json(indent=2) + "\n")
    else:
        (instance.folder / _FILE).unlink(missing_ok=True)


def find(wanted: str | None) -> Opener:
    """Unless one is wanted: tmux from inside tmux, else a terminal, else tmux."""
    variables = {name: os.environ[name] for name in _PLACES if os.environ.get(name)}
    openers = [
        Opener(name="terminal", argv=_terminal(), variables=variables),
        Opener(name="tmux", argv=_tmux(), variables=variables),
    ]
    for opener in reversed(openers) if "TMUX" in variables else openers:
        if opener.argv and wanted in (None, opener.name):
            return opener
    raise HitchError(
        Code.INTERACTIVE_LAUNCH_FAILED,
        f"There is no {wanted or 'tmux and no terminal'} to open an agent in.",
        "Install tmux, or on a desktop set TERMINAL to a program that takes `-e PROGRAM`.",
    )


def _tmux() -> tuple[str, ...]:
    # Given two words or more, tmux starts them without a shell of its own.
    return _found("tmux", "new-session", "-d", "-n", "hitch", "/bin/sh")


def _terminal() -> tuple[str, ...]:
    try:
        named = shlex.split(os.environ.get("TERMINAL", ""))
    except ValueError as error:
        message = f"TERMINAL cannot be split: {error}."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Check its quotes.") from error
    if sys.platform == "darwin":
        return _found(*named, "-e") if named else _found("/usr/bin/open", "-a", "Terminal")
    has_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return _found(*named or ["x-terminal-emulator"], "-e") if has_screen else ()


def _found(*argv: str) -> tuple[str, ...]:
    program = shutil.which(argv[0])
    return (os.path.abspath(program), *argv[1:]) if program else ()
