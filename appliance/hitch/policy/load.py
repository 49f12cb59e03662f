"""Reads the owner's policy: YAML that extends a built-in one."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from hitch.bundle import BUNDLE
from hitch.policy import narrowing, source
from hitch.policy.schema import Policy, Tier

BUILTIN = ("readonly", "write", "write-exec", "strict")
DEFAULT = "write-exec"
_FIRST = "readonly"  # the others extend it
# Were this list to grow like the others, the owner could never take a host off it.
_REPLACED = ("metadata_hosts",)


class _PolicyFile(Policy):
    extends: str


def builtin_policy(name: str = DEFAULT) -> Policy:
    return _read(BUNDLE / "policies" / f"{name}.yaml", is_first=name == _FIRST)


def owner_policy(choice: str, mode: Tier | None, home: Path) -> Policy:
    """A built-in policy or a file, at `mode` if given, narrowed by the owner's ~/.c2c files."""
    policy = builtin_policy(choice) if choice in BUILTIN else _read(Path(choice))
    config, ignore = home / narrowing.CONFIG, home / narrowing.IGNORE
    tier, deny = mode or policy.mode, policy.paths.deny
    if os.path.lexists(config):
        tier = tier.narrowed(narrowing.config(str(config), _bytes(config)).chatgpt_mode)
    if os.path.lexists(ignore):
        deny += narrowing.ignored(str(ignore), _bytes(ignore))
    paths = policy.paths.model_copy(update={"deny": deny})
    return policy.model_copy(update={"mode": tier, "paths": paths})


def _bytes(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(source.MAX_FILE_BYTES + 1)
    except OSError as error:
        raise source.invalid(str(file), None, f"cannot be read ({error.strerror})") from error


def _read(file: Path, is_first: bool = False) -> Policy:
    own, tree = _parse(str(file), source.decode(str(file), _bytes(file)))
    line_of = partial(_line_of, tree)
    extends = own.pop("extends", DEFAULT)
    if extends not in BUILTIN:
        problem = f"extends must be one of {', '.join(BUILTIN)}"
        raise source.invalid(str(file), line_of(["extends"]), problem)
    inherited = {} if is_first else builtin_policy(extends).model_dump(mode="json")
    try:
        return Policy.model_validate(_merge(inherited, own))
    except ValidationError as error:
        raise source.mismatch(str(file), error, _PolicyFile, line_of) from error


def _parse(file: str, text: str) -> tuple[dict[str, Any], yaml.Node]:
    try:
        tree = yaml.compose(text, yaml.SafeLoader)
        if not isinstance(tree, yaml.MappingNode):
            raise source.invalid(file, 1, f"expected keys, such as `extends: {DEFAULT}`")
        _refuse_repeats(file, tree)
        return yaml.safe_load(text), tree
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        advice = "patterns that start with * or ! need quotes, and indentation is by spaces"
        raise source.invalid(file, line, f"not YAML: {error.problem} ({advice})") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise source.invalid(file, None, f"not YAML: {error}") from error


def _refuse_repeats(file: str, tree: yaml.MappingNode) -> None:
    """YAML keeps the last of two `deny:` keys, which would drop the first list in silence."""
    for mapping in [tree, *(v for _, v in tree.value if isinstance(v, yaml.MappingNode))]:
        seen: list[object] = []
        for key, _ in mapping.value:
            if key.value in seen:
                raise source.invalid(file, key.start_mark.line + 1, f"{key.value!r} is given twice")
            seen.append(key.value)


def _merge(inherited: Any, own: Any, key: object = None) -> Any:
    """Sections merge, lists grow, and a plain value replaces. An empty key changes nothing."""
    if isinstance(inherited, dict) and isinstance(own, dict):
        return inherited | {k: _merge(inherited.get(k), value, k) for k, value in own.items()}
    if isinstance(inherited, list) and isinstance(own, list) and key not in _REPLACED:
        return inherited + own
    return inherited if own is None and isinstance(inherited, dict | list) else own


def _line_of(node: yaml.Node, location: source.Location) -> int:
    line = node.start_mark.line
    for part in location:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == part:
                    line, node = key.start_mark.line, value
                    break
        elif isinstance(node, yaml.SequenceNode):
            line = next((item.start_mark.line for item in node.value if item.value == part), line)
    return line + 1
