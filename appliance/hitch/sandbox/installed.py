"""The dependencies that `hitch env build` installed, as one command needs to know them."""

from dataclasses import dataclass, field
from pathlib import Path

from hitch.containers.layers import Store
from hitch.sandbox.dependencies import activation
from hitch.sandbox.dependencies.generations import Generation, record_of
from hitch.sandbox.dependencies.parts import Part


@dataclass(frozen=True)
class Installed:
    layers: tuple[Path, ...] = ()
    # The layer's own folders, relative to the project. What a command does to them is dropped.
    roots: frozenset[str] = field(default_factory=frozenset)
    # What the build added to the source tree, for a view that has no build output to hold it.
    generated: tuple[Path, ...] = ()
    parts: tuple[Part, ...] = ()

    def preamble(self, cwd: str) -> str:
        """Lines for the waiting shell, which set up a command that starts in `cwd`."""
        return activation.preamble(self.parts, cwd)


def installed(store: Store, generation: str | None) -> Installed:
    if not generation:
        return Installed()
    built = Generation(store, generation)
    record = record_of(built)
    return Installed((built.layer,), frozenset(record.roots), (built.generated,), record.parts)
