"""The agents that hitch knows, and where each one lives on this machine."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hitch.errors import Code, HitchError


@dataclass(frozen=True)
class Agent:
    # Also the name of its program.
    name: str
    title: str
    home: Path
    # Under `home`. The agent reads them all, and the first one wins.
    config_names: tuple[str, ...]
    # The keys that lead to its table of MCP servers.
    servers: tuple[str, ...]

    @property
    def program(self) -> str | None:
        return shutil.which(self.name)

    @property
    def is_found(self) -> bool:
        return os.path.isdir(self.home) or self.program is not None

    @property
    def configs(self) -> tuple[Path, ...]:
        return tuple(self.home / name for name in self.config_names)


def every() -> tuple[Agent, ...]:
    codex = _folder("CODEX_HOME", "~/.codex")
    opencode = _folder("OPENCODE_CONFIG_DIR", _folder("XDG_CONFIG_HOME", "~/.config") / "opencode")
    zcode = _folder("ZCODE_HOME", "~/.zcode")
    return (
        Agent("codex", "Codex", codex, ("config.toml",), ("mcp_servers",)),
        Agent("opencode", "OpenCode", opencode, ("opencode.jsonc", "opencode.json"), ("mcp",)),
        Agent("zcode", "zcode", zcode, ("cli/config.json",), ("mcp", "servers")),
    )


def found() -> tuple[Agent, ...]:
    return tuple(agent for agent in every() if agent.is_found)


def named(names: Iterable[str]) -> tuple[Agent, ...]:
    agents = {agent.name: agent for agent in every()}
    try:
        return tuple(agents[name] for name in dict.fromkeys(map(str.lower, names)))
    except KeyError as error:
        message, hint = f"hitch knows no agent {error.args[0]}.", f"Name {' or '.join(agents)}."
        raise HitchError(Code.INVALID_ARGUMENTS, message, hint) from error


def _folder(variable: str, usual: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(os.environ.get(variable) or usual)))
