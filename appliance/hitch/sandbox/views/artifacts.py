"""The layer that keeps a project's build output from one command to the next, off the host."""

import os
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import Literal

from pydantic import ValidationError

from hitch.containers.layers import Store
from hitch.containers.spec import MB
from hitch.sandbox.disk import size_of
from hitch.sandbox.effects import Effect
from hitch.sandbox.rule_changes import have_rules_changed
from hitch.sandbox.views.tree import entered, make_folder, reached, remove
from hitch.values import Value
from hitch.workspace.changes.changeset import File, Folder
from hitch.workspace.root import Kind, Root, look
from hitch.workspace.survey import Survey, join


class _Index(Value):
    version: Literal[1] = 1
    # Output can hold a copy of any file that was permitted, so it goes when the rules change.
    rules_digest: str = ""
    # Its folders that the host has too. When the host's goes, so does ours.
    shared: frozenset[bytes] = frozenset()
    # An upper bound.
    size: int = 0

    model_config = Value.model_config | {"ser_json_bytes": "hex", "val_json_bytes": "hex"}


@cache
def artifacts(store: Store) -> "Artifacts":
    return Artifacts(store)


class Artifacts:
    def __init__(self, store: Store) -> None:
        self._folder = store.output
        self._file = store.folder / "output.json"
        self._lock = threading.RLock()
        try:
            self._index = _Index.model_validate_json(self._file.read_bytes())
        except (FileNotFoundError, ValidationError):
            self._index = _Index()  # It matches no rules, so the layer starts afresh.

    @contextmanager
    def held(self) -> Iterator[Root]:
        with self._lock:
            self._folder.mkdir(parents=True, exist_ok=True)
            with closing(Root(str(self._folder))) as root:
                yield root

    def clear(self) -> None:
        """The folder itself stays, as waiting sandboxes have it mounted."""
        with self.held() as root:
            for name in os.listdir(root.descriptor):
                remove(root.descriptor, name)
            self._save(shared=frozenset(), size=0)

    def reconcile(self, survey: Survey) -> None:
        """Drop what the rules or the host's own files have overtaken."""
        with self.held() as root:
            if have_rules_changed(self._index.rules_digest, survey):
                self.clear()
            self._save(rules_digest=survey.rules_digest)
            shared: set[bytes] = set()
            self._reconcile(survey, "", root.descriptor, shared)
            self._save(shared=frozenset(shared))

    def keep(
        self, survey: Survey, written: Root, untrusted: Sequence[Effect], output: Sequence[Effect]
    ) -> None:
        """Move `output` in from `written`. Whatever any effect replaced goes."""
        with self.held() as root:
            if self._index.rules_digest != survey.rules_digest:
                return
            sizes = (e.content.size + 4096 for e in output if isinstance(e.content, File))
            made = {os.fsencode(folder) for e in output for folder in _above(e.path)}
            shared = {folder for folder in made if os.fsdecode(folder) in survey.folders}
            self._save(shared=self._index.shared | shared, size=self._index.size + sum(sizes))
            for effect in untrusted:
                if effect.kind is not Kind.DIR or effect.is_emptied:
                    _discard(root, effect.path)
            for effect in output:
                _add(root, survey, written, effect)

    def trim(self, limit_mb: int) -> bool:
        """Empty a layer that has outgrown its limit. True if it had."""
        with self._lock:
            if self._index.size > limit_mb * MB:
                self._save(size=size_of(self._folder))
            if is_over := self._index.size > limit_mb * MB:
                self.clear()
            return is_over

    def _reconcile(self, survey: Survey, path: str, folder: int, shared: set[bytes]) -> None:
        project = survey.project
        with os.scandir(folder) as entries:
            ours = {entry.name: Kind.of_entry(entry) for entry in entries}
        for name, kind in ours.items():
            inner = join(path, name)
            theirs = survey.kind(inner)
            if kind is theirs is Kind.DIR:
                shared.add(os.fsencode(inner))
                # A cache checks itself against its source, and may be large.
                if not project.rules.caches.decides(project.prefix + inner, True):
                    with entered(folder, name) as below:
                        self._reconcile(survey, inner, below, shared)
            elif theirs is Kind.MISSING:
                if kind is Kind.SPECIAL or os.fsencode(inner) in self._index.shared:
                    remove(folder, name)
            elif _is_newer(project.root.look((*project.parts, *inner.split("/"))), folder, name):
                remove(folder, name)

    def _save(self, **changes: object) -> None:
        index = self._index.model_copy(update=changes)
        if index != self._index:
            draft = self._file.with_suffix(".new")
            draft.write_text(index.model_dump_json())
            draft.replace(self._file)
            self._index = index


def _is_newer(theirs: os.stat_result | None, folder: int, name: str) -> bool:
    ours = look(folder, name)
    return bool(theirs and ours and theirs.st_ctime_ns >= ours.st_ctime_ns)


def _above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _discard(root: Root, path: str) -> None:
    *above, name = path.split("/")
    with suppress(FileNotFoundError, NotADirectoryError), root.folder(above) as folder:
        remove(folder, name)


def _add(root: Root, survey: Survey, written: Root, effect: Effect) -> None:
    *above, name = effect.path.split("/")
    if effect.kind is Kind.MISSING:
        # The host's own ignored file stays, but later commands do not see it. Nothing need be
        # hidden in a folder that the command removed.
        is_in_folder = Kind.of(written.look(above)) is Kind.DIR
        if survey.kind(effect.path) is not Kind.MISSING and is_in_folder:
            with reached(root, written, above) as folder:
                remove(folder, name)
                os.mknod(name, stat.S_IFCHR, 0, dir_fd=folder)
        return
    with reached(root, written, above) as folder:
        if isinstance(effect.content, Folder):
            make_folder(folder, name, effect.content.mode)
        else:
            with written.folder(above) as source:
                os.rename(name, name, src_dir_fd=source, dst_dir_fd=folder)
