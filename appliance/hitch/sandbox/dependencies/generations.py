"""The builds that a project's store holds. One rename decides which of them commands get."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from hitch.containers.layers import SLOTS, Slot, Store
from hitch.containers.scrap import scrap
from hitch.errors import Code, HitchError
from hitch.sandbox.dependencies.parts import Choices, Part
from hitch.values import Value


class Record(Value):
    version: Literal[1] = 1
    # Milliseconds since the epoch.
    built_at: int
    parts: tuple[Part, ...]
    choices: Choices
    # SHA-256 by path.
    manifests: dict[str, str]
    rules_digest: str
    # As the policy names it; empty for hitch's own.
    image: str
    # The layer's own folders, relative to the project.
    roots: tuple[str, ...]
    size: int
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Generation:
    store: Store
    name: str

    @property
    def folder(self) -> Path:
        return self.store.generations / self.name

    @property
    def layer(self) -> Path:
        return self.store.dependencies(self.name)

    @property
    def generated(self) -> Path:
        """What the build added to the source tree, such as a compiled extension."""
        return self.folder / "generated"

    @property
    def manifests(self) -> Path:
        """Each as it was, under its digest."""
        return self.folder / "manifests"

    @property
    def record_file(self) -> Path:
        return self.folder / "record.json"


def current(store: Store) -> Generation | None:
    name = store.generation()
    return Generation(store, name) if name else None


@lru_cache(maxsize=32)
def record_of(generation: Generation) -> Record:
    try:
        return Record.model_validate_json(generation.record_file.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise HitchError(
            Code.STATE_UNREADABLE,
            "The record of this project's dependencies is damaged, or is a newer hitch's.",
            "The owner has to run `hitch env reset`, then `hitch env build`.",
        ) from error


def publish(generation: Generation) -> None:
    store, previous = generation.store, generation.store.generation()
    draft = generation.folder / "current"
    draft.symlink_to(generation.name)
    draft.replace(store.generations / "current")
    # A command may have just been given the previous one.
    _prune(store, {"current", generation.name, previous})


def withdraw(store: Store) -> None:
    (store.generations / "current").unlink(missing_ok=True)
    _prune(store, set())


def _prune(store: Store, kept: set[str | None]) -> None:
    """A job keeps its layer to its end. A sandbox that only waits is replaced by the launcher."""
    slots = [Slot(folder.name) for folder in SLOTS.glob("*")]
    running = {_mounted(slot) for slot in slots if (slot.io / "request").exists()}
    scrap(*(each for each in store.generations.glob("*") if each.name not in kept | running))


def _mounted(slot: Slot) -> str | None:
    try:
        return os.readlink(slot.generation_link)
    except FileNotFoundError:
        return None
