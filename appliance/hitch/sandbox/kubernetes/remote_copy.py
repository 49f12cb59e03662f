"""Keeps the files of a pod equal to a project's layers by sending what differs, and reads changes.

The bridge remembers a fingerprint of each entry that it has sent, so neither end hashes a file.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from functools import partial

from hitch.sandbox.kubernetes.connection import PodConnection
from hitch.sandbox.kubernetes.stream import Kind, TreeEntry, receive_content
from hitch.snapshots.capture import check_total_size
from hitch.snapshots.file_changes import UntrustedChange, collect_changes
from hitch.snapshots.layers import Layer, LayerEntry, LayerStack, MergedFolder, StalePaths
from hitch.snapshots.manifest import PathTree, fingerprint, make_path_tree
from hitch.snapshots.tree import create_file
from hitch.workspace.changeset import Content, FileContent, FolderContent, LinkContent, PathState
from hitch.workspace.paths import MAX_DEPTH, join_path
from hitch.workspace.root import FileKind, Root, open_regular


@dataclass
class _SentFolder:
    mode: int = 0
    # For a file or a symlink: its fingerprint, and what the owner had at its path.
    entries: dict[str, "_SentFolder | tuple[int, PathState | None]"] = field(default_factory=dict)


class RemoteCopy:
    """A `LayeredCopy` in a pod."""

    def __init__(self, pod: PodConnection, dependencies: Layer | None) -> None:
        """`dependencies` is the layer that the pod has from its image, and so is not sent."""
        self._pod, self._dependencies = pod, dependencies
        self._stale = StalePaths()
        self._top = _SentFolder()
        self._sent_count = self._unconfirmed = 0

    def mark_stale(self, paths: Iterable[str]) -> None:
        self._stale.add(paths)

    def reset(self, stack: LayerStack) -> None:
        """Returns once all is sent. The caller holds the project's lock, so it awaits no answer."""
        if self._dependencies not in stack.layers:
            self._dependencies = None  # The agent then removes them.
        with self._pod.explain_loss():
            self._send_differences(stack)
            frozen = self._dependencies.roots if self._dependencies else ()
            self._pod.stream.send_json(Kind.RESET, frozen=sorted(frozen))
        self._unconfirmed += 1

    def wait_until_filled(self) -> None:
        with self._pod.explain_loss():
            while self._unconfirmed:
                self._pod.expect(Kind.DONE)
                self._unconfirmed -= 1

    def send(self, stack: LayerStack, frozen: Set[str], is_new_start: bool = False) -> None:
        before = self._sent_count
        with self._pod.explain_loss():
            self._send_differences(stack)
            if is_new_start or self._sent_count != before:
                fields = {"frozen": sorted(frozen), "is_new_start": is_new_start}
                self._pod.stream.send_json(Kind.UPDATE, **fields)

    def read_changes(
        self, skipped: Set[str], is_running: bool, into: Root, limit_mb: int
    ) -> list[UntrustedChange]:
        """Returns the pod's changes, with their contents in `into`, once all have arrived."""
        fields = {"skipped": sorted(skipped), "is_running": is_running, "disk_mb": limit_mb}
        with self._pod.explain_loss():
            self._pod.stream.send_json(Kind.READ_CHANGES, **fields)
            return collect_changes(self._receive_changes(into, limit_mb))

    def _send_differences(self, stack: LayerStack) -> None:
        layers = [each for each in stack.layers if each != self._dependencies]
        self._stale.switch_to(layers)
        stack = LayerStack(layers, stack.originals)
        with self._stale.take() as paths:
            if paths:
                with stack.open() as source:
                    self._send_folder(stack, source, self._top, "", make_path_tree(paths))

    def _send_folder(
        self,
        stack: LayerStack,
        source: MergedFolder,
        sent: _SentFolder,
        path: str,
        wanted: PathTree | None,
    ) -> None:
        if wanted is None:
            wanted = dict.fromkeys([*source.names(), *sent.entries])
        for name, below in wanted.items():
            try:
                entry = source.find(name) if path.count("/") < MAX_DEPTH else None
                if entry and stat.S_ISDIR(entry.status.st_mode):
                    with source.below(name, entry) as inner:
                        self._send_subfolder(stack, inner, entry, sent, (path, name), below)
                elif entry:
                    self._send_file(entry, sent, (path, name), stack.original(path, name))
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                # It is unreadable, or has just left its layer, which then marks it as stale again.
                entry = None
            if not entry and name in sent.entries:
                del sent.entries[name]
                self._send_entry(TreeEntry(path=_encode(path, name), kind=FileKind.MISSING))

    def _send_subfolder(
        self,
        stack: LayerStack,
        source: MergedFolder,
        entry: LayerEntry,
        above: _SentFolder,
        place: tuple[str, str],
        wanted: PathTree | None,
    ) -> None:
        mode, before = entry.status.st_mode & 0o777, self._sent_count
        describe = partial(TreeEntry, kind=FileKind.DIR, mtime_ns=entry.status.st_mtime_ns)
        if not isinstance(sent := above.entries.get(place[1]), _SentFolder):
            sent, wanted = _SentFolder(), None
            above.entries[place[1]] = sent
            self._send_entry(describe(path=_encode(*place), mode=mode))
        self._send_folder(stack, source, sent, join_path(*place), wanted)
        # Last, since writing its entries has changed its time.
        if self._sent_count != before or sent.mode != mode:
            sent.mode = mode
            self._send_entry(describe(path=_encode(*place), mode=mode))

    def _send_file(
        self,
        entry: LayerEntry,
        above: _SentFolder,
        place: tuple[str, str],
        original: PathState | None,
    ) -> None:
        name, status = place[1], entry.status
        if above.entries.get(name) == (fingerprint(status), original):
            return
        describe = partial(TreeEntry, path=_encode(*place), original=original)
        if stat.S_ISLNK(status.st_mode):
            target = os.fsencode(os.readlink(name, dir_fd=entry.holders[0]))
            link = describe(kind=FileKind.LINK, link_target=target, mtime_ns=status.st_mtime_ns)
            self._send_entry(link)
        else:
            with open_regular(entry.holders[0], name) as file:
                status = os.fstat(file.fileno())
                mode, size, mtime_ns = status.st_mode & 0o777, status.st_size, status.st_mtime_ns
                self._sent_count += 1
                self._pod.stream.send_entry(
                    describe(kind=FileKind.FILE, mode=mode, size=size, mtime_ns=mtime_ns), file
                )
        above.entries[name] = fingerprint(status), original

    def _send_entry(self, entry: TreeEntry) -> None:
        self._sent_count += 1
        self._pod.stream.send_entry(entry)

    def _receive_changes(self, into: Root, limit_mb: int) -> Iterator[UntrustedChange]:
        kinds, size = {"": FileKind.DIR}, 0
        while (frame := self._pod.next_frame()).kind != Kind.DONE:
            untrusted = TreeEntry.model_validate_json(frame.data)
            path = _check_path(untrusted, kinds)
            kinds[path] = untrusted.kind
            size += untrusted.size
            check_total_size(size, limit_mb)
            content = self._receive_content(untrusted, into, str(len(kinds)))
            yield UntrustedChange(path, untrusted.kind, content, untrusted.original)

    def _receive_content(self, untrusted: TreeEntry, into: Root, name: str) -> Content | None:
        if untrusted.kind is FileKind.DIR:
            return FolderContent(untrusted.mode | 0o700)
        if untrusted.kind is FileKind.LINK:
            return LinkContent(os.fsdecode(untrusted.link_target))
        if untrusted.kind is not FileKind.FILE:
            return None
        size, mode, mtime_ns = untrusted.size, untrusted.mode | 0o400, untrusted.mtime_ns
        with (
            create_file(into.descriptor, name, size, 0o400, mtime_ns) as made,
            open(made, "wb", closefd=False) as file,
        ):
            receive_content(self._pod.next_frame, size, file)
        return FileContent(partial(into.open, [name]), size, mode, mtime_ns)


def _encode(folder: str, name: str) -> bytes:
    return os.fsencode(join_path(folder, name))


def _check_path(untrusted: TreeEntry, kinds: dict[str, FileKind]) -> str:
    """Returns a change's path, if a real folder could have had it after the changes in `kinds`."""
    path = os.fsdecode(untrusted.path)
    folder, _, name = path.rpartition("/")
    # What a removed or replaced folder held is removed.
    is_removal = untrusted.kind is FileKind.MISSING and folder in kinds
    has_target = untrusted.link_target and b"\0" not in untrusted.link_target
    if (
        name in ("", ".", "..")
        or "\0" in name
        or path in kinds
        or path != join_path(folder, name)
        or not (is_removal or kinds.get(folder) is FileKind.DIR)
        or (untrusted.kind is FileKind.LINK and not has_target)
    ):
        raise ValueError(path)
    return path
