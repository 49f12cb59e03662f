"""The plans that have been started, so that a watcher starts none twice."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from hitch.errors import Code, HitchError
from hitch.handoff.plan import Plan
from hitch.values import Value
from hitch_cli.handoff.site import Site
from hitch_cli.instance import Instance

KEPT_PLANS = 10_000


class _Stored(Value):
    version: Literal[1]
    started: tuple[str, ...]


@dataclass(frozen=True)
class Seen:
    file: Path

    @classmethod
    def at(cls, site: Site) -> Self:
        project = hashlib.sha256(os.fsencode(site.location)).hexdigest()[:12]
        return cls(site.private / f"started-{project}.json")

    def __contains__(self, plan: Plan) -> bool:
        return plan.sha256 in self._started()

    def add(self, plan: Plan) -> None:
        """Call it with the workspace's lock held."""
        started = tuple(dict.fromkeys((*self._started(), plan.sha256)))[-KEPT_PLANS:]
        self.file.parent.mkdir(parents=True, exist_ok=True)
        stored = _Stored(version=1, started=started)
        Instance(self.file.parent).write(self.file.name, stored.model_dump_json())

    def _started(self) -> tuple[str, ...]:
        try:
            return _Stored.model_validate_json(self.file.read_bytes()).started
        except FileNotFoundError:
            return ()
        except ValueError as error:
            message = f"{self.file} is not a list of started plans that this hitch can read."
            hint = "If you remove it, a watcher runs the present plan once more."
            raise HitchError(Code.STATE_UNREADABLE, message, hint) from error
