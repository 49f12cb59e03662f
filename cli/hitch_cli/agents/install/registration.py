"""MERGED: write one docstring for this file.

What tells an agent how to start `hitch control-plane`, in each agent's own terms.

Adding hitch's server and skill to one agent, and taking them back.

How hitch stands with an agent: for the verbs `agents`, `up` and `doctor`.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import files
from pathlib import Path
from typing import Any

from hitch.common.errors import Code, HitchError
from hitch.common.locations import BUNDLE
from hitch.common.values import Omissible, Value
from hitch_cli.agents.install import receipts
from hitch_cli.agents.install.config_file import AgentConfigFile
from hitch_cli.agents.install.receipts import InstallReceipt, InstallState
from hitch_cli.agents.programs import LocalAgent
from hitch_cli.deploy import instance

SERVER_NAME = "hitch"
# A clone's first start after an upgrade installs its new pins.
START_SECONDS = 120
# The longest wait is 600 s, and the browser may have to start and send before it.
CALL_SECONDS = 900
# Written down, since Codex hides its environment from a server, and an agent that was started
# from a desktop never had the shell's. None of them is a secret.
_COPIED_VARIABLES = (
    *(
        instance.STATE_DIR_VARIABLE,
        "HITCH_BASE_IMAGE",
        "HITCH_BROWSER_DRIVER",
        "HITCH_BROWSER_SITE",
    ),
    *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "XDG_STATE_HOME", "XDG_CACHE_HOME"),
)
# A proxy's address can hold a password, so Codex is only told to hand these on.
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")

ServerEntry = dict[str, Any]


def wanted_entry(agent: LocalAgent, present: ServerEntry) -> ServerEntry:
    """Whatever else the owner has set in the `present` entry stays, longer timeouts included."""
    program, arguments = _hitch_program(), _arguments(agent)
    start: ServerEntry = {"command": program, "args": arguments}
    usual: ServerEntry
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
    variables = {
        name: theirs[name] for name in theirs if name not in _COPIED_VARIABLES
    } | _copied_variables()
    return start | usual | present | start | {key: variables}


def entry_command(entry: object) -> list[object]:
    match entry:
        case {"command": [*words]}:
            return words
        case {"command": program, "args": [*arguments]}:
            return [program, *arguments]
    return []


def starts_control_plane(entry: object) -> bool:
    return entry_command(entry)[1:2] == ["control-plane"]


def _arguments(agent: LocalAgent) -> list[str]:
    # No workspace: the server takes it from the folder in which the agent starts it.
    return ["control-plane", "--harness", agent.name]


def _hitch_program() -> str:
    """A path that needs no PATH, and that an upgrade leaves where it is."""
    if (script := BUNDLE / "scripts/hitch").is_file():
        return str(script)
    for file in files("hitch-appliance") or ():
        if file.match("bin/hitch"):
            return os.path.abspath(str(file.locate()))
    hint = "Install hitch with `pipx install` or `uv tool install`, or run it from a clone."
    raise HitchError(Code.PROGRAM_MISSING, "This installation has no `hitch` program.", hint)


def _copied_variables() -> dict[str, str]:
    variables = {name: os.environ[name] for name in _COPIED_VARIABLES if os.environ.get(name)}
    if (
        instance.STATE_DIR_VARIABLE in variables
    ):  # A relative one would name another instance in each folder.
        variables[instance.STATE_DIR_VARIABLE] = str(instance.Instance.current().folder)
    return variables


# OpenCode itself rewrites a file that names no schema.
_SEEDS = {
    "opencode": '{\n  "$schema": "https://opencode.ai/config.json"\n}\n',
    "zcode": "{\n}\n",
}


def read_agent_config(agent: LocalAgent) -> AgentConfigFile:
    """The file that has an entry of hitch's name, or else the one in which it would go."""
    configs = [AgentConfigFile.read(path, (*agent.servers, SERVER_NAME)) for path in agent.configs]
    return min(configs, key=lambda config: (config.entry is None, not config.path.exists()))


def is_ours(agent: LocalAgent, config: AgentConfigFile) -> bool:
    return receipts.receipt_path(agent).exists() and starts_control_plane(config.entry)


def register_hitch(agent: LocalAgent) -> None:
    config, earlier = read_agent_config(agent), receipts.read_receipt(agent)
    if config.entry is not None and not is_ours(agent, config):
        raise HitchError(
            Code.CONFLICT,
            f"{config.path} has a server named {SERVER_NAME} that hitch did not put there.",
            "Rename or delete it, and run this again.",
        )
    config, record = _add_entry(agent, config, earlier or InstallReceipt())
    needs_skill = receipts.skill_state(agent, record) in ("absent", "outdated")
    made = receipts.missing_paths(config.path, receipts.skill_path(agent).parent)
    record = record.model_copy(update={"made": record.made | made})
    try:
        config.path.parent.mkdir(parents=True, exist_ok=True)
        # First, so that an interrupted installation can be finished or removed.
        receipts.write_receipt(agent, record)
        config.save()
    except (HitchError, OSError):
        if not earlier:
            with suppress(OSError):
                _remove_leftovers(agent, config.path, record)
        raise
    if needs_skill:
        receipts.skill_path(agent).parent.mkdir(parents=True, exist_ok=True)
        receipts.replace_file(receipts.skill_path(agent), receipts.SKILL_SOURCE.read_bytes())
        receipts.write_receipt(
            agent,
            record.model_copy(update={"skill_sha256": receipts.file_sha256(receipts.SKILL_SOURCE)}),
        )


def unregister_hitch(agent: LocalAgent) -> None:
    if (record := receipts.read_receipt(agent)) is None:
        return
    config = read_agent_config(agent)
    if is_ours(agent, config):
        config = config.without_entry(record.made_levels)
        if config.text.endswith(record.seed) and not config.text.removesuffix(record.seed).strip():
            config = replace(config, text=config.text.removesuffix(record.seed))
        config.save()
    if receipts.skill_state(agent, record) in ("current", "outdated"):
        receipts.skill_path(agent).unlink()
    _remove_leftovers(agent, config.path, record)


def _add_entry(
    agent: LocalAgent, config: AgentConfigFile, record: InstallReceipt
) -> tuple[AgentConfigFile, InstallReceipt]:
    wanted = wanted_entry(agent, config.entry or {})
    if config.entry == wanted:
        return config, record
    if config.entry is not None:
        return config.without_entry(0).with_entry(wanted), record
    seed = "" if config.text.strip() else _SEEDS.get(agent.name, "").replace("\n", config.newline)
    config = replace(config, text=config.text + seed)
    record = record.model_copy(update={"seed": seed, "made_levels": config.missing_levels})
    return config.with_entry(wanted), record


def _remove_leftovers(agent: LocalAgent, config: Path, record: InstallReceipt) -> None:
    receipts.receipt_path(agent).unlink(missing_ok=True)
    # Whatever a receipt says, only these can be hitch's.
    receipts.remove_empty(
        record.made & {config, *config.parents, *receipts.skill_path(agent).parents}
    )


class InstallProblem(Value):
    code: Code
    message: str
    hint: str


class InstallStatus(Value):
    name: str
    found: bool
    config: Omissible[str] = None
    server: Omissible[InstallState] = None
    skill: Omissible[InstallState] = None
    error: Omissible[InstallProblem] = None

    @property
    def summary(self) -> str:
        if self.error:
            return "failed"
        if not self.found:
            return "not found"
        return f"server {self.server}, skill {self.skill}  ({self.config})"


def install_status(
    agent: LocalAgent, after: Callable[[LocalAgent], None] = lambda _: None
) -> InstallStatus:
    """A failure is part of the answer, so that one agent's does not hold up the others."""
    try:
        after(agent)
        config = read_agent_config(agent)
        server: InstallState = "absent" if config.entry is None else "theirs"
        if is_ours(agent, config):
            server = "current" if config.entry == wanted_entry(agent, config.entry) else "outdated"
        return InstallStatus(
            name=agent.name,
            found=agent.is_found,
            config=str(config.path),
            server=server,
            skill=receipts.skill_state(
                agent, receipts.read_receipt(agent) or receipts.InstallReceipt()
            ),
        )
    except HitchError as error:
        problem = InstallProblem(code=error.code, message=error.message, hint=error.hint)
    except OSError as error:
        hint = f"Check that you may read and write {agent.home}, and that its disk has room."
        problem = InstallProblem(code=Code.WRITE_FAILED, message=f"{error}.", hint=hint)
    return InstallStatus(name=agent.name, found=agent.is_found, error=problem)


def error_lines(standings: list[InstallStatus]) -> Iterator[str]:
    for each in standings:
        if each.error:
            yield from (f"hitch: {each.error.message}", f"hint: {each.error.hint}")
