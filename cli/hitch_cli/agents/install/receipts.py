"""Records what hitch added to an agent, so that it removes that and nothing else.

The receipt is kept in the agent's home folder, which all instances of hitch share and which
outlives a state folder. It also tells hitch's copy of the `@chatgpt` skill from the owner's.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from hitch.common.errors import Code, HitchError
from hitch.common.files import write_atomically
from hitch.common.values import Value
from hitch_cli.agents.programs import LocalAgent

# Of the server entry or the skill. `outdated`: installing again would change it. `theirs`: hitch
# did not write it.
InstallState = Literal["absent", "current", "outdated", "theirs"]
SKILL_SOURCE = Path(__file__).with_name("SKILL.md")


class InstallReceipt(Value):
    version: Literal[1] = 1
    # The files and folders that hitch created.
    made: frozenset[Path] = frozenset()
    # How many of the tables above the entry hitch created.
    made_levels: int = 0
    # The text that hitch put in a blank JSON file, to hold the entry.
    seed: str = ""
    # The digest of the skill as hitch wrote it. A skill with another digest is the owner's.
    skill_sha256: str | None = None


def receipt_path(agent: LocalAgent) -> Path:
    return agent.home / ".hitch-receipt.json"


def read_receipt(agent: LocalAgent) -> InstallReceipt | None:
    try:
        return InstallReceipt.model_validate_json(receipt_path(agent).read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise HitchError(
            Code.STATE_UNREADABLE,
            f"{receipt_path(agent)} is damaged, or was written by a newer hitch.",
            "Delete it, with the agent's `hitch` server and `chatgpt` skill, and install again.",
        ) from error


def write_receipt(agent: LocalAgent, receipt: InstallReceipt) -> None:
    if read_receipt(agent) != receipt:
        replace_file(receipt_path(agent), receipt.model_dump_json(indent=2).encode() + b"\n")


def skill_path(agent: LocalAgent) -> Path:
    return agent.home / "skills/chatgpt/SKILL.md"


def skill_state(agent: LocalAgent, receipt: InstallReceipt) -> InstallState:
    file = skill_path(agent)
    if not os.path.lexists(file):
        return "absent"
    if not file.is_file() or file_sha256(file) != receipt.skill_sha256:
        return "theirs"
    return "current" if receipt.skill_sha256 == file_sha256(SKILL_SOURCE) else "outdated"


def file_sha256(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def replace_file(path: Path, content: bytes) -> None:
    """Writes one of an agent's files atomically. A symlink, its mode and its owner are kept."""
    write_atomically(Path(os.path.realpath(path)), content, keep_access=True)


def missing_paths(*paths: Path) -> set[Path]:
    """Returns those of the paths, and of their parents, that do not exist."""
    return {each for path in paths for each in (path, *path.parents) if not each.exists()}


def remove_empty(paths: Iterable[Path]) -> None:
    for path in sorted(paths, reverse=True):
        with suppress(OSError):  # It is gone, or holds something of the owner's by now.
            if path.is_dir():
                path.rmdir()
            elif not path.stat().st_size:
                path.resolve().unlink()
