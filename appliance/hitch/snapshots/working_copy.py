"""The plain folder that a sandbox sees as /workspace. It serves one sandbox after another.

It is filled from layers: the snapshot, build output, dependencies and the filtered .git. Events say
where a command has written, and the layers say where they have changed. So reading the changes, and
making the folder equal to the layers again, cost as much as has changed.
"""

import errno
import os
import secrets
import stat
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from pathlib import Path

from hitch.snapshots.file_changes import UntrustedChange, is_within
from hitch.snapshots.layers import MAX_PATHS, LayerEntry, LayerStack, MergedFolder, StalePaths
from hitch.snapshots.manifest import CopyManifest, PathTree, SentFile, fingerprint, make_path_tree
from hitch.snapshots.rewrite import rewrite_in_place
from hitch.snapshots.tree import (
    await_next_tick,
    copy_entry,
    is_plain_copy,
    make_folder,
    open_subfolder,
    remove_entry,
    remove_xattrs,
    unless_moved,
)
from hitch.workspace.changeset import hash_stream
from hitch.workspace.paths import MAX_DEPTH, join_path
from hitch.workspace.root import FileKind, Root, open_regular, stat_entry
from hitch.workspace.watching import FolderWatcher


class WorkingCopy:
    """Any thread may call `mark_stale`. The rest serves one thread at a time."""

    def __init__(self, folder: Path) -> None:
        self.root = Root(str(folder))
        self.manifest = CopyManifest(self.root)
        self._watcher = FolderWatcher()
        # The folders that send no events, since there were too few watches.
        self._unwatched: set[str] = set()
        self._stale = StalePaths()
        # The paths at which a command may have written. The top folder, "", stands for all.
        self._suspects: set[str] = set()
        # Those of the suspects that were made, removed or renamed.
        self._restructured: set[str] = set()
        self._unverified: list[str] = []

    def mark_stale(self, paths: Iterable[str]) -> None:
        self._stale.add(paths)

    def reset(self, stack: LayerStack, frozen: Set[str] = frozenset()) -> None:
        """Makes the folder equal to the layers, except at `frozen`. No command may run in it."""
        self._read_events()
        self._stale.switch_to(stack.layers)
        self.manifest.started_from.clear()
        needs_verifying = bool(self._restructured)
        self._reset_root_mode()
        self._check_folders(self._unwatched)
        if self._stale or self._suspects:
            self.mark_stale(self._suspects)
            self._suspects, self._restructured = set(), set()
            self._write(_Resetter(self, stack, frozen))
            # After this, no write by a command can have the change time of a file just copied.
            await_next_tick(self.root.descriptor)
            self._watcher.read()
        if needs_verifying:
            self._unverified = list(self.manifest.folders)

    def verify(self, should_stop: Callable[[], bool]) -> bool:
        """Looks for writes that sent no event, and returns whether another `reset` is needed."""
        while self._unverified and not should_stop():
            self._check_folders([self._unverified.pop()])
        return bool(self._suspects)

    def send(self, stack: LayerStack, frozen: Set[str], is_new_start: bool = False) -> None:
        """Brings in the layers' changes while a command runs, except at and below `frozen`."""
        self._read_events()
        self._stale.switch_to(stack.layers)
        if self._stale:
            # The next reset looks at them again, since the command may have got in the way.
            self._suspects.update(self._write(_LiveSender(self, stack, frozen)))
        if is_new_start:
            self.manifest.started_from.clear()

    def read_changes(self, skipped: Set[str], is_running: bool = False) -> list[UntrustedChange]:
        """Returns how the folder differs from what was put in, except at and below `skipped`."""
        self._read_events()
        self._reset_root_mode()
        # Two writes send no event for their file: one through a mapping that a running command
        # still has open, and one through a new hard link.
        bookkeeping = {*skipped, ".git"}
        may_have_linked = not all(is_within(path, bookkeeping) for path in self._restructured)
        if is_running or may_have_linked:
            self._check_folders(self.manifest.list_folders(skipped=skipped))
        else:
            self._check_folders(path for path in self._unwatched if not is_within(path, skipped))
        return self.manifest.find_changes(self._suspects, skipped) if self._suspects else []

    def accept(self, path: str, kind: FileKind, file: SentFile | None = None) -> None:
        """Records that a running command's change has been handed to the gate.

        The next `send` then takes it back, unless the layers have it too by then.
        """
        folder, _, name = path.rpartition("/")
        is_known_folder = kind is FileKind.DIR and path in self.manifest.folders
        if is_known_folder or folder not in self.manifest.folders:
            return
        self.mark_stale([path])
        self.forget(folder, name)
        if kind is FileKind.DIR:
            self.manifest.add_folder(folder, name)
        elif file:
            self.manifest.folders[folder][name] = file

    def close(self) -> None:
        self._watcher.close()
        self.root.close()

    def watch(self, folder: int, path: str) -> None:
        if self._watcher.watch(folder, path):
            self._unwatched.discard(path)
        else:
            self._unwatched.add(path)

    def forget(self, folder: str, name: str) -> None:
        for path in self.manifest.forget(folder, name):
            self._watcher.unwatch(path)
            self._unwatched.discard(path)

    def _write(self, writer: "_Resetter") -> set[str]:
        with self._stale.take() as paths, writer.stack.open() as source:
            writer.write_folder(source, self.root.descriptor, "", make_path_tree(paths))
        return paths

    def _read_events(self) -> None:
        events = self._watcher.read()
        if events is None or len(self._suspects) > MAX_PATHS:
            self._suspects, self._restructured = {""}, {""}
        elif events:
            self._suspects.update(event.path for event in events)
            self._restructured.update(event.path for event in events if event.is_structural)

    def _check_folders(self, paths: Iterable[str]) -> None:
        if "" not in self._suspects:
            for path in paths:
                self._suspects.update(self.manifest.check_folder(path))

    def _reset_root_mode(self) -> None:
        if stat.S_IMODE(os.fstat(self.root.descriptor).st_mode) != 0o755:
            os.fchmod(self.root.descriptor, 0o755)


class _Resetter:
    """Makes entries of a working copy equal to the layers', whatever a command has left there."""

    def __init__(self, copy: WorkingCopy, stack: LayerStack, frozen: Set[str]) -> None:
        self.stack = stack
        self._copy, self._manifest, self._frozen = copy, copy.manifest, frozen

    def write_folder(
        self, source: MergedFolder, target: int, path: str, wanted: PathTree | None
    ) -> None:
        if wanted is None:
            self._clean_folder(target)
            self._copy.watch(target, path)
            names = [*source.names(), *self._manifest.folders[path], *os.listdir(target)]
            wanted = dict.fromkeys(names)
        for name, below in wanted.items():
            if join_path(path, name) not in self._frozen:
                self._write_entry(source, target, path, name, below)

    def _write_entry(
        self, source: MergedFolder, target: int, folder: str, name: str, below: PathTree | None
    ) -> None:
        try:
            entry = source.find(name) if folder.count("/") < MAX_DEPTH else None
            if entry is None:
                self._remove(target, folder, name)
            elif stat.S_ISDIR(entry.status.st_mode):
                self._write_subfolder(source, entry, target, folder, name, below)
            else:
                self._write_file(entry, target, folder, name)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            # It is unreadable, or has just left its layer, which then marks it as stale again.
            self._remove(target, folder, name)

    def _write_subfolder(
        self,
        source: MergedFolder,
        entry: LayerEntry,
        target: int,
        folder: str,
        name: str,
        below: PathTree | None,
    ) -> None:
        path, present = join_path(folder, name), stat_entry(target, name)
        if not (present and stat.S_ISDIR(present.st_mode) and path in self._manifest.folders):
            self._copy.forget(folder, name)
            below = None
        make_folder(target, name, entry.status.st_mode)
        self._manifest.add_folder(folder, name, entry.status.st_mode)
        with source.below(name, entry) as inner, open_subfolder(target, name) as subfolder:
            self.write_folder(inner, subfolder, path, below)
            self._restore_time(subfolder, entry.status.st_mtime_ns)

    def _write_file(self, entry: LayerEntry, target: int, folder: str, name: str) -> None:
        sent, present = self._manifest.folders[folder].get(name), stat_entry(target, name)
        source, original = fingerprint(entry.status), self.stack.original(folder, name)
        if sent and present and sent == (fingerprint(present), source, original):
            return
        if present and self._can_stay(entry, target, name, present):
            _copy_mode_and_time(entry.status, target, name, present)
        else:
            self._replace(entry, target, folder, name, present)
        if join_path(folder, name) in self._manifest.folders:
            self._copy.forget(folder, name)
        status = os.lstat(name, dir_fd=target)
        # A running command may have written to it already.
        is_ours = status.st_mtime_ns == entry.status.st_mtime_ns
        sent = SentFile(fingerprint(status) if is_ours else 0, source, original)
        self._manifest.folders[folder][name] = sent

    def _can_stay(self, entry: LayerEntry, target: int, name: str, present: os.stat_result) -> bool:
        """Returns whether the right bytes are there already, as after a command wrote them."""
        are_files = stat.S_ISREG(present.st_mode) and stat.S_ISREG(entry.status.st_mode)
        if not (are_files and present.st_mode & 0o400 and present.st_nlink == 1):
            return False
        is_same_size = present.st_size == entry.status.st_size
        return is_same_size and is_plain_copy(entry.holders[0], target, name)

    def _replace(
        self, entry: LayerEntry, target: int, folder: str, name: str, present: os.stat_result | None
    ) -> None:
        if present:
            remove_entry(target, name)
        copy_entry(entry.holders[0], name, entry.status, target, name)

    def _remove(self, target: int, folder: str, name: str) -> None:
        self._copy.forget(folder, name)
        remove_entry(target, name)

    def _clean_folder(self, folder: int) -> None:
        remove_xattrs(folder)

    def _restore_time(self, folder: int, mtime_ns: int) -> None:
        os.utime(folder, ns=(mtime_ns, mtime_ns))


class _LiveSender(_Resetter):
    """Does the same under a running command, which can swap any entry for another at any moment.

    What the command has changed itself is left alone, and is a conflict when it ends.
    """

    def _write_entry(
        self, source: MergedFolder, target: int, folder: str, name: str, below: PathTree | None
    ) -> None:
        path, sent = join_path(folder, name), self._manifest.folders[folder].get(name)
        try:
            if self._has_command_changed(target, folder, name):
                return
            super()._write_entry(source, target, folder, name, below)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
        finally:
            if self._manifest.folders[folder].get(name) is not sent:
                self._manifest.started_from.setdefault(path, sent.original if sent else None)

    def _has_command_changed(self, target: int, folder: str, name: str) -> bool:
        present, known = stat_entry(target, name), self._manifest.folders[folder]
        if self._manifest.is_as_sent(folder, name, present):
            return False
        if present and stat.S_ISDIR(present.st_mode):
            return name in known  # A folder that both sides made is merged.
        sent = known.get(name)
        if not (present and stat.S_ISREG(present.st_mode) and sent and sent.original):
            return True
        with open_regular(target, name) as stream:
            is_same_mode = present.st_mode & 0o777 == sent.original.mode & 0o777
            return not is_same_mode or hash_stream(stream) != sent.original.sha256

    def _replace(
        self, entry: LayerEntry, target: int, folder: str, name: str, present: os.stat_result | None
    ) -> None:
        """Rewrites a source file in place, and replaces anything else in one step."""
        if present and rewrite_in_place(entry.holders[0], name, entry.status, target, present):
            return
        if present and stat.S_ISDIR(present.st_mode):
            self._remove(target, folder, name)
        partial = f".hitch-{secrets.token_hex(8)}"
        try:
            copy_entry(entry.holders[0], name, entry.status, target, partial)
            os.rename(partial, name, src_dir_fd=target, dst_dir_fd=target)
        except OSError:
            with suppress(OSError):
                os.unlink(partial, dir_fd=target)
            raise

    def _remove(self, target: int, folder: str, name: str) -> None:
        path = join_path(folder, name)
        if path in self._manifest.folders:
            with open_subfolder(target, name) as subfolder:
                inside: PathTree = dict.fromkeys(self._manifest.folders[path])
                self.write_folder(MergedFolder(()), subfolder, path, inside)
            # This fails while the folder holds the command's own files.
            os.rmdir(name, dir_fd=target)
        elif name in self._manifest.folders[folder]:
            with unless_moved():
                os.unlink(name, dir_fd=target)
        self._copy.forget(folder, name)

    def _clean_folder(self, folder: int) -> None:
        """Leaves its extended attributes, which are the running command's own."""

    def _restore_time(self, folder: int, mtime_ns: int) -> None:
        """Leaves it, since a running program may compare a folder's time to find new files."""


def _copy_mode_and_time(
    source: os.stat_result, target: int, name: str, present: os.stat_result
) -> None:
    if (source.st_mode, source.st_mtime_ns) != (present.st_mode, present.st_mtime_ns):
        with open_regular(target, name) as stream:
            os.fchmod(stream.fileno(), source.st_mode & 0o777 | 0o400)
            os.utime(stream.fileno(), ns=(source.st_mtime_ns, source.st_mtime_ns))
