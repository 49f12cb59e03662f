"""Builds the files of one filtered repository: a project's, or a submodule's.

A thread filters the history. If that takes too long, a command gets only HEAD for the time being.
"""

import json
import logging
import math
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from hashlib import sha256
from pathlib import Path

from hitch.common.errors import HitchError
from hitch.git.filtered.history import (
    AWAITED_COMMITS,
    QUICK_COMMITS,
    FilteredHistory,
    HistoryRequest,
    HistoryStore,
)
from hitch.git.filtered.objects import PACK_SUFFIXES, NewObjects, write_pack
from hitch.git.filtered.refs import FilteredRefs, RealRefs, filter_refs, read_refs
from hitch.git.filtered.segments import MAX_BYTES
from hitch.git.filtered.settings import render_settings
from hitch.git.filtered.streams import GitStreams, HistoryTooLarge, ProcessControl
from hitch.git.filtered.visibility import HidingRules, PathJudge
from hitch.git.index import MAX_FILES, IndexEntry, list_index
from hitch.git.private import PrivateGit, open_git
from hitch.git.repository import GitRepository, read_git_file

# What is kept of a history that is over a limit.
RECENT_COMMITS = 1000
# A build that failed is not tried again for every command.
RETRY_SECONDS = 300
# How much longer than usual a command waits for a history of at most `QUICK_COMMITS`.
SHORT_HISTORY_SECONDS = 20

BUILD_ERRORS = (HitchError, OSError, sqlite3.Error, HistoryTooLarge)

# Builds take turns, which bounds the memory that they need together. One that a command waits for
# does not queue behind a long one.
_LONG_BUILD = threading.Lock()
_AWAITED_BUILD = threading.Lock()

log = logging.getLogger("hitch.git")


class HistoryNote(StrEnum):
    """A reply has room for one: the first of these that applies."""

    BUILDING = (
        "Git's history in this command is shallow and lacks other branches, because hitch is still "
        "preparing it. Try again in a minute, or use git_log."
    )
    CUT = (
        "Git's history in commands is shallow and lacks other branches, because the repository is "
        "too large to copy or cannot be read in full. git_log has all of it."
    )
    PARTIAL = "The owner's repository is a partial clone, so git lacks the content of some files."
    SHALLOW = "The owner's repository is a shallow clone, so git lacks the older commits."


@dataclass(frozen=True)
class BuiltRepository:
    # By path in .git: a file's content, or a file to link.
    files: Mapping[str, bytes | Path]
    object_format: str
    index: Sequence[IndexEntry]
    real_head: str | None
    refs: FilteredRefs
    hidden: frozenset[str]
    note: HistoryNote | None


class _HistoryBuild(threading.Thread):
    """Syncs the first store that can hold the history."""

    def __init__(
        self,
        repository: GitRepository,
        request: HistoryRequest,
        stores: Sequence[HistoryStore],
        retry_at: dict[HistoryStore, float],
    ) -> None:
        super().__init__(name="git-history", daemon=True)
        self.request = request
        self.control = ProcessControl()
        self.result: tuple[HistoryStore, FilteredHistory] | None = None
        self.is_done = False
        self._turn: object = None
        # Set when there is no point in waiting: it is done, or will take long.
        self.wake = threading.Event()
        self._repository, self._stores, self._retry_at = repository, stores, retry_at

    def run(self) -> None:
        try:
            with ExitStack() as stack:
                self._sync(partial(self._take_turn, stack))
        finally:
            self.is_done = True
            self.wake.set()

    def _take_turn(self, stack: ExitStack, commits: int) -> None:
        """Waits for this build's turn. A long build first moves to the background."""
        if commits > AWAITED_COMMITS:
            self.control.is_background = True
            self.wake.set()
        turn = _LONG_BUILD if self.control.is_background else _AWAITED_BUILD
        while turn is not self._turn and not self.control.is_stopped:
            stack.close()  # It holds one turn at a time.
            if turn.acquire(timeout=0.1):
                stack.callback(turn.release)
                self._turn = turn

    def _sync(self, on_long: Callable[[int], None]) -> None:
        for store in self._stores:
            try:
                history = store.sync(self._repository, self.request, self.control, on_long)
            except BUILD_ERRORS as error:
                if self.control.is_stopped:
                    return
                place = self._repository.project.location
                log.warning("The history of %r stays shallow in commands: %r", place, error)
                wait = math.inf if isinstance(error, HistoryTooLarge) else RETRY_SECONDS
                self._retry_at[store] = time.monotonic() + wait
                store.clear()
            else:
                self.result = store, history
                return


class RepositoryBuilder:
    """Builds one repository again and again, and keeps in `folder` what it can reuse."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._whole = HistoryStore(folder / "whole")
        self._recent = HistoryStore(folder / "recent", RECENT_COMMITS)
        self._head = HistoryStore(folder / "head", 1)
        self._retry_at: dict[HistoryStore, float] = {}
        self._build: _HistoryBuild | None = None
        self._awaited: _HistoryBuild | None = None
        # The objects that the last pack of tags and staged files holds, and its name.
        self._extra_pack: tuple[object, str] = (None, "")

    def has_news(self) -> bool:
        """Returns whether a history has become ready, or one that failed is due another try."""
        if self._awaited:
            return self._awaited.is_done
        return bool(self._retry_at) and min(self._retry_at.values()) <= time.monotonic()

    def wait(self) -> None:
        if self._build:
            self._build.join()

    def close(self) -> None:
        if self._build:
            self._build.control.stop()
        self.wait()

    def build(
        self, repository: GitRepository, rules: HidingRules, deadline: float
    ) -> BuiltRepository:
        """Builds the repository, and waits for its history until the monotonic `deadline`."""
        self._awaited = None
        with open_git(repository) as git:
            refs, index = read_refs(git, repository.layout.git_dir), list_index(git)
            if len(index) > MAX_FILES:
                raise HistoryTooLarge
            judge = PathJudge(rules, repository.project)
            deny_files = frozenset(
                (entry.path, git("cat-file", "blob", entry.id))
                for entry in index
                if judge.is_former_deny_file(entry.policy_path)
            )
            judge.obey(deny_files)
            judged = [(entry, judge.judge(entry.policy_path)) for entry in index]
            secrets = frozenset(entry.id for entry, each in judged if each.has_secret_content)
            shallow = read_git_file(repository.layout.common_dir / "shallow")
            source = sha256(ascii((git.prefix, git.object_format, shallow)).encode()).hexdigest()
            request = HistoryRequest(
                rules, refs.head, refs.tips, refs.main, secrets, deny_files, source
            )
            store, history = self._sync_history(git, repository, refs, request, deadline)
            if committed := history.deny_files - deny_files:
                judge.obey(committed)
                judged = [(entry, judge.judge(entry.policy_path)) for entry in index]
            shown = [
                entry
                for entry, each in judged
                if each.is_in_head
                and entry.id not in history.secret_blobs
                and (entry.policy_path, entry.id) not in history.removed
            ]
            try:
                built = self._collect_files(git, store, refs, shown)
            except BUILD_ERRORS:
                self._forget(store)
                raise
        hidden = {path for path, _ in history.removed}
        hidden.update(entry.policy_path for entry, each in judged if not each.is_in_head)
        files = {**built.files, **render_settings(repository, git.object_format)}
        return replace(
            built,
            files=files,
            hidden=frozenset(path.rstrip("/") for path in hidden),
            note=built.note or (HistoryNote.SHALLOW if shallow else None),
        )

    def _forget(self, store: HistoryStore) -> None:
        store.clear()
        if store is not self._head:
            self._build = None

    def _sync_history(
        self,
        git: PrivateGit,
        repository: GitRepository,
        refs: RealRefs,
        request: HistoryRequest,
        deadline: float,
    ) -> tuple[HistoryStore, FilteredHistory]:
        """Returns the longest history that is ready by `deadline`."""
        build = self._build
        if build and not build.is_done:
            build.wake.wait(max(deadline - time.monotonic(), 0))
        if not build or (build.is_done and (build.request != request or self.has_news())):
            now = time.monotonic()
            if build and build.request.rules.digest != request.rules.digest:
                # Hiding a large folder may bring the history within the limits.
                self._retry_at = {}
            self._retry_at = {store: at for store, at in self._retry_at.items() if at > now}
            stores = [self._recent] if refs.is_cut else [self._whole, self._recent]
            stores = [store for store in stores if store not in self._retry_at]
            build = self._build = _HistoryBuild(repository, request, stores, self._retry_at)
            build.start()
            if not build.wake.wait(max(deadline - now, 0)):
                # A short history is late only on a busy machine, where HEAD alone is slow too.
                commits = _count_commits(git, refs, QUICK_COMMITS + 1)
                if commits <= QUICK_COMMITS:
                    build.join(SHORT_HISTORY_SECONDS if commits > 1 else None)
        if not (build.is_done and build.request == request):
            self._awaited = build
        elif build.result:
            self._head.clear()
            if build.result[0] is self._whole:
                self._recent.clear()
            return build.result
        try:
            return self._head, self._head.sync(repository, request, ProcessControl())
        except BUILD_ERRORS:
            self._head.clear()
            raise

    def _collect_files(
        self, git: PrivateGit, store: HistoryStore, real: RealRefs, index: list[IndexEntry]
    ) -> BuiltRepository:
        """Returns the refs and the packs, with one more pack for the tags and the staged files."""
        streams = store.open_streams(git, ProcessControl())
        with store.connect() as database, NewObjects(streams) as objects:
            refs = filter_refs(real, database, streams, objects)
            extra = {*refs.tags, *_select_staged(database, index)}
            # A file that is only intended to be added has this id, which git need not have stored.
            if git.empty_id("blob") in extra:
                objects.add("blob", b"")
            key = (store.folder, sha256("".join(sorted(extra)).encode()).digest())
            known, pack = self._extra_pack
            if key != known or not (store.packs / f"{pack}.pack").exists():
                objects.store()
                pack = _pack_existing(streams, sorted(extra), store.packs)
                self._extra_pack = key, pack
            segments = database.execute("SELECT pack, is_partial FROM segments").fetchall()
        packs = [pack, *(name for name, _ in segments)]
        store.remove_unused_packs(packs)
        names = (pack + suffix for pack in packs for suffix in PACK_SUFFIXES)
        files: dict[str, bytes | Path] = {f"objects/pack/{n}": store.packs / n for n in names}
        files.update(refs.files)
        note = HistoryNote.PARTIAL if any(is_partial for _, is_partial in segments) else None
        if store is not self._whole:
            note = HistoryNote.BUILDING if self._awaited else HistoryNote.CUT
        return BuiltRepository(files, git.object_format, index, real.head, refs, frozenset(), note)


def _count_commits(git: PrivateGit, refs: RealRefs, limit: int) -> int:
    tips = "".join(f"{tip}\n" for tip in refs.tips).encode()
    return int(git("rev-list", "--count", f"--max-count={limit}", "--stdin", stdin=tips))


def _select_staged(database: sqlite3.Connection, index: Sequence[IndexEntry]) -> list[str]:
    """Returns the blobs of the index that no segment holds."""
    found = database.execute(
        "SELECT value FROM json_each(?) WHERE NOT EXISTS "
        "(SELECT 1 FROM versions WHERE blob = value AND NOT is_removed)",
        [json.dumps([entry.id for entry in index if not entry.is_submodule])],
    )
    return [blob for (blob,) in found]


def _pack_existing(streams: GitStreams, wanted: Sequence[str], folder: Path) -> str:
    """Packs those of `wanted` that git has. A partial clone may lack some."""
    options = ("--buffer", "--batch-check=%(objectname) %(objectsize:disk)")
    rows = (line.decode().split() for line in streams.ask("cat-file", *options, lines=wanted))
    sizes = {name: int(size) for name, size in rows if size.isdigit()}
    if sum(sizes.values()) > MAX_BYTES:
        raise HistoryTooLarge
    with streams.write_lines(sizes) as listed:
        return write_pack(streams, listed, folder, finds_deltas=False)
