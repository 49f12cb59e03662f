"""Stores a filtered history, and keeps it in step with the real one.

The history is a sequence of segments. Each holds the commits that were new at one update, in one
pack. A segment is dropped when no ref leads to one of its commits any more, and is rewritten when
the rules change for one of its files. The same then goes for all later segments, but earlier ones
stay untouched.
"""

import json
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from hitch.git.filtered.objects import PACK_SUFFIXES
from hitch.git.filtered.segments import MAX_BYTES, SCHEMA, SegmentPacker, record_segment
from hitch.git.filtered.streams import GitStreams, HistoryTooLarge, ProcessControl
from hitch.git.filtered.visibility import HidingRules, PathJudge, Visibility
from hitch.git.index import list_tree
from hitch.git.private import PrivateGit, open_git
from hitch.git.repository import GitRepository
from hitch.policy.folder_config import DENY_FILE

MAX_COMMITS = 200_000
# Each segment is two files for a working copy, and one more place for git to look.
MAX_SEGMENTS = 8
# So few commits are filtered at once, beside any other build.
QUICK_COMMITS = 1000
# More commits than this take longer to filter than a command waits.
AWAITED_COMMITS = 7000

# The first segment of a long history ends this far behind the main branch, where neither an
# amended commit nor a deleted branch reaches it.
_UNSETTLED_COMMITS = 50


@dataclass(frozen=True)
class HistoryRequest:
    """All that a filtered history depends on. The ids are real."""

    rules: HidingRules
    head: str | None
    # The commits that HEAD and the refs point to.
    tips: frozenset[str]
    # The tip that is least likely to be rewritten.
    main: str | None
    # The blobs that are staged under hidden names.
    staged_secrets: frozenset[str]
    # The path and content of each staged .c2cignore that is no longer on disk.
    staged_deny_files: frozenset[tuple[str, bytes]]
    # A digest of what makes the same commits give another history, such as the `shallow` file.
    source: str


@dataclass(frozen=True)
class FilteredHistory:
    # Each version of a file that was left out, as its path and its blob.
    removed: frozenset[tuple[str, str]]
    secret_blobs: frozenset[str]
    # The path and content of each .c2cignore, staged or committed, that is not on disk.
    deny_files: frozenset[tuple[str, bytes]]


class HistoryStore:
    """One filtered history in a folder. One thread uses it at a time.

    With a `depth`, it starts with only that many commits of HEAD.
    """

    def __init__(self, folder: Path, depth: int | None = None) -> None:
        self.folder, self.depth = folder, depth
        self.packs = folder / "objects/pack"
        # What the stored visibility of the paths was judged by.
        self._judged_by: object = None

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self._judged_by = None

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        """Opens the database for one transaction."""
        self.packs.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.folder / "history.db")) as database, database:
            database.executescript(f"BEGIN; {SCHEMA}")
            yield database

    def open_streams(self, git: PrivateGit, control: ProcessControl) -> GitStreams:
        """Returns a git that writes to this store, and has the real objects as an alternate."""
        return GitStreams(git, control, self.folder).with_env(
            GIT_OBJECT_DIRECTORY=self.packs.parent,
            GIT_ALTERNATE_OBJECT_DIRECTORIES=git.folder / "objects",
        )

    def remove_unused_packs(self, used: Iterable[str]) -> None:
        names = set(used)
        for file in self.packs.iterdir():
            if file.stem not in names:
                file.unlink()

    def sync(
        self,
        repository: GitRepository,
        request: HistoryRequest,
        control: ProcessControl,
        on_long: Callable[[int], None] = lambda _: None,
    ) -> FilteredHistory:
        """Brings the store in step. A damaged database is made anew.

        Before it works on more than `QUICK_COMMITS`, it calls `on_long` with their number.
        """
        try:
            return self._sync(repository, request, control, on_long)
        except sqlite3.DatabaseError:
            self.clear()
            return self._sync(repository, request, control, on_long)

    def _sync(
        self,
        repository: GitRepository,
        request: HistoryRequest,
        control: ProcessControl,
        on_long: Callable[[int], None],
    ) -> FilteredHistory:
        with open_git(repository) as git, self.connect() as database:
            streams = self.open_streams(git, control)
            self._drop_invalid_segments(database, streams, request)
            self._record_new_commits(database, streams, request, on_long)
            judge = PathJudge(request.rules, repository.project)
            deny_files = request.staged_deny_files | _read_deny_files(database, streams, judge)
            judge.obey(deny_files)
            judged_by = (request.rules, deny_files)
            _judge_paths(database, judge, only_new=judged_by == self._judged_by)
            history = _select_removed(database, git, request, deny_files)
            _mark_removed(database, history.removed)
            _merge_small_segments(database)
            unpacked = "SELECT number FROM segments WHERE pack IS NULL"
            reset = f"UPDATE commits SET new = NULL WHERE segment IN ({unpacked})"
            if (count := database.execute(reset).rowcount) > QUICK_COMMITS:
                on_long(count)
            packer = SegmentPacker(database, streams, self.packs, history.removed)
            for (number,) in database.execute(f"{unpacked} ORDER BY number").fetchall():
                packer.pack(number, history.secret_blobs)
            if database.execute("SELECT total(bytes) FROM segments").fetchone()[0] > MAX_BYTES:
                raise HistoryTooLarge
        self._judged_by = judged_by
        return history

    def _drop_invalid_segments(
        self, database: sqlite3.Connection, streams: GitStreams, request: HistoryRequest
    ) -> None:
        """Drops what the owner has removed from the history, and what is lost from the disk."""
        invalid = [
            number
            for number, pack, source in database.execute(
                "SELECT number, pack, source FROM segments"
            )
            if source != request.source
            or not all((self.packs / f"{pack}{each}").exists() for each in PACK_SUFFIXES)
        ]
        tips = self._select_tips(request)
        stored = database.execute("SELECT real, segment FROM commits WHERE is_tip")
        if former := {tip: segment for tip, segment in stored if tip not in tips}:
            kinds = streams.ask("cat-file", "--batch-check=%(objecttype)", lines=former)
            pruned = {tip for tip, kind in zip(former, kinds, strict=True) if kind != b"commit"}
            asked = chain(former.keys() - pruned, (f"^{tip}" for tip in tips))
            lost = map(bytes.decode, streams.ask("rev-list", "--stdin", lines=asked))
            invalid += [former[tip] for tip in chain(pruned, lost) if tip in former]
        if invalid:
            for table in ("commits", "versions"):
                database.execute(f"DELETE FROM {table} WHERE segment >= ?", [min(invalid)])
            database.execute("DELETE FROM segments WHERE number >= ?", [min(invalid)])
            database.execute("DELETE FROM paths WHERE path NOT IN (SELECT path FROM versions)")

    def _select_tips(self, request: HistoryRequest) -> frozenset[str]:
        return frozenset(filter(None, [request.head])) if self.depth else request.tips

    def _record_new_commits(
        self,
        database: sqlite3.Connection,
        streams: GitStreams,
        request: HistoryRequest,
        on_long: Callable[[int], None],
    ) -> None:
        known = "SELECT 1 FROM commits WHERE real = ?"
        tips = [
            t for t in self._select_tips(request) if not database.execute(known, [t]).fetchone()
        ]
        if not tips:
            return
        if self.depth:
            record_segment(database, streams, tips, request.source, f"--max-count={self.depth}")
            return
        stored = [f"^{tip}" for (tip,) in database.execute("SELECT real FROM commits WHERE is_tip")]

        def count_new(limit: int) -> int:
            options = ("--count", f"--max-count={limit + 1}", "--stdin")
            return int(b"".join(streams.ask("rev-list", *options, lines=tips + stored)))

        if (count := count_new(AWAITED_COMMITS)) > QUICK_COMMITS:
            on_long(count)
            room = MAX_COMMITS - database.execute("SELECT count(*) FROM commits").fetchone()[0]
            if count_new(room) > room:
                raise HistoryTooLarge
            if request.main and not stored:
                options = ("--first-parent", f"--max-count={_UNSETTLED_COMMITS}")
                *_, settled = streams.ask("rev-list", *options, request.main)
                record_segment(
                    database, streams, [settled.decode()], request.source, "--topo-order"
                )
        record_segment(database, streams, tips, request.source, "--topo-order")


def _read_deny_files(
    database: sqlite3.Connection, streams: GitStreams, judge: PathJudge
) -> set[tuple[str, bytes]]:
    """Returns each version of the subfolders' .c2cignore files that are no longer on disk."""
    found = database.execute(
        "SELECT path, blob FROM versions WHERE path IN "
        "(SELECT path FROM paths WHERE instr(path, ?))",
        [DENY_FILE.encode()],
    )
    versions = ((os.fsdecode(path), blob) for path, blob in found)
    if not (former := [each for each in versions if judge.is_former_deny_file(each[0])]):
        return set()
    with streams.open_reader() as reader:
        return {(path, reader.read(blob)) for path, blob in former}


def _judge_paths(database: sqlite3.Connection, judge: PathJudge, only_new: bool) -> None:
    which = "visibility IS NULL" if only_new else "TRUE"
    paths = database.execute(f"SELECT path, visibility FROM paths WHERE {which}")
    changed = [(new, path) for path, old in paths if (new := judge.judge(os.fsdecode(path))) != old]
    database.executemany("UPDATE paths SET visibility = ? WHERE path = ?", changed)


def _select_removed(
    database: sqlite3.Connection,
    git: PrivateGit,
    request: HistoryRequest,
    deny_files: frozenset[tuple[str, bytes]],
) -> FilteredHistory:
    """Selects the versions of hidden files, and their exact copies under other names.

    Content that HEAD has under a permitted name is no secret, and neither is an empty file.
    """
    columns = "SELECT path, blob, visibility FROM"
    hidden = database.execute(
        f"{columns} paths CROSS JOIN versions USING (path) WHERE visibility > 0"
    ).fetchall()
    secrets = {blob for _, blob, each in hidden if Visibility(each).has_secret_content}
    secrets = (secrets | request.staged_secrets) - {git.empty_id("blob")}
    found = database.execute(
        f"{columns} versions CROSS JOIN paths USING (path) "
        "WHERE blob IN (SELECT value FROM json_each(?))",
        [json.dumps(list(secrets))],
    )
    copies = {(os.fsdecode(p), blob) for p, blob, each in found if Visibility(each).is_in_head}
    if copies:
        head = list_tree(git, request.head)
        secrets -= {entry.id for entry in head if (entry.policy_path, entry.id) in copies}
    removed = {
        (os.fsdecode(p), blob) for p, blob, each in hidden if not Visibility(each).is_in_head
    }
    removed.update((path, blob) for path, blob in copies if blob in secrets)
    return FilteredHistory(frozenset(removed), frozenset(secrets), deny_files)


def _mark_removed(database: sqlite3.Connection, removed: frozenset[tuple[str, str]]) -> None:
    """Stores which versions are left out, and unpacks the segments that this changes."""
    now = {(os.fsencode(path), blob) for path, blob in removed}
    stored = set(database.execute("SELECT path, blob FROM versions WHERE is_removed"))
    flip = (
        "UPDATE versions SET is_removed = NOT is_removed "
        "WHERE path = ? AND blob = ? RETURNING segment"
    )
    if segments := [database.execute(flip, each).fetchall()[0][0] for each in now ^ stored]:
        database.execute("UPDATE segments SET pack = NULL WHERE number >= ?", [min(segments)])


def _merge_small_segments(database: sqlite3.Connection) -> None:
    """Merges the last segments when there are too many. A large one is seldom among them."""
    sizes = database.execute("SELECT number, bytes FROM segments ORDER BY number").fetchall()
    if len(sizes) <= MAX_SEGMENTS:
        return
    first = next(
        (
            number
            for place, (number, size) in enumerate(sizes)
            if place and size <= sum(later for _, later in sizes[place + 1 :])
        ),
        sizes[-2][0],
    )
    for table in ("commits", "versions"):
        database.execute(f"UPDATE {table} SET segment = ? WHERE segment > ?", [first, first])
    database.execute("DELETE FROM segments WHERE number > ?", [first])
    database.execute("UPDATE segments SET pack = NULL WHERE number = ?", [first])
