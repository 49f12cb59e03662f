"""What a check gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from hitch.errors import HitchError


@dataclass(frozen=True)
class Repair:
    """Only for what loses nothing, grants nothing and ends no job that could still finish."""

    done: str
    act: Callable[[], object]


@dataclass(frozen=True)
class Finding:
    name: str
    detail: str
    # What the owner has to do. A finding without one is in order.
    fix: tuple[str, ...] = ()
    repair: Repair | None = None

    @classmethod
    def of(cls, name: str, error: HitchError, repair: Repair | None = None) -> Self:
        return cls(name, error.message, (error.hint,), repair)

    @property
    def ok(self) -> bool:
        return not self.fix
