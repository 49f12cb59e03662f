"""Reads the refs of a command's repository as data. Git is never run on what a command wrote."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hitch.sandbox.effects import Effect
from hitch.workspace.changes.changeset import File
from hitch.workspace.root import Kind

# Of HEAD, packed-refs and the loose refs together.
MAX_FILES = 1000
MAX_BYTES = 8 * 2**20

# The last three hold what `--autostash` has put aside.
STASHES = ("refs/stash", "MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash")

_BRANCHES = "refs/heads/"
_TOP_FILES = ("HEAD", "packed-refs")
_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class UnreadableRefs(Exception):
    pass


@dataclass(frozen=True)
class Refs:
    # The id of the commit that is checked out. None on a branch that has no commit.
    head: str | None
    ids: Mapping[str, str]

    @property
    def branch_tips(self) -> set[str]:
        return {target for name, target in self.ids.items() if name.startswith(_BRANCHES)}

    @property
    def has_stash(self) -> bool:
        return not self.ids.keys().isdisjoint(STASHES)


def read_stand_in(folder: Path) -> dict[str, bytes]:
    """Returns the files that hold the refs of a stand-in as hitch made it, which are all packed."""
    files = {}
    for name in _TOP_FILES:
        with suppress(FileNotFoundError):
            files[name] = (folder / name).read_bytes()
    return files


def apply_effects(before: Mapping[str, bytes], untrusted: Sequence[Effect]) -> dict[str, bytes]:
    """Returns the files that hold refs after a command's effects on `.git`."""
    files, room = dict(before), MAX_BYTES
    for effect in untrusted:
        name = effect.path.removeprefix(".git/")
        if effect.path == ".git":
            if effect.kind is not Kind.DIR or effect.is_emptied:
                files.clear()
        elif name in _TOP_FILES or name in STASHES or name.startswith(_BRANCHES):
            files.pop(name, None)
            if isinstance(effect.content, File):
                files[name] = _read(effect.content, room + 1)
                room -= len(files[name])
            elif effect.kind in (Kind.LINK, Kind.SPECIAL):
                raise UnreadableRefs
            if room < 0 or len(files) > MAX_FILES:
                raise UnreadableRefs
    return files


def parse_refs(untrusted: Mapping[str, bytes]) -> Refs:
    texts = {name: os.fsdecode(data).strip() for name, data in untrusted.items()}
    head, packed = texts.pop("HEAD", ""), texts.pop("packed-refs", "")
    rows = (line.partition(" ") for line in packed.split("\n") if line[:1] not in ("", "#", "^"))
    # A loose ref outranks a packed one.
    ids = {name: target for target, _, name in rows} | texts
    if not all(map(_ID.fullmatch, ids.values())):
        raise UnreadableRefs
    if head.startswith(f"ref: {_BRANCHES}"):
        return Refs(ids.get(head.removeprefix("ref: ")), ids)
    if not _ID.fullmatch(head):
        raise UnreadableRefs
    return Refs(head, ids)


def _read(file: File, limit: int) -> bytes:
    try:
        with file.open() as stream:
            return stream.read(limit)
    except OSError as error:
        raise UnreadableRefs from error
