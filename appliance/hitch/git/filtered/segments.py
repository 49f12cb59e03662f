"""Records one segment of a history in the database, and packs its filtered commits."""

import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Set
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from hitch.common.errors import Code, HitchError
from hitch.git.filtered.objects import NewObjects, write_pack
from hitch.git.filtered.rewrite import ParsedObject, TreeRewriter, render_alias
from hitch.git.filtered.streams import GitStreams, HistoryTooLarge, ObjectReader

# Each working copy holds the packs once more.
MAX_BYTES = 512 * 2**20
# The versions of files in one segment. Git needs memory for each.
MAX_VERSIONS = 1_000_000

# A search for deltas among the files of fewer commits takes long, and saves little.
_DELTA_COMMITS = 50

SCHEMA = """
CREATE TABLE IF NOT EXISTS segments (
    number INTEGER PRIMARY KEY,
    source TEXT NOT NULL,
    pack TEXT,  -- NULL while it has to be packed
    bytes INTEGER NOT NULL DEFAULT 0,
    is_partial INTEGER NOT NULL DEFAULT FALSE  -- the real repository lacks some of its blobs
);
-- By rowid, parents come before their children.
CREATE TABLE IF NOT EXISTS commits (
    real TEXT NOT NULL UNIQUE,
    segment INTEGER NOT NULL,
    is_tip INTEGER NOT NULL,  -- the tips of a segment lead to all of its commits
    new TEXT,
    tree TEXT,  -- of the new commit
    alias TEXT,  -- the tag that replaces the real id, if the new id differs
    is_shallow INTEGER
);
CREATE INDEX IF NOT EXISTS commits_by_segment ON commits (segment);
CREATE INDEX IF NOT EXISTS tips ON commits (real, segment) WHERE is_tip;
CREATE INDEX IF NOT EXISTS shallow ON commits (new) WHERE is_shallow;
-- Each content that each path ever had, with the first segment in which it had it.
CREATE TABLE IF NOT EXISTS versions (
    path BLOB NOT NULL,
    blob TEXT NOT NULL,
    segment INTEGER NOT NULL,
    is_removed INTEGER NOT NULL DEFAULT FALSE,
    PRIMARY KEY (blob, path)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS versions_by_path ON versions (path);
CREATE INDEX IF NOT EXISTS removed ON versions (is_removed) WHERE is_removed;
CREATE TABLE IF NOT EXISTS paths (path BLOB PRIMARY KEY, visibility INTEGER) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS add_path AFTER INSERT ON versions
BEGIN INSERT OR IGNORE INTO paths (path) VALUES (new.path); END;
"""


def record_segment(
    database: sqlite3.Connection,
    streams: GitStreams,
    tips: Collection[str],
    source: str,
    order: str,
) -> None:
    """Adds the new commits that `tips` lead to, and the files that they bring.

    `order` is the option of `git rev-list` that sorts or limits them.
    """
    number = database.execute("INSERT INTO segments (source) VALUES (?)", [source]).lastrowid
    stored = [f"^{tip}" for (tip,) in database.execute("SELECT real FROM commits WHERE is_tip")]
    options = ("--parents", "--reverse", order, "--stdin")
    add = "INSERT OR IGNORE INTO commits (real, segment, is_tip) VALUES (?, ?, ?)"
    roots, tips = [], set(tips)
    with streams.write_lines() as pairs:
        for line in streams.ask("rev-list", *options, lines=[*tips, *stored]):
            real, *parents = line.decode().split()
            if not database.execute(add, [real, number, real in tips]).rowcount:
                continue
            known = "SELECT 1 FROM commits WHERE real = ?"
            if parents and database.execute(known, parents[:1]).fetchone():
                # Each file of a commit is either in its first parent, or in the diff from that.
                pairs.write(f"{real} {parents[0]}\n".encode())
            else:
                roots.append(real)
        if not (roots or pairs.tell()):
            database.execute("DELETE FROM segments WHERE number = ?", [number])
            return
        database.executemany(
            "INSERT OR IGNORE INTO versions (path, blob, segment) VALUES (?, ?, ?)",
            # For policy a submodule is a folder, so its path ends with a slash.
            (
                (path + b"/" if mode == b"160000" else path, blob.decode(), number)
                for mode, blob, path in _list_files(streams, roots, pairs)
            ),
        )


def _list_files(
    streams: GitStreams, roots: Iterable[str], pairs: BinaryIO
) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yields the mode, id and path of each file in `roots`, and of each change in `pairs`."""
    for root in roots:
        for record in streams.ask("ls-tree", "-r", "-z", root, end=b"\0"):
            facts, _, path = record.partition(b"\t")
            mode, _, blob = facts.split()
            yield mode, blob, path
    if pairs.tell():
        options = ("-r", "-z", "--no-commit-id", "--no-renames", "--ignore-submodules=none")
        added = ("--relative", "--diff-filter=d")
        records = streams.read("diff-tree", "--stdin", *options, *added, stdin=pairs, end=b"\0")
        for facts, path in zip(records, records, strict=True):
            _, mode, _, blob, _ = facts.split()
            yield mode, blob, path


@dataclass(frozen=True)
class SegmentPacker:
    database: sqlite3.Connection
    streams: GitStreams
    folder: Path
    removed: Set[tuple[str, str]]

    def pack(self, number: int, secret_blobs: Set[str]) -> None:
        """Rewrites the commits of a segment, and writes its pack. Earlier ones must be packed."""
        database, streams = self.database, self.streams
        self._check_size(number)
        with NewObjects(streams) as objects, streams.write_lines() as listed:
            with streams.open_reader() as reader:
                count = self._rewrite_commits(number, reader, objects, listed)
            objects.store()
            is_partial = False
            for line in self._list_reachable(number):
                object_id = line.partition(b" ")[0].decode()
                if object_id in secret_blobs:
                    message = "A malformed tree kept a hidden file."
                    raise HitchError(Code.GIT_FAILED, message, "The owner should run `git fsck`.")
                if object_id.startswith("?"):
                    is_partial = True
                else:
                    listed.write(line + b"\n")
            pack = write_pack(streams, listed, self.folder, count >= _DELTA_COMMITS)
        database.execute(
            "UPDATE segments SET pack = ?, bytes = ?, is_partial = ? WHERE number = ?",
            [pack, os.path.getsize(self.folder / f"{pack}.pack"), is_partial, number],
        )

    def _check_size(self, number: int) -> None:
        """Refuses early what cannot fit, by the room that its files take in the real repository."""
        blobs = self.database.execute(
            "SELECT DISTINCT blob FROM versions WHERE segment = ? AND NOT is_removed", [number]
        )
        options = ("--buffer", "--batch-check=%(objectsize:disk)")
        sizes = self.streams.ask("cat-file", *options, lines=(blob for (blob,) in blobs))
        total = 0
        for count, size in enumerate(sizes, 1):
            total += int(size) if size.isdigit() else 0
            if count > MAX_VERSIONS or total > MAX_BYTES:
                raise HistoryTooLarge

    def _rewrite_commits(
        self, number: int, reader: ObjectReader, objects: NewObjects, listed: BinaryIO
    ) -> int:
        """Rewrites the commits, lists the objects that make real ids resolve, and counts them."""
        database, git = self.database, self.streams.git
        trees = TreeRewriter(git, reader, objects, self.removed)
        find = "SELECT new, tree FROM commits WHERE real = ? AND new IS NOT NULL"
        order = "SELECT real FROM commits WHERE segment = ? ORDER BY rowid"
        count = 0
        for (real,) in database.execute(order, [number]):
            commit = ParsedObject(reader.read(real))
            tree, parents = trees.rewrite(commit.get(b"tree")), commit.get_all(b"parent")
            found = [database.execute(find, [parent]).fetchone() for parent in parents]
            # As in any shallow clone, a commit still names the parents that are missing.
            new_parents = [row[0] if row else old for row, old in zip(found, parents, strict=True)]
            new, alias = real, None
            if (tree, new_parents) != (commit.get(b"tree"), parents):
                # The git tools show no commit that changes only the rest of the repository.
                same = {trees.empty} if not parents else {row[1] if row else tree for row in found}
                is_outside = bool(git.prefix) and tree in same
                new = objects.add("commit", commit.render_commit(tree, new_parents, is_outside))
                alias = objects.add("tag", render_alias(real, new))
                # Git expands a short id only if it has that object. It never reads this one.
                listed.write(f"{alias}\n".encode() if is_outside else f"{alias}\n{real}\n".encode())
            database.execute(
                "UPDATE commits SET new = ?, tree = ?, alias = ?, is_shallow = ? WHERE real = ?",
                [new, tree, alias, None in found, real],
            )
            count += 1
        return count

    def _list_reachable(self, number: int) -> Iterator[bytes]:
        """Has git list what the new commits lead to, and the earlier segments lack."""
        shallow = self.streams.scratch / "shallow"
        cut = "SELECT new FROM commits WHERE is_shallow AND segment <= ?"
        shallow.write_text("".join(f"{new}\n" for (new,) in self.database.execute(cut, [number])))
        revisions = self.database.execute(
            "SELECT new FROM commits WHERE segment = :n "
            "UNION ALL SELECT '^' || new FROM commits WHERE is_tip AND segment < :n",
            {"n": number},
        )
        options = ("--objects", "--missing=print", "--stdin")
        streams = self.streams.with_env(GIT_SHALLOW_FILE=shallow)
        return streams.ask("rev-list", *options, lines=(each for (each,) in revisions))
