"""A team's ceiling: the most that any policy on this machine may allow."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any, Self, TypeVar

from hitch.policy.load import builtin_policy, validated
from hitch.policy.narrowers import KEPT_APART, NARROWERS, OWNERS_ALONE, Narrower, narrow_allowances
from hitch.policy.patterns import compiled, floating, literal
from hitch.policy.schema import Paths, Policy, Section
from hitch.policy.sheet import Sheet
from hitch.policy.spelling import check_restriction
from hitch.values import Value

MACHINE = Path("/etc/hitch/policy.yaml")
# Names a further ceiling. Nothing replaces the machine's, or switches it off.
VARIABLE = "HITCH_TEAM_POLICY"

_S = TypeVar("_S", bound=Section)


class Clamp(Value):
    """A value of the owner's that a ceiling changed."""

    key: str
    asked: Any
    given: Any
    file: str
    line: int


def further(remembered: str | None) -> str | None:
    """A shell that lacks the variable must not lift the ceiling. Only an empty value does."""
    named = os.environ.get(VARIABLE, remembered)
    return str(Path(named).absolute()) if named else None


def files(remembered: str | None = None) -> list[Path]:
    """In the order in which they are applied."""
    named = further(remembered)
    # The folder is the switch: a file that is misnamed or out of reach must not pass for none.
    machine = [MACHINE] if os.path.lexists(MACHINE.parent) else []
    return [Path(named), *machine] if named else machine


@dataclass(frozen=True)
class Ceiling:
    sheet: Sheet
    # Only the keys that the sheet states mean anything here.
    values: Policy

    @classmethod
    def read(cls, file: Path) -> Self:
        sheet, usual = Sheet.read(file), builtin_policy()
        # No list of its own, but a value for each key that a policy cannot do without.
        required = usual.model_dump(mode="json", exclude={"team_paths"})
        required |= {"paths": {}, "oauth": {}}
        ceiling = cls(sheet, validated(sheet, required))
        for key in ceiling.stated_keys():
            _check(sheet, key)
        return ceiling

    def stated_keys(self) -> Iterator[str]:
        for name, value in self.sheet.stated.items():
            if value is not None and isinstance(getattr(self.values, name, None), Section):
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

    def _narrowers(self) -> Iterator[tuple[str, Narrower, str]]:
        """Yields each key to narrow, how to narrow it, and the ceiling's key that causes it."""
        for key in self.stated_keys():
            if key not in KEPT_APART:
                yield key, NARROWERS[key], key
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
        root: tuple(p for p in paths if literal(p) in top and compiled(top).grants(p, False))
        for root, paths in own.items()
    }


def under(policy: Policy, ceilings: Sequence[Ceiling]) -> tuple[Policy, list[Clamp]]:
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


def _check(sheet: Sheet, key: str) -> None:
    location = key.split(".")
    if key in OWNERS_ALONE:
        raise sheet.invalid(location, f"a team's policy cannot state {key}: {OWNERS_ALONE[key]}")
    # A list whose last item was commented out would otherwise turn from "none" into "any".
    if (stated := sheet.get(*location)) is None:
        raise sheet.invalid(location, f"{key} has no value; give one ([] for none), or remove it")
    for pattern in stated if key in KEPT_APART else ():
        try:
            floating(check_restriction(pattern))
        except ValueError as error:
            raise sheet.invalid([*location, pattern], f"{key}: {error}") from error
