"""Applies a team's ceiling: a policy file that sets the most that the owner's policy may allow.

Each key has a merge rule in `MERGE_RULES`. A rule takes the owner's value and the ceiling's, and
never gives more than either.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial, reduce
from pathlib import Path
from typing import Any, Self, TypeVar

from hitch.common.values import Value
from hitch.policy.load import builtin_policy, validate_document
from hitch.policy.parsing import PolicyDocument
from hitch.policy.patterns import at_any_depth, compile_patterns, literal_pattern
from hitch.policy.schema import Decision, Paths, Policy, PolicySection, Tier
from hitch.policy.spelling import check_restriction

MergeRule = Callable[[Any, Any], Any]

_LIMITS = (
    *("memory_mb", "cpus", "processes", "scratch_mb", "file_mb", "disk_mb", "project_mb"),
    *("waiting", "running", "queued"),
)
# These become `Policy.team_paths`, which are asked beside the owner's lists.
TEAM_PATH_KEYS = ("paths.deny", "paths.deny_in_home", "paths.protect")
# What a ceiling cannot state, and what to do instead.
OWNER_ONLY_KEYS = {
    "extends": "only the keys that it states bind, so list them",
    "paths.allow_in": "its paths.allow governs the owner's entries",
    "paths.allow_committed_in": "its paths.allow governs the owner's entries",
    "paths.caches": "it grants nothing, so leave it to the owner",
    "sandbox.image": "list the permitted ones under sandbox.images",
    "sandbox.dockerfile": "build the image, and list it under sandbox.images",
}

MACHINE_FILE = Path("/etc/hitch/policy.yaml")
# Names a further ceiling. Nothing replaces the machine's, or switches it off.
TEAM_POLICY_VARIABLE = "HITCH_TEAM_POLICY"

_S = TypeVar("_S", bound=PolicySection)

_ByRoot = dict[str, tuple[str, ...]]


class Clamp(Value):
    """Describes a value of the owner's that a ceiling changed."""

    key: str
    asked: Any
    given: Any
    file: str
    line: int


@dataclass(frozen=True)
class Ceiling:
    """Holds one ceiling file, which has been checked."""

    document: PolicyDocument
    # Only the keys that the file states mean anything here.
    values: Policy

    @classmethod
    def read(cls, file: Path) -> Self:
        document, built_in = PolicyDocument.read(file), builtin_policy()
        # Start with no lists, but with a value for each key that a policy requires.
        required = built_in.model_dump(mode="json", exclude={"team_paths"})
        required |= {"paths": {}, "oauth": {}}
        ceiling = cls(document, validate_document(document, required))
        for key in ceiling.stated_keys():
            _check_key(document, key)
        return ceiling

    def stated_keys(self) -> Iterator[str]:
        """Yields the dotted name of each key that the file states."""
        return _list_keys(self.document.stated, self.values)

    def narrow(self, policy: Policy) -> tuple[Policy, list[Clamp]]:
        """Returns the policy within this ceiling, and the values that had to change."""
        clamps = []
        for key, narrow, cause in self._merge_rules():
            asked = value_of(policy, key)
            if (given := narrow(asked, value_of(self.values, cause))) != asked:
                policy, line = (
                    _replace_key(policy, key, given),
                    self.document.line(cause.split(".")),
                )
                clamps.append(
                    Clamp(key=key, asked=asked, given=given, file=self.document.file, line=line)
                )
        own = self.values.paths.model_copy(update={"allow": (), "deny_if_ignored": ()})
        if own != Paths() and own not in policy.team_paths:
            policy = _replace_key(policy, "team_paths", (*policy.team_paths, own))
        return policy, clamps

    def _merge_rules(self) -> Iterator[tuple[str, MergeRule, str]]:
        """Yields each key to narrow, how to narrow it, and the ceiling's key that causes it."""
        for key in self.stated_keys():
            if key not in TEAM_PATH_KEYS:
                yield key, MERGE_RULES[key], key
        if "sandbox.packages" in self.stated_keys():
            yield "sandbox.allowed_packages", _intersect, "sandbox.packages"
        if {"sandbox.runtime", "sandbox.backend"} & {*self.stated_keys()} == {"sandbox.runtime"}:
            # In a cluster, the owner would choose the runtime.
            yield "sandbox.backend", lambda own, limit: "local", "sandbox.runtime"
        if "paths.allow" in self.stated_keys():
            for key in ("paths.deny", "paths.deny_in_home", "paths.deny_if_ignored"):
                yield key, partial(_drop_own_exceptions, key), "paths.allow"
            yield "paths.allow_in", _narrow_allow_in, "paths.allow"
            yield "paths.allow_committed_in", _narrow_allow_committed_in, "paths.allow"


def ceiling_files(remembered: str | None = None) -> list[Path]:
    """Returns the ceilings' files, in the order in which they are applied."""
    named = extra_ceiling_file(remembered)
    # If the folder exists, the file is required: one that is misnamed or unreadable must not count
    # as no ceiling.
    machine = [MACHINE_FILE] if os.path.lexists(MACHINE_FILE.parent) else []
    return [Path(named), *machine] if named else machine


def extra_ceiling_file(remembered: str | None) -> str | None:
    """Returns the file that the variable names, or else the one from the last start.

    A shell that lacks the variable must not lift the ceiling. Only an empty value does.
    """
    named = os.environ.get(TEAM_POLICY_VARIABLE, remembered)
    return str(Path(named).absolute()) if named else None


def apply_ceilings(policy: Policy, ceilings: Sequence[Ceiling]) -> tuple[Policy, list[Clamp]]:
    clamps = []
    for ceiling in ceilings:
        policy, more = ceiling.narrow(policy)
        clamps += more
    return policy, clamps


def value_of(policy: Policy, key: str) -> Any:
    return reduce(getattr, key.split("."), policy)


def is_listed(name: str, patterns: Sequence[str] | None) -> bool:
    """Returns whether a pattern matches `name`. None is no list at all, and so no limit."""
    return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns)


def _list_keys(stated: Mapping[str, Any], section: PolicySection) -> Iterator[str]:
    for name, value in stated.items():
        if value is not None and isinstance(inner := getattr(section, name, None), PolicySection):
            yield from (f"{name}.{key}" for key in _list_keys(value, inner))
        else:
            yield name


def _check_key(document: PolicyDocument, key: str) -> None:
    location = key.split(".")
    if key in OWNER_ONLY_KEYS:
        raise document.invalid(
            location, f"a team's policy cannot state {key}: {OWNER_ONLY_KEYS[key]}"
        )
    # A list whose last item was commented out would otherwise turn from "none" into "any".
    if (stated := document.get(*location)) is None:
        raise document.invalid(
            location, f"{key} has no value; give one ([] for none), or remove it"
        )
    for pattern in stated if key in TEAM_PATH_KEYS else ():
        try:
            at_any_depth(check_restriction(pattern))
        except ValueError as error:
            raise document.invalid([*location, pattern], f"{key}: {error}") from error


def _replace_key(section: _S, key: str, value: object) -> _S:
    name, _, rest = key.partition(".")
    inner = _replace_key(getattr(section, name), rest, value) if rest else value
    return section.model_copy(update={name: inner})


def _intersect(own: Sequence[str] | None, limit: Sequence[str]) -> tuple[str, ...]:
    """Returns what both lists permit.

    With * as the only wildcard, a pattern that another matches is the narrower of the two.
    """
    if own is None:
        return tuple(limit)
    kept = [each for each in own if is_listed(each, limit)]
    kept += [each for each in limit if is_listed(each, own) and not is_listed(each, kept)]
    return tuple(kept)


def _take_ceiling(own: object, limit: object) -> object:
    """Merges values that have no order. The machine's ceiling is applied last, so it wins."""
    return limit


def _per_key(stricter: MergeRule) -> MergeRule:
    def merge(own: dict[str, Any], limit: dict[str, Any]) -> dict[str, Any]:
        return own | {key: stricter(own.get(key, value), value) for key, value in limit.items()}

    return merge


def _stricter(own: Decision, limit: Decision) -> Decision:
    return max(own, limit, key=list(Decision).index)


def _append_denials(own: Sequence[str], limit: Sequence[str]) -> tuple[str, ...]:
    """Puts the ceiling's patterns last, where they outrank the owner's exceptions."""
    added = [each for each in limit if not each.startswith("!")]
    return (*(each for each in own if each not in added), *added)


def narrow_allowances(own: Sequence[str], limit: Sequence[str]) -> tuple[str, ...]:
    """Keeps the allowances that the ceiling lists too, and the `!` exceptions of both.

    Patterns are compared as text, since a reader cannot tell whether one lies within another.
    """
    exceptions = [each for each in limit if each.startswith("!")]
    kept = [each for each in own if each in limit or each.startswith("!")]
    return (*(each for each in kept if each not in exceptions), *(exceptions if kept else ()))


def _folders_within(own: Sequence[str], limit: Sequence[str]) -> tuple[str, ...]:
    """Keeps the owner's folders whose real path is inside one of the ceiling's."""

    def real(folder: str) -> Path:
        return Path(os.path.realpath(os.path.expanduser(folder)))

    return tuple(each for each in own if any(real(each).is_relative_to(real(t)) for t in limit))


def _drop_own_exceptions(key: str, own: Sequence[str], _: object) -> tuple[str, ...]:
    """Drops each `!` that the owner added to the denials: it is an allowance by another name.

    That includes a built-in one that is repeated further down, where it would lift more.
    """
    built_in = value_of(builtin_policy(), key)
    return tuple(
        pattern
        for position, pattern in enumerate(own)
        if not pattern.startswith("!") or (pattern in built_in and own.index(pattern) == position)
    )


def _narrow_allow_in(own: _ByRoot, limit: tuple[str, ...]) -> _ByRoot:
    return {root: narrow_allowances(patterns, limit) for root, patterns in own.items()}


def _narrow_allow_committed_in(own: _ByRoot, limit: tuple[str, ...]) -> _ByRoot:
    return {
        root: tuple(
            p
            for p in paths
            if literal_pattern(p) in limit and compile_patterns(limit).grants(p, False)
        )
        for root, paths in own.items()
    }


MERGE_RULES: Mapping[str, MergeRule] = {
    "version": _take_ceiling,
    "mode": Tier.narrowed,
    "workspaces": _per_key(Tier.narrowed),
    "tools": _per_key(_stricter),
    "toolsets": _intersect,
    "drafts": lambda own, limit: limit if limit == "required" else own,
    "paths.deny_if_ignored": _append_denials,
    "paths.allow": narrow_allowances,
    "sandbox.backend": _take_ceiling,
    **{
        f"sandbox.kubernetes.{key}": _take_ceiling
        for key in ("context", "namespace", "registry", "runtime_class")
    },
    "sandbox.kubernetes.node_selector": _per_key(_take_ceiling),
    "sandbox.requires_engine": max,
    "sandbox.runtime": _take_ceiling,
    "sandbox.view": lambda own, limit: own if limit == "auto" else limit,
    **{f"sandbox.{limit}": min for limit in _LIMITS},
    "sandbox.images": _intersect,
    "sandbox.packages": _intersect,
    **{f"sandbox.allowed_{kind}": _intersect for kind in ("packages", "toolchains", "services")},
    "sandbox.build_network": lambda own, limit: own if limit == "host" else limit,
    "oauth.redirect_hosts": _intersect,
    "oauth.metadata_hosts": _intersect,
    "oauth.metadata_proxy": _take_ceiling,
    "oauth.metadata_ca": _take_ceiling,
    "imports.hosts": _intersect,
    "imports.file_mb": min,
    "tunnels.kinds": _intersect,
    "tunnels.hosts": _intersect,
    "browser.allowed": min,
    "browser.attach_from": _folders_within,
    "dispatch.allowed": min,
    "dispatch.minutes": min,
    "skills.folders": _folders_within,
}
