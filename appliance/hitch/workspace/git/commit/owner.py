"""Whose name is on a commit, and whether they want it signed."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch.workspace.git.config import Setting, key_in, owners_settings, settings_in
from hitch.workspace.git.obeyed import MAX_CONFIG_FILES, named_path
from hitch.workspace.git.repository import Repository

_IDENTITY = [(role, part) for role in ("author", "committer") for part in ("name", "email")]
_FALSE = ("false", "no", "off", "0", "")

COMMIT_KEYS = ("user.name", "user.email", *map(".".join, _IDENTITY), "commit.gpgsign")


def identity(repository: Repository) -> Mapping[str, str]:
    """As git's environment variables. Refuses where the owner's commits have to be signed."""
    config = _config(repository)
    if config.get("commit.gpgsign", "").lower() not in _FALSE:
        message = "The owner's commits are signed (commit.gpgsign), and hitch runs no signer."
        raise HitchError(Code.COMMIT_REFUSED, message, "Ask the owner to commit.")
    found = {
        f"GIT_{role}_{part}".upper(): config.get(f"{role}.{part}") or config.get(f"user.{part}", "")
        for role, part in _IDENTITY
    }
    if not all(value.strip() for value in found.values()):
        raise HitchError(
            Code.COMMIT_REFUSED,
            "Git has no name and address for the owner.",
            "The owner has to set user.name and user.email with `git config`. "
            "A global setting counts from the next `hitch up`.",
        )
    return found


def _config(repository: Repository) -> dict[str, str]:
    """The global settings, those for this workspace, then the repository's. The last one wins."""
    config = dict(owners_settings(repository.host))
    own = {key: key_in(repository.project.root.path, key) for key in COMMIT_KEYS}
    config |= {key: config[name] for key, name in own.items() if name in config}
    seen: list[Path] = []
    for file in repository.layout.config_files:
        config.update(_with_includes(repository, file, seen))
    return config


def _with_includes(repository: Repository, file: Path, seen: list[Path]) -> Iterator[Setting]:
    seen.append(file)
    if len(seen) > MAX_CONFIG_FILES:
        message = f"Git's config includes over {MAX_CONFIG_FILES} files, or itself."
        raise HitchError(Code.GIT_FAILED, message, "The owner has to repair it.")
    for key, value in settings_in(file):
        if key == "include.path":
            yield from _with_includes(repository, named_path(repository, file.parent, value), seen)
        else:
            yield key, value
