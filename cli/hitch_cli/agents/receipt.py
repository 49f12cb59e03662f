"""What hitch added to an agent, so that it takes back that and nothing else.

It lies in the agent's home: every instance of hitch shares that, and it outlives a state folder.
"""

from pathlib import Path
from typing import Literal

from hitch.errors import Code, HitchError
from hitch.values import Value
from hitch_cli.agents import files
from hitch_cli.agents.known import Agent

# Of a server or a skill. `outdated`: installing again would change it. `theirs`: not hitch's.
State = Literal["absent", "current", "outdated", "theirs"]


class Receipt(Value):
    version: Literal[1] = 1
    # Files and folders that did not exist.
    made: frozenset[Path] = frozenset()
    # How many of the tables above the entry did not exist.
    made_levels: int = 0
    # What was put in a blank JSON file, for the entry to go into.
    seed: str = ""
    # Of the skill as hitch wrote it. A skill with another digest is the owner's.
    skill_sha256: str | None = None


def path(agent: Agent) -> Path:
    return agent.home / ".hitch-receipt.json"


def read(agent: Agent) -> Receipt | None:
    try:
        return Receipt.model_validate_json(path(agent).read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise HitchError(
            Code.STATE_UNREADABLE,
            f"{path(agent)} is damaged, or was written by a newer hitch.",
            "Delete it, with the agent's `hitch` server and `chatgpt` skill, and install again.",
        ) from error


def write(agent: Agent, receipt: Receipt) -> None:
    if read(agent) != receipt:
        files.replace(path(agent), receipt.model_dump_json(indent=2).encode() + b"\n")
