"""The facts about the owner's machine that the containers cannot see for themselves."""

import os
import subprocess
import sys
from pathlib import Path

from hitch.bundle import BUNDLE, PACKAGE
from hitch.policy import ceiling
from hitch.policy.load import BUILTIN
from hitch.policy.schema import Policy
from hitch.settings import Host
from hitch.workspace.git.commit.owner import COMMIT_KEYS
from hitch.workspace.git.config import key_in
from hitch_cli.instance import Config, Instance, default_folder
from hitch_cli.policy.sources import Sources

# A closed list: the rest of a git configuration can name programs and hold credentials.
_GIT_KEYS = (
    *COMMIT_KEYS,
    *("gpg.format", "core.autocrlf", "core.eol", "core.hookspath"),
)


def policy(config: Config) -> Policy:
    """The owner's, under the team's ceilings. Read anew at each use."""
    return Sources.of(config).policy


def describe(instance: Instance, config: Config) -> Host:
    home = Path.home().resolve()
    git = _git_configuration(home)
    return Host(
        home=str(home),
        private=_real(default_folder(), instance.folder),
        installation=_installation(config),
        git_config={key: git[key] for key in _GIT_KEYS if key in git} | _conditional(config, git),
        git_excludes=_patterns(home, "ignore", git.get("core.excludesfile")),
        git_attributes=_patterns(home, "attributes", git.get("core.attributesfile")),
    )


def _installation(config: Config) -> tuple[str, ...]:
    paths = [BUNDLE, PACKAGE, Path(__file__).parent, *ceiling.files(config.team_policy)]
    if sys.prefix != sys.base_prefix:
        paths.append(Path(sys.prefix))
    if config.policy and config.policy not in BUILTIN:
        paths.append(Path(config.policy))
    return _real(*paths)


def _real(*paths: Path) -> tuple[str, ...]:
    return tuple(sorted({str(path.resolve()) for path in paths}))


def _conditional(config: Config, usual: dict[str, str]) -> dict[str, str]:
    """With `includeIf`, an owner has another address, or signs, in some folders only."""
    if not any(key.startswith("includeif.") for key in usual):
        return {}
    return {
        key_in(root, key): value
        for root in config.roots
        for key, value in _git_configuration(Path(root)).items()
        if key in COMMIT_KEYS and value != usual.get(key)
    }


def _git_configuration(folder: Path) -> dict[str, str]:
    command = ("git", "config", "--list", "--show-scope", "-z")
    try:
        listing = subprocess.run(command, cwd=folder, capture_output=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    fields = listing.decode(errors="replace").split("\0")
    found = {}
    for scope, entry in zip(fields[::2], fields[1::2], strict=False):
        key, has_value, value = entry.partition("\n")
        if scope in ("system", "global"):
            found[key] = value if has_value else "true"
    return found


def _patterns(home: Path, usual_name: str, named: str | None) -> str:
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "git", usual_name)
    file = usual if named is None else home / os.path.expanduser(named)
    try:
        return file.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
