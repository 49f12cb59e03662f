"""`hitch policy allow`: one more entry under `paths.allow`, if that would reveal the path."""

import os
import tempfile
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch.policy import load, source
from hitch.policy.patterns import literal
from hitch_cli.instance import Config, Instance
from hitch_cli.policy import subjects
from hitch_cli.policy.insertion import with_allowance


@dataclass(frozen=True)
class Allowance:
    file: Path
    content: bytes
    pattern: str


def drafted(instance: Instance, config: Config, text: str) -> Allowance | None:
    """None for a path that is not hidden. Nothing of the owner's is written here."""
    root, inside = subjects.located(config, text)
    if subjects.path(instance, config, text).verdict != "denied":
        return None
    if not os.path.lexists(location := Path(root, inside)):
        raise HitchError(Code.FILE_NOT_FOUND, f"{location} does not exist.", "Check the path.")
    pattern = literal(inside) + ("/" if location.is_dir() and not location.is_symlink() else "")
    file, data = _own_file(instance, config.policy or load.DEFAULT)
    content = with_allowance(str(file), data, pattern)
    with tempfile.NamedTemporaryFile() as draft:
        Path(draft.name).write_bytes(content)
        after = subjects.path(instance, config.model_copy(update={"policy": draft.name}), text)
    if after.verdict == "denied":
        rules = "; ".join(map(str, after.rules)).replace(draft.name, str(file))
        hint = "An allowance lifts neither a team's rule nor a workspace's .c2cignore."
        if after.subject != str(location):
            hint = f"The way to it leads through {after.subject}, which has to be allowed first."
        raise HitchError(Code.ACCESS_DENIED_SENSITIVE_FILE, f"{text} stays denied: {rules}.", hint)
    return Allowance(file, content, pattern)


def _own_file(instance: Instance, choice: str) -> tuple[Path, bytes]:
    if choice not in load.BUILTIN:
        return Path(choice), source.read(Path(choice))
    # An earlier one that was given up is neither revived nor overwritten.
    files = (instance.folder / f"policy-{n}.yaml".replace("-1.", ".") for n in count(1))
    return next(file for file in files if not file.exists()), f"extends: {choice}\n".encode()
