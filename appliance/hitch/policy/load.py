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
_BASE = "readonly"  # the others extend it
# If this list were appended to like the others, the owner could never take a host off it.
_REPLACED_LISTS = ("metadata_hosts",)


class PolicyFile(PolicyKeys):
    """A policy for hitch: an owner's, or a team's ceiling."""

    extends: str = Field(DEFAULT, description="The built-in policy that an owner's file adds to.")


@cache
def builtin_policy(name: str = DEFAULT) -> Policy:
    return _merge_documents(read_documents(name))


def load_owner_policy(
    choice: str | Sequence[PolicyDocument], mode: Tier | None, home: Path
) -> Policy:
    """Returns a built-in policy or a file's, narrowed by the owner's ~/.c2c files.

    `mode`, if given, replaces the policy's own.
    """
    policy = _merge_documents(read_documents(choice) if isinstance(choice, str) else choice)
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


def read_documents(choice: str) -> list[PolicyDocument]:
    """Returns the files that make up a policy, from the base built-in one to the chosen one."""
    document = _read_builtin(choice) if choice in BUILTIN else PolicyDocument.read(Path(choice))
    extends = document.stated.get("extends", DEFAULT)
    if extends not in BUILTIN:
        raise document.invalid(["extends"], f"extends must be one of {', '.join(BUILTIN)}")
    return [document] if choice == _BASE else [*read_documents(extends), document]


def validate_document(document: PolicyDocument, inherited: dict[str, Any]) -> Policy:
    """Returns the policy that a file gives when it is merged into `inherited`."""
    try:
        keys = dict(PolicyFile.model_validate(_merge(inherited, document.stated)))
    except ValidationError as error:
        raise parsing.schema_error(document.file, error, PolicyFile, document.line) from error
    del keys["extends"]
    return Policy(**keys)


def _with_real_paths(patterns: Sequence[str]) -> Iterator[str]:
    """Adds the real path for an absolute one that leads through a symlink, as roots are real."""
    for pattern in patterns:
        yield pattern
        folder, _, name = pattern.rstrip("/").rpartition("/")
        if folder.startswith("/") and folder.count("/") > 1:
            real = os.path.realpath(folder)
            if real != folder:
                yield f"{real}/{name}"


@cache
def _read_builtin(name: str) -> PolicyDocument:
    return PolicyDocument.read(BUNDLE / "policies" / f"{name}.yaml")


def _merge_documents(files: Sequence[PolicyDocument]) -> Policy:
    inherited: dict[str, Any] = {}
    for document in files:
        policy = validate_document(document, inherited)
        inherited = policy.model_dump(mode="json", exclude={"team_paths"})
    return policy


def _merge(inherited: Any, own: Any, key: object = None) -> Any:
    """Merges sections, appends lists and replaces plain values. An empty key changes nothing."""
    if isinstance(inherited, dict) and isinstance(own, dict):
        return inherited | {k: _merge(inherited.get(k), value, k) for k, value in own.items()}
    if isinstance(inherited, list) and isinstance(own, list) and key not in _REPLACED_LISTS:
        return inherited + own
    return inherited if own is None and isinstance(inherited, dict | list) else own
