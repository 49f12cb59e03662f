"""Reads the real branches and tags, and writes those of the filtered repository."""

import heapq
import os
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hitch.git.filtered.objects import NewObjects
from hitch.git.filtered.rewrite import ParsedObject
from hitch.git.filtered.streams import GitStreams, ObjectReader
from hitch.git.private import PrivateGit
from hitch.git.repository import read_git_file

MAX_REFS = 10_000

# Stashes, notes and every other kind of ref stay out.
REF_FOLDERS = ("refs/heads", "refs/remotes", "refs/tags")
# Each names the commits of an operation that the owner has not finished.
OPERATION_FILES = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")

_MAIN_BRANCHES = ("refs/remotes/origin/HEAD", "refs/heads/main", "refs/heads/master")


@dataclass(frozen=True)
class RealRefs:
    # The branch that HEAD is on, which need not exist yet.
    branch: str | None
    head: str | None
    # By name: the id that a ref holds, and the commit that this leads to.
    ids: Mapping[str, tuple[str, str]]
    # By name: the ref that a symbolic one stands for.
    symbolic: Mapping[str, str]
    is_cut: bool
    # By each of `OPERATION_FILES`: the words in it.
    operations: Mapping[str, list[str]]

    @property
    def tips(self) -> frozenset[str]:
        return frozenset(filter(None, [self.head, *(commit for _, commit in self.ids.values())]))

    @property
    def main(self) -> str | None:
        return next((self.ids[name][1] for name in _MAIN_BRANCHES if name in self.ids), self.head)


@dataclass(frozen=True)
class FilteredRefs:
    # By path in .git.
    files: dict[str, bytes]
    head: str | None
    branches: dict[str, str]
    # The tag objects, which are in no segment.
    tags: set[str]


def read_refs(git: PrivateGit, git_dir: Path) -> RealRefs:
    """Reads the refs that lead to a commit. A tagged blob or tree has no path to judge it by."""
    options = (f"--count={MAX_REFS + 1}", "--format=%(refname) %(objectname) %(symref)")
    listed = git("for-each-ref", *options, *REF_FOLDERS).splitlines()
    rows = [os.fsdecode(line).split(" ") for line in listed[:MAX_REFS]]
    asked = "".join(f"{own}^{{}}\n" for _, own, _ in rows).encode()
    answers = git("cat-file", "--buffer", "--batch-check=%(objectname) %(objecttype)", stdin=asked)
    peeled = (line.split() for line in answers.decode().splitlines())
    ids = {
        name: (own, target)
        for (name, own, _), (target, kind) in zip(rows, peeled, strict=True)
        if kind == "commit"
    }
    branch, head = git.branch(), git.head()
    if branch and head:
        ids[branch] = (head, head)
    symbolic = {name: target for name, _, target in rows if name in ids and target in ids}
    operations = {
        name: read_git_file(git_dir / name).decode(errors="replace").split()
        for name in OPERATION_FILES
    }
    return RealRefs(branch, head, ids, symbolic, len(listed) > MAX_REFS, operations)


def filter_refs(
    real: RealRefs, database: sqlite3.Connection, streams: GitStreams, objects: NewObjects
) -> FilteredRefs:
    """Points the refs to the filtered commits, and leaves out those whose commit is not stored."""

    def find_new(commit: str | None) -> str | None:
        row = database.execute("SELECT new FROM commits WHERE real = ?", [commit]).fetchone()
        return str(row[0]) if row else None

    ids, tags = dict[str, str](), set[str]()
    with streams.open_reader() as reader:
        for name, (own, commit) in real.ids.items():
            if new := find_new(commit):
                chain = _rewrite_tags(own, commit, new, reader, objects, bool(streams.git.prefix))
                ids[name] = chain[-1] if chain else new
                tags.update(chain)
    head = find_new(real.head)
    files = {"HEAD": f"ref: {real.branch}\n" if real.branch else f"{head}\n"}
    files |= {name: f"ref: {real.symbolic[name]}\n" for name in real.symbolic.keys() & ids.keys()}
    for name, commits in real.operations.items():
        if all(found := [find_new(commit) for commit in commits]):
            files[name] = "".join(f"{new}\n" for new in found)
    shallow = database.execute("SELECT DISTINCT new FROM commits WHERE is_shallow ORDER BY new")
    files["shallow"] = "".join(f"{new}\n" for (new,) in shallow)
    encoded = {name: os.fsencode(text) for name, text in files.items()}
    packed = {name: target for name, target in ids.items() if name not in real.symbolic}
    encoded["packed-refs"] = _render_packed_refs(packed, database)
    branches = {name: target for name, target in packed.items() if name.startswith("refs/heads/")}
    return FilteredRefs(encoded, head, branches, tags)


def _rewrite_tags(
    own: str, commit: str, new: str, reader: ObjectReader, objects: NewObjects, is_subfolder: bool
) -> list[str]:
    """Returns the tag objects that lead to the new commit, the innermost first."""
    real: list[tuple[str, ParsedObject]] = []
    while own != commit:
        real.append((own, tag := ParsedObject(reader.read(own))))
        own = tag.get(b"object")
    chain = [new]
    for own, tag in reversed(real):
        is_same = new == commit
        chain.append(
            own if is_same else objects.add("tag", tag.render_tag(chain[-1], is_subfolder))
        )
    return chain[1:]


def _render_packed_refs(ids: Mapping[str, str], database: sqlite3.Connection) -> bytes:
    """Renders the refs, with a replace ref for the real id of each rewritten commit."""
    named = sorted((os.fsencode(name), target.encode()) for name, target in ids.items())
    aliases = database.execute(
        "SELECT CAST('refs/replace/' || real AS BLOB), CAST(alias AS BLOB) FROM commits "
        "WHERE alias IS NOT NULL ORDER BY real"
    )
    data = bytearray(b"# pack-refs with: sorted \n")
    for name, target in heapq.merge(named, aliases):
        data += b"%s %s\n" % (target, name)
    return bytes(data)
