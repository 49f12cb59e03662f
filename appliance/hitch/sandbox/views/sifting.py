"""Effects on the layers that hitch put in a view itself. None of them is ever kept."""

from collections.abc import Iterable, Iterator, Set

from hitch.sandbox.effects import Effect
from hitch.workspace.root import Kind

_DEPENDENCIES = frozenset({".venv", "node_modules"})
# Git rewrites these even to look. Any other write there is reported, as one that did not land.
_GIT_UPKEEP = frozenset({".git", ".git/index"})
_OBJECTS = ".git/objects/"


def sifted(untrusted: Iterable[Effect], installed_roots: Set[str]) -> Iterator[Effect]:
    dropped: set[str] = set()
    for effect in untrusted:
        folder, _, name = effect.path.rpartition("/")
        is_dependency = name in _DEPENDENCIES and effect.kind is not Kind.FILE
        if is_dependency or folder in dropped or effect.path in installed_roots:
            dropped.add(effect.path)
        elif effect.path not in _GIT_UPKEEP and not effect.path.startswith(_OBJECTS):
            yield effect
