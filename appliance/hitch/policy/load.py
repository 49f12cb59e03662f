"""Reads the owner's policy: YAML that extends a built-in one."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from hitch.common.locations import BUNDLE
from hitch.policy import folder_config, parsing
from hitch.policy.parsing import PolicyDocument
from hitch.policy.schema import Policy, PolicyKeys, Tier

BUILTIN = ("readonly", "write", "write-exec", "strict")
DEFAULT = "write-exec"
_FIRST = "readonly"  # the others extend it
# Were this list to grow like the others, the owner could never take a host off it.
_REPLACED = ("metadata_hosts",)


class PolicyFile(PolicyKeys):
    """A policy for hitch: an owner's, or a team's ceiling."""

    extends: str = Field(DEFAULT, description="The built-in policy that an owner's file adds to.")


@cache
def builtin_policy(name: str = DEFAULT) -> Policy:
    return _combined(read_documents(name))


def load_owner_policy(
    choice: str | Sequence[PolicyDocument], mode: Tier | None, home: Path
) -> Policy:
    """A built-in policy or a file, at `mode` if given, narrowed by the owner's ~/.c2c files."""
    policy = _combined(read_documents(choice) if isinstance(choice, str) else choice)
    config, ignore = home / folder_config.CONFIG_FILE, home / folder_config.DENY_FILE
    tier, deny = mode or policy.mode, policy.paths.deny
    if os.path.lexists(config):
        tier = tier.narrowed(
            folder_config.parse_config(str(config), parsing.read_policy_file(config)).chatgpt_mode
        )
    if os.path.lexists(ignore):
        deny += folder_config.parse_deny_file(str(ignore), parsing.read_policy_file(ignore))
    paths = policy.paths.model_copy(update={"deny": tuple(_with_real_paths(deny))})
    return policy.model_copy(update={"mode": tier, "paths": paths})


def _with_real_paths(patterns: Sequence[str]) -> Iterator[str]:
    """Adds the real path for an absolute one that leads through a symlink, as roots are real."""
    for pattern in patterns:
        yield pattern
        folder, _, name = pattern.rstrip("/").rpartition("/")
        if folder.startswith("/") and folder.count("/") > 1:
            real = os.path.realpath(folder)
            if real != folder:
                yield f"{real}/{name}"


def read_documents(choice: str) -> list[PolicyDocument]:
    """The files that make up a policy, from the first built-in one to the chosen one."""
    sheet = _read_builtin(choice) if choice in BUILTIN else PolicyDocument.read(Path(choice))
    extends = sheet.stated.get("extends", DEFAULT)
    if extends not in BUILTIN:
        raise sheet.invalid(["extends"], f"extends must be one of {', '.join(BUILTIN)}")
    return [sheet] if choice == _FIRST else [*read_documents(extends), sheet]


@cache
def _read_builtin(name: str) -> PolicyDocument:
    return PolicyDocument.read(BUNDLE / "policies" / f"{name}.yaml")


def validate_document(sheet: PolicyDocument, inherited: dict[str, Any]) -> Policy:
    try:
        keys = dict(PolicyFile.model_validate(_merge(inherited, sheet.stated)))
    except ValidationError as error:
        raise parsing.schema_error(sheet.file, error, PolicyFile, sheet.line) from error
    del keys["extends"]
    return Policy(**keys)


def _combined(files: Sequence[PolicyDocument]) -> Policy:
    inherited: dict[str, Any] = {}
    for sheet in files:
        policy = validate_document(sheet, inherited)
        inherited = policy.model_dump(mode="json", exclude={"team_paths"})
    return policy


def _merge(inherited: Any, own: Any, key: object = None) -> Any:
    """Sections merge, lists grow, and a plain value replaces. An empty key changes nothing."""
    if isinstance(inherited, dict) and isinstance(own, dict):
        return inherited | {k: _merge(inherited.get(k), value, k) for k, value in own.items()}
    if isinstance(inherited, list) and isinstance(own, list) and key not in _REPLACED:
        return inherited + own
    return inherited if own is None and isinstance(inherited, dict | list) else own
