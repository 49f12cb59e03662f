"""A draft: one project's private clone, which the tools use as they use any workspace.

Its folder holds `tree/`, laid out as the workspace is, and its own journal. The files start as hard
links to the project's snapshot, and the gate only ever replaces a file, so no link is written to.
Just before a path first changes, what it held is kept as its *base*. The draft's work is the
difference from the bases, so finding it costs as much as has changed.
"""

import hashlib
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from hitch.audit.records import now_ms
from hitch.common.errors import Code, HitchError
from hitch.drafts.records import BaseVersion, DraftDatabase, DraftRecord
from hitch.drafts.repository import DraftRepository
from hitch.gate.apply import MAX_BYTES, MAX_CHANGES, Gate
from hitch.gate.history import FilePair
from hitch.gate.journal import Journal
from hitch.gate.merging import FileVersion
from hitch.git.filtered.build import HistoryNote
from hitch.git.path_filter import GitPathFilter
from hitch.git.private import literal_pathspec, open_git
from hitch.git.repository import find_repository
from hitch.policy.settings import Registration
from hitch.snapshots.copy_pool import CopyPool
from hitch.snapshots.project_files import FilledCopy, SentRepository, history_not_ready_error
from hitch.snapshots.tree import walk_files
from hitch.workspace.changeset import Change, FileContent, JournalStep, read_state
from hitch.workspace.paths import ContentVerdict, WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind
from hitch.workspace.write_history import WriteHistory

# Half of what one change may have, which counts the replaced files too. So a draft can be applied.
MAX_DRAFT_BYTES = MAX_BYTES // 2
JOURNAL_BYTES = 256 * 2**20
# How long a call waits for the owner's history to be filtered.
HISTORY_SECONDS = 30


class _NothingHidden:
    """Each file in a draft was permitted when it was given, or was written by the model."""

    def judge(self, folder: WorkspacePath, names: Sequence[str]) -> ContentVerdict:
        return ContentVerdict()

    def hides_version(self, folder: WorkspacePath, name: str, blob: str | None) -> bool:
        return False


class Draft(Workspace):
    """It has the id and the name of the owner's workspace, so that the same grants cover it."""

    def __init__(
        self,
        record: DraftRecord,
        folder: Path,
        origin: Workspace,
        origin_gate: Gate,
        database: DraftDatabase,
        copies: CopyPool,
    ) -> None:
        self.record, self.folder = record, folder
        self.origin, self.origin_gate = origin, origin_gate
        self.repository = DraftRepository(folder, record.repositories)
        place = Registration(root=str(folder / "tree"), git_folders=(str(self.repository.data),))
        super().__init__(place, origin.policy, origin.host, WriteHistory(), _NothingHidden())
        self.id, self.host_root, self._rules = origin.id, origin.host_root, origin._rules
        self.draft_name = record.name
        self.gate = Gate(Journal(folder, JOURNAL_BYTES))
        # A job or a snapshot may still use it for a moment after it is discarded.
        weakref.finalize(self.root, os.close, self.root.descriptor)
        self.is_discarded = self.is_note_delivered = False
        self._database, self._copies = database, copies
        self._record_lock = threading.Lock()
        self._bases = list(database.list_bases(record.id))
        self._work: list[FilePair] | None = None
        # What the owner's rules were when they were last compared with the draft, and the answer.
        self._verdict: tuple[object, bool] = (None, False)
        self.gate.recover(self)

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def project(self) -> WorkspacePath:
        return _descend(self.top(), self.record.project)

    @property
    def origin_project(self) -> WorkspacePath:
        return _descend(self.origin.top(), self.record.project).expect(FileKind.DIR)

    def save(self, **fields: object) -> None:
        with self._record_lock:
            self.record = self.record.model_copy(update={"updated_at": now_ms(), **fields})
            self._database.save(self.record)

    # What the gate and the sandbox ask of a workspace.

    def check_draft_limits(self, changes: Sequence[Change]) -> None:
        project = self.record.project
        if self.is_discarded:
            raise HitchError(Code.NOT_FOUND, "This draft was discarded.", "Open another.")
        for change in changes:
            if change.path.parts[: len(project)] != project or change.path.parts == project:
                message = f"{change.path} is outside the draft {self.record.name}."
                raise HitchError(Code.PATH_OUTSIDE_WORKSPACE, message, self.scope_hint)
        sizes = {base.path: self._size_at(base.path) for base in self._bases}
        before = len(sizes), sum(sizes.values())
        sizes |= {str(each.path): _size_of(each) for each in changes}
        # One that an update has taken over the limit may still shrink.
        most_paths, most_bytes = map(max, (MAX_CHANGES, MAX_DRAFT_BYTES), before)
        if len(sizes) > most_paths or sum(sizes.values()) > most_bytes:
            message = (
                f"A draft may change {MAX_CHANGES:,} paths and {MAX_DRAFT_BYTES // 2**20} MiB: a "
                "larger one could not be applied. Nothing was written."
            )
            raise HitchError(Code.TOO_LARGE, message, "Have git ignore what is build output.")

    def record_before_write(self, steps: Sequence[JournalStep]) -> None:
        known = {base.path for base in self._bases}
        first = (step for step in steps if step.path not in known)
        self.edit_bases({s.path: FileVersion.on_disk(self.root, s.parts) for s in first})
        self.save()

    @contextmanager
    def changing_repository(self) -> Iterator[None]:
        with self.gate.exclusive():
            try:
                yield
            finally:
                self.repository.note_change()
                self.save()

    def describe_repository(self) -> SentRepository:
        state, layers = self.repository.describe(self.record.history_note)
        return SentRepository(state, layers, hidden_count=self._holds_hidden_file() is not False)

    @property
    def scope_hint(self) -> str:
        project = "/".join(self.record.project)
        return f'This draft holds only {project}/. For the rest, pass draft="", or open another.'

    # Its work.

    def list_work(self) -> list[FilePair]:
        """Returns each path that differs from its base, sorted. Paths start at the root."""
        with self.gate.exclusive():
            self._forget_undone()
            if self._work is None:
                bases = self.list_bases()
                now = {path: self.read_version(path) for path in sorted(bases)}
                same = {path for path, each in now.items() if each.is_same_as(bases[path])}
                # An applied version stays on record, in case the owner undoes it.
                self.edit_bases({}, forgotten=same - self.list_applied().keys())
                pairs = (
                    FilePair(path, bases[path], each.with_permissions_of(bases[path]))
                    for path, each in now.items()
                )
                self._work = [pair for pair in pairs if not pair.before.is_same_as(pair.after)]
            return self._work

    def read_version(self, path: str) -> FileVersion:
        return FileVersion.on_disk(self.root, path.split("/"))

    def list_applied(self) -> dict[str, str]:
        """Returns the latest change that applied each path, and that has not been undone."""
        return {base.path: base.change_id for base in self._bases if base.change_id}

    def list_bases(self) -> dict[str, FileVersion]:
        return {b.path: FileVersion.stored(self.folder / "bases", b.state) for b in self._bases}

    @property
    def applied_change(self) -> str | None:
        """Returns the latest change that applied some of it, and that has not been undone."""
        return next((base.change_id for base in reversed(self._bases) if base.change_id), None)

    def edit_bases(
        self, added: Mapping[str, FileVersion], change_id: str = "", forgotten: Iterable[str] = ()
    ) -> None:
        """Forgets all bases of some paths, and then adds new ones."""
        for version in added.values():
            version.store_in(self.folder / "bases")
        paths = set(forgotten)
        new = [BaseVersion(path, each.state, change_id) for path, each in added.items()]
        self._replace_bases([base for base in self._bases if base.path in paths], new)

    def _forget_undone(self) -> None:
        if self.applied_change:
            undone = self.origin_gate.journal.undone()
            if gone := [base for base in self._bases if base.change_id in undone]:
                self._replace_bases(gone, [])

    def _replace_bases(self, old: Sequence[BaseVersion], new: Sequence[BaseVersion]) -> None:
        self._work = None
        if old or new:
            self._database.edit_bases(self.record.id, new, old)
            self._bases = list(self._database.list_bases(self.record.id))
        for name in {b.state.sha256 for b in old} - {"", *(b.state.sha256 for b in self._bases)}:
            (self.folder / "bases" / name).unlink(missing_ok=True)

    def _size_at(self, path: str) -> int:
        status = self.root.lstat(path.split("/"))
        return status.st_size if status and FileKind.of(status) is FileKind.FILE else 0

    # The owner's rules, which may have changed since it got its files.

    def require_permitted(self) -> None:
        """Raises unless a client may use the draft."""
        if (is_hidden := self._holds_hidden_file()) is None:
            raise history_not_ready_error()
        if is_hidden:
            raise HitchError(
                Code.ACCESS_DENIED_SENSITIVE_FILE,
                f"The draft {self.record.name} holds a file that policy has hidden since.",
                "Open a new draft. The owner can still review and apply this one.",
            )

    def _holds_hidden_file(self) -> bool | None:
        """Returns whether its files or its history have something that the owner now hides.

        Its history cannot be filtered again, so such a draft is closed to clients. This also takes
        over the owner's present mode, and the rules of the folders above the project. It returns
        None while the owner's history is being filtered by new rules.
        """
        project = self.origin_project
        outer = project.parent.rules if project.parent else self.origin._rules
        self._rules = replace(outer, tier=project.rules.tier)
        with self._copies.borrow(self.origin, project) as files:
            now = files.check_rules()
            key = (now.scan.rules_digest, now.scan.denied)
            if key != self._verdict[0]:
                has_new_rules = now.scan.rules_digest != self.record.rules_digest
                if has_new_rules and now.repository.note == HistoryNote.BUILDING:
                    return None
                self._verdict = key, self._is_anything_hidden(now)
                if has_new_rules and not self._verdict[1]:
                    self.save(rules_digest=key[0], updated_at=self.record.updated_at)
        return self._verdict[1]

    def _is_anything_hidden(self, now: FilledCopy) -> bool:
        project, given = now.scan.project, defaultdict[str, set[str]](set)
        for base in self._bases:
            given[base.path.removeprefix(project.prefix)].add(base.state.sha256)

        def list_digests(path: str) -> set[str]:
            """Returns those of the versions that the owner may have given it."""
            if path in given:
                return given[path] - {""}
            return {self.read_version(project.prefix + path).state.sha256} - {""}

        removed = {*self.record.removed_by_updates}
        if removed & now.scan.hidden_for_content:
            return True
        # One that the owner has overwritten since is no secret in its old form.
        for path in now.scan.hidden_for_content:
            with suppress(OSError):
                own = read_state(project.root, (project.prefix + path).split("/"))
                if own.sha256 in list_digests(path):
                    return True
        if now.scan.rules_digest == self.record.rules_digest:
            return False
        in_tree = walk_files(Path(self.root.path, *project.parts))
        paths = {*in_tree, *given, *removed}
        paths -= {*self.record.repositories, *now.scan.hidden_for_content}
        is_permitted = GitPathFilter(project).permits
        if any(
            not is_permitted(path) and (path in removed or list_digests(path)) for path in paths
        ):
            return True
        newly_hidden = now.repository.hidden_in_history - {*self.record.hidden_in_history}
        return any(self._has_in_history(root, newly_hidden) for root in self.record.repositories)

    def _has_in_history(self, root: str, paths: Iterable[str]) -> bool:
        """It believes the draft's repository. A model that would forge it could have copied too."""
        prefix = root.removesuffix(".git")
        inside = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]
        folder = self.project.descend(prefix) if prefix else self.project
        if not (inside and (repository := find_repository(self, folder))):
            return False
        if any("\n" in path for path in inside):
            return True
        # An update brings the objects of all the owner's branches, but not their names.
        lines = [*self.repository.list_given_tips(root), "--", *map(literal_pathspec, inside)]
        asked = os.fsencode("".join(f"{line}\n" for line in lines))
        with open_git(repository) as git:
            options = ("-1", "--full-history", "--all", "--reflog", "--ignore-missing", "--stdin")
            return bool(git.with_real_refs(repository.layout)("rev-list", *options, stdin=asked))


def digest_work(pairs: Iterable[FilePair], *more: object) -> str:
    """Returns a value that differs whenever the work does."""
    states = ((pair.path, pair.before.state, pair.after.state) for pair in pairs)
    facts = [(path, *((s.kind, s.sha256, s.mode) for s in sides)) for path, *sides in states]
    return hashlib.sha256(ascii((facts, more)).encode()).hexdigest()


def _descend(top: WorkspacePath, parts: Sequence[str]) -> WorkspacePath:
    return top.descend("/".join((*parts, ""))) if parts else top


def _size_of(change: Change) -> int:
    return change.after.size if isinstance(change.after, FileContent) else 0
