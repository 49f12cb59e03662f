"""What tells an agent how to start `hitch control-plane`, in each agent's own terms."""

import os
from importlib.metadata import files
from typing import Any

from hitch.bundle import BUNDLE
from hitch.errors import Code, HitchError
from hitch_cli import instance
from hitch_cli.agents.known import Agent

NAME = "hitch"
# A clone's first start after an upgrade installs its new pins.
START_SECONDS = 120
# The longest wait is 600 s, and the browser may have to start and send before it.
CALL_SECONDS = 900
# Written down, since Codex hides its environment from a server, and an agent that was started
# from a desktop never had the shell's. None of them is a secret.
_WRITTEN = (
    *(instance.VARIABLE, "HITCH_BASE_IMAGE", "HITCH_BROWSER_DRIVER", "HITCH_BROWSER_SITE"),
    *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "XDG_STATE_HOME", "XDG_CACHE_HOME"),
)
# A proxy's address can hold a password, so Codex is only told to hand these on.
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")

Entry = dict[str, Any]


def wanted(agent: Agent, present: Entry) -> Entry:
    """Whatever else the owner has set in the `present` entry stays, longer timeouts included."""
    program, arguments = _program(), _arguments(agent)
    start: Entry = {"command": program, "args": arguments}
    usual: Entry
    match agent.name:
        case "codex":
            key = "env"
            usual = {
                "startup_timeout_sec": START_SECONDS,
                "tool_timeout_sec": CALL_SECONDS,
                "env_vars": [*_PROXIES, *map(str.upper, _PROXIES)],
            }
        case "opencode":
            key, start = "environment", {"type": "local", "command": [program, *arguments]}
            usual = {"enabled": True, "timeout": CALL_SECONDS * 1000}
        case _:
            key, usual = "env", {}
    theirs = present[key] if isinstance(present.get(key), dict) else {}
    variables = {name: theirs[name] for name in theirs if name not in _WRITTEN} | _variables()
    return start | usual | present | start | {key: variables}


def command(entry: object) -> list[object]:
    match entry:
        case {"command": [*words]}:
            return words
        case {"command": program, "args": [*arguments]}:
            return [program, *arguments]
    return []


def starts_control_plane(entry: object) -> bool:
    return command(entry)[1:2] == ["control-plane"]


def _arguments(agent: Agent) -> list[str]:
    # No workspace: the server takes it from the folder in which the agent starts it.
    return ["control-plane", "--harness", agent.name]


def _program() -> str:
    """A path that needs no PATH, and that an upgrade leaves where it is."""
    if (script := BUNDLE / "scripts/hitch").is_file():
        return str(script)
    for file in files("hitch-appliance") or ():
        if file.match("bin/hitch"):
            return os.path.abspath(str(file.locate()))
    hint = "Install hitch with `pipx install` or `uv tool install`, or run it from a clone."
    raise HitchError(Code.PROGRAM_MISSING, "This installation has no `hitch` program.", hint)


def _variables() -> dict[str, str]:
    variables = {name: os.environ[name] for name in _WRITTEN if os.environ.get(name)}
    if instance.VARIABLE in variables:  # A relative one would name another instance in each folder.
        variables[instance.VARIABLE] = str(instance.Instance.current().folder)
    return variables
