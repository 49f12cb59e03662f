"""The `@chatgpt` skill, in an agent's own folder of skills."""

import hashlib
import os
from pathlib import Path

from hitch_cli.agents.known import Agent
from hitch_cli.agents.receipt import Receipt, State

SOURCE = Path(__file__).with_name("SKILL.md")


def path(agent: Agent) -> Path:
    return agent.home / "skills/chatgpt/SKILL.md"


def state(agent: Agent, receipt: Receipt) -> State:
    file = path(agent)
    if not os.path.lexists(file):
        return "absent"
    if not file.is_file() or sha256(file) != receipt.skill_sha256:
        return "theirs"
    return "current" if receipt.skill_sha256 == sha256(SOURCE) else "outdated"


def sha256(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
