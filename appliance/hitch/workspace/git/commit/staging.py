"""Changing some paths of an index that is ours to write, and no others."""

from collections.abc import Iterable, Mapping, Set

from hitch.errors import Code, HitchError
from hitch.workspace.git.entries import Entry, in_index
from hitch.workspace.git.private import Git
from hitch.workspace.git.process import as_records

# By path from the project. None is a file that is not there.
Files = Mapping[str, Entry | None]


def staged(git: Git) -> dict[str, Entry]:
    return {entry.path: Entry(entry.path, entry.mode, entry.id) for entry in in_index(git)}


def stage(git: Git, files: Files) -> None:
    nothing = "0" * len(git.empty_id("blob"))
    gone = [f"0 {nothing}\t{git.prefix}{path}" for path, entry in files.items() if not entry]
    present = [f"{e.mode:o} {e.id}\t{git.prefix}{e.path}" for e in files.values() if e]
    git("update-index", "-z", "--index-info", stdin=as_records([*gone, *present]))


def differing(before: Files, after: Files) -> set[str]:
    return {path for path in {*before, *after} if before.get(path) != after.get(path)}


def require_only(chosen: Set[str], changed: Iterable[str]) -> None:
    """To make room for a file, git drops a folder of that name in silence, and the reverse."""
    if not chosen >= set(changed):
        raise HitchError(
            Code.COMMIT_REFUSED,
            "A file and a folder have swapped places, so this commit would also remove files "
            "that are hidden or were not named.",
            "Name what was replaced too. If policy hides it, ask the owner to commit.",
        )
