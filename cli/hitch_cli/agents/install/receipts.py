"""MERGED: write one docstring for this file.

Writing among another program's files.

What hitch added to an agent, so that it takes back that and nothing else.

It lies in the agent's home: every instance of hitch shares that, and it outlives a state folder.

The `@chatgpt` skill, in an agent's own folder of skills.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch_cli.agents.programs import LocalAgent


def replace_file(path: Path, content: bytes) -> None:
    """Whole or not at all. A link stays a link, mode and owner stay, and a new file is private."""
    target = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(prefix=".hitch-", dir=target.parent) as folder:
        with (new := Path(folder, target.name)).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        new.chmod(0o600)
        with suppress(FileNotFoundError):
            shutil.copymode(target, new)
            with suppress(PermissionError):  # Only root may give a file away.
                os.chown(new, target.stat().st_uid, target.stat().st_gid)
        new.replace(target)


def missing_paths(*paths: Path) -> set[Path]:
    """Those of the paths, and of the folders above them, that do not exist."""
    return {each for path in paths for each in (path, *path.parents) if not each.exists()}


def remove_empty(paths: Iterable[Path]) -> None:
    for path in sorted(paths, reverse=True):
        with suppress(OSError):  # It is gone, or holds something of the owner's by now.
            if path.is_dir():
                path.rmdir()
            elif not path.stat().st_size:
                path.resolve().unlink()


# Of a server or a skill. `outdated`: installing again would change it. `theirs`: not hitch's.
InstallState = Literal["absent", "current", "outdated", "theirs"]


class InstallReceipt(Value):
    version: Literal[1] = 1
    # Files and folders that did not exist.
    made: frozenset[Path] = frozenset()
    # How many of the tables above the entry did not exist.
    made_levels: int = 0
    # What was put in a blank JSON file, for the entry to go into.
    seed: str = ""
    # Of the skill as hitch wrote it. A skill with another digest is the owner's.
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


SKILL_SOURCE = Path(__file__).with_name("SKILL.md")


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
