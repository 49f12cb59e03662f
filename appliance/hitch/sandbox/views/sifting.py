"""Effects on the layers that hitch put in a view itself. None of them is ever kept."""

import re
from collections.abc import Iterable, Iterator, Set

from hitch.sandbox.effects import Effect
from hitch.workspace.root import Kind

_DEPENDENCIES = frozenset({".venv", "node_modules"})
# What ordinary git commands write, which `git/guard.py` has judged. Any other write in .git, such
# as to its config or hooks, is reported as one that did not land.
_GIT_UPKEEP = re.compile(
    r"\.git(/([A-Z_]+|index|packed-refs|objects|refs|logs|rebase-\w+|sequencer)(/.*)?)?", re.DOTALL
)


def sifted(untrusted: Iterable[Effect], installed_roots: Set[str]) -> Iterator[Effect]:
    dropped: set[str] = set()
    for effect in untrusted:
        folder, _, name = effect.path.rpartition("/")
        is_dependency = name in _DEPENDENCIES and effect.kind is not Kind.FILE
        if is_dependency or folder in dropped or effect.path in installed_roots:
            dropped.add(effect.path)
        elif not _GIT_UPKEEP.fullmatch(effect.path):
            yield effect
