"""MERGED: write one docstring for this file.

For each key of a policy: how a ceiling's value narrows the owner's.

Each function takes the owner's value and the ceiling's, and never gives more than either.

A team's ceiling: the most that any policy on this machine may allow.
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


def is_listed(name: str, patterns: Sequence[str] | None) -> bool:
    """None is no list at all, and so no limit."""
    return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns)


def _common(own: Sequence[str] | None, top: Sequence[str]) -> tuple[str, ...]:
    """With * as the only wildcard, a pattern that another matches is the narrower of the two."""
    if own is None:
        return tuple(top)
    kept = [each for each in own if is_listed(each, top)]
    kept += [each for each in top if is_listed(each, own) and not is_listed(each, kept)]
    return tuple(kept)


def _theirs(own: object, top: object) -> object:
    """For values that have no order. The machine's ceiling is applied last, so it wins."""
    return top


def _each(stricter: MergeRule) -> MergeRule:
    def narrower(own: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
        return own | {key: stricter(own.get(key, value), value) for key, value in top.items()}

    return narrower


def _stricter(own: Decision, top: Decision) -> Decision:
    return max(own, top, key=list(Decision).index)


def _further_denials(own: Sequence[str], top: Sequence[str]) -> tuple[str, ...]:
    """Puts the ceiling's patterns last, where they outrank the owner's exceptions."""
    added = [each for each in top if not each.startswith("!")]
    return (*(each for each in own if each not in added), *added)


def narrow_allowances(own: Sequence[str], top: Sequence[str]) -> tuple[str, ...]:
    """Whether one path pattern lies within another is not decidable by eye, so the text counts."""
    exceptions = [each for each in top if each.startswith("!")]
    kept = [each for each in own if each in top or each.startswith("!")]
    return (*(each for each in kept if each not in exceptions), *(exceptions if kept else ()))


def _folders(own: Sequence[str], top: Sequence[str]) -> tuple[str, ...]:
    def real(folder: str) -> Path:
        return Path(os.path.realpath(os.path.expanduser(folder)))

    return tuple(each for each in own if any(real(each).is_relative_to(real(t)) for t in top))


_LIMITS = (
    *("memory_mb", "cpus", "processes", "scratch_mb", "file_mb", "disk_mb"),
    *("waiting", "running", "queued"),
)

MERGE_RULES: Mapping[str, MergeRule] = {
    "version": _theirs,
    "mode": Tier.narrowed,
    "workspaces": _each(Tier.narrowed),
    "tools": _each(_stricter),
    "toolsets": _common,
    "paths.deny_if_ignored": _further_denials,
    "paths.allow": narrow_allowances,
    "sandbox.requires_engine": max,
    "sandbox.runtime": _theirs,
    "sandbox.view": lambda own, top: own if top == "auto" else top,
    **{f"sandbox.{limit}": min for limit in _LIMITS},
    "sandbox.images": _common,
    "sandbox.packages": _common,
    "sandbox.build_network": lambda own, top: own if top == "host" else top,
    "oauth.redirect_hosts": _common,
    "oauth.metadata_hosts": _common,
    "oauth.metadata_proxy": _theirs,
    "oauth.metadata_ca": _theirs,
    "tunnels.kinds": _common,
    "tunnels.hosts": _common,
    "browser.allowed": min,
    "browser.attach_from": _folders,
    "dispatch.allowed": min,
    "dispatch.minutes": min,
    "skills.folders": _folders,
}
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


class Clamp(Value):
    """A value of the owner's that a ceiling changed."""

    key: str
    asked: Any
    given: Any
    file: str
    line: int


def extra_ceiling_file(remembered: str | None) -> str | None:
    """A shell that lacks the variable must not lift the ceiling. Only an empty value does."""
    named = os.environ.get(TEAM_POLICY_VARIABLE, remembered)
    return str(Path(named).absolute()) if named else None


def ceiling_files(remembered: str | None = None) -> list[Path]:
    """In the order in which they are applied."""
    named = extra_ceiling_file(remembered)
    # The folder is the switch: a file that is misnamed or out of reach must not pass for none.
    machine = [MACHINE_FILE] if os.path.lexists(MACHINE_FILE.parent) else []
    return [Path(named), *machine] if named else machine


@dataclass(frozen=True)
class Ceiling:
    sheet: PolicyDocument
    # Only the keys that the sheet states mean anything here.
    values: Policy

    @classmethod
    def read(cls, file: Path) -> Self:
        sheet, usual = PolicyDocument.read(file), builtin_policy()
        # No list of its own, but a value for each key that a policy cannot do without.
        required = usual.model_dump(mode="json", exclude={"team_paths"})
        required |= {"paths": {}, "oauth": {}}
        ceiling = cls(sheet, validate_document(sheet, required))
        for key in ceiling.stated_keys():
            _check(sheet, key)
        return ceiling

    def stated_keys(self) -> Iterator[str]:
        for name, value in self.sheet.stated.items():
            if value is not None and isinstance(getattr(self.values, name, None), PolicySection):
                yield from (f"{name}.{key}" for key in value)
            else:
                yield name

    def narrow(self, policy: Policy) -> tuple[Policy, list[Clamp]]:
        clamps = []
        for key, narrow, because in self._narrowers():
            asked = value_of(policy, key)
            if (given := narrow(asked, value_of(self.values, because))) != asked:
                policy, line = _with(policy, key, given), self.sheet.line(because.split("."))
                clamps.append(
                    Clamp(key=key, asked=asked, given=given, file=self.sheet.file, line=line)
                )
        own = self.values.paths.model_copy(update={"allow": (), "deny_if_ignored": ()})
        if own != Paths() and own not in policy.team_paths:
            policy = _with(policy, "team_paths", (*policy.team_paths, own))
        return policy, clamps

    def _narrowers(self) -> Iterator[tuple[str, MergeRule, str]]:
        """Yields each key to narrow, how to narrow it, and the ceiling's key that causes it."""
        for key in self.stated_keys():
            if key not in TEAM_PATH_KEYS:
                yield key, MERGE_RULES[key], key
        if "paths.allow" in self.stated_keys():
            for key in ("paths.deny", "paths.deny_in_home", "paths.deny_if_ignored"):
                yield key, partial(_drop_own_exceptions, key), "paths.allow"
            yield "paths.allow_in", _narrow_allow_in, "paths.allow"
            yield "paths.allow_committed_in", _narrow_allow_committed_in, "paths.allow"


def _drop_own_exceptions(key: str, own: Sequence[str], _: object) -> tuple[str, ...]:
    """Drops each `!` that the owner added to the denials: it is an allowance by another name.

    That includes a built-in one that is repeated further down, where it would lift more.
    """
    usual = value_of(builtin_policy(), key)
    return tuple(
        pattern
        for position, pattern in enumerate(own)
        if not pattern.startswith("!") or (pattern in usual and own.index(pattern) == position)
    )


_ByRoot = dict[str, tuple[str, ...]]


def _narrow_allow_in(own: _ByRoot, top: tuple[str, ...]) -> _ByRoot:
    return {root: narrow_allowances(patterns, top) for root, patterns in own.items()}


def _narrow_allow_committed_in(own: _ByRoot, top: tuple[str, ...]) -> _ByRoot:
    return {
        root: tuple(
            p for p in paths if literal_pattern(p) in top and compile_patterns(top).grants(p, False)
        )
        for root, paths in own.items()
    }


def apply_ceilings(policy: Policy, ceilings: Sequence[Ceiling]) -> tuple[Policy, list[Clamp]]:
    clamps = []
    for ceiling in ceilings:
        policy, more = ceiling.narrow(policy)
        clamps += more
    return policy, clamps


def value_of(policy: Policy, key: str) -> Any:
    return reduce(getattr, key.split("."), policy)


def _with(section: _S, key: str, value: object) -> _S:
    name, _, rest = key.partition(".")
    inner = _with(getattr(section, name), rest, value) if rest else value
    return section.model_copy(update={name: inner})


def _check(sheet: PolicyDocument, key: str) -> None:
    location = key.split(".")
    if key in OWNER_ONLY_KEYS:
        raise sheet.invalid(location, f"a team's policy cannot state {key}: {OWNER_ONLY_KEYS[key]}")
    # A list whose last item was commented out would otherwise turn from "none" into "any".
    if (stated := sheet.get(*location)) is None:
        raise sheet.invalid(location, f"{key} has no value; give one ([] for none), or remove it")
    for pattern in stated if key in TEAM_PATH_KEYS else ():
        try:
            at_any_depth(check_restriction(pattern))
        except ValueError as error:
            raise sheet.invalid([*location, pattern], f"{key}: {error}") from error
