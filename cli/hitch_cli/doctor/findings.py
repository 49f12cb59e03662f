"""What a check of `hitch doctor` found, and how to repair it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from hitch.common.errors import HitchError

RUN_UP = ("Run `hitch up`.",)


@dataclass(frozen=True)
class DoctorRepair:
    """An automatic repair.

    It must lose nothing, grant nothing, and end no job that could finish.
    """

    done: str
    act: Callable[[], object]


@dataclass(frozen=True)
class DoctorFinding:
    name: str
    detail: str
    # What the owner has to do. Empty if the check passed.
    fix: tuple[str, ...] = ()
    repair: DoctorRepair | None = None

    @classmethod
    def of(cls, name: str, error: HitchError, repair: DoctorRepair | None = None) -> Self:
        return cls(name, error.message, (error.hint,), repair)

    @property
    def ok(self) -> bool:
        return not self.fix
