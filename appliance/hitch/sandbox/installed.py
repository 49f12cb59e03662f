"""The dependencies that `hitch env build` installed, as one command needs to know them."""

from dataclasses import dataclass, field
from pathlib import Path

from hitch.containers.layers import Store


@dataclass(frozen=True)
class Installed:
    layers: tuple[Path, ...] = ()
    # The layer's own folders, relative to the project. What a command does to them is dropped.
    roots: frozenset[str] = field(default_factory=frozenset)

    def preamble(self, cwd: str) -> str:
        """Lines for the waiting shell, which set up a command that starts in `cwd`."""
        return ""


def installed(store: Store, generation: str | None) -> Installed:
    return Installed((store.dependencies(generation),)) if generation else Installed()
