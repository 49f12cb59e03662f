"""Copies a running process's changes out of its reach, so that they hold still for the gate."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from hitch.common.errors import Code, HitchError
from hitch.launcher.containers.spec import MB
from hitch.snapshots.file_changes import UntrustedChange
from hitch.snapshots.manifest import SentFile, fingerprint
from hitch.snapshots.tree import await_next_tick, copy_entry, unless_moved
from hitch.snapshots.working_copy import WorkingCopy
from hitch.workspace.changeset import FileContent, LinkContent, PathState, read_state
from hitch.workspace.root import FileKind, Root


def capture_changes(
    copy: WorkingCopy, untrusted: Sequence[UntrustedChange], into: Root, limit_mb: int
) -> Iterator[UntrustedChange]:
    """Yields the changes with their contents in `into`, skipping any that has moved meanwhile.

    Each then counts as read: the process's next changes are measured from it.
    """
    settled_ns, size = await_next_tick(into.descriptor), 0
    for number, change in enumerate(untrusted):
        *above, name = parts = change.path.split("/")
        with unless_moved():
            if change.kind in (FileKind.DIR, FileKind.MISSING):
                copy.accept(change.path, change.kind)
                yield change
                continue
            status, state = copy.root.lstat(parts), None
            if not status or FileKind.of(status) is not change.kind:
                continue
            if isinstance(content := change.content, FileContent):
                size += status.st_size
                check_total_size(size, limit_mb)
                with copy.root.folder(above) as folder:
                    copy_entry(folder, name, status, into.descriptor, str(number))
                state, opener = read_state(into, [str(number)]), partial(into.open, [str(number)])
                kept = os.lstat(str(number), dir_fd=into.descriptor)
                content = FileContent(opener, kept.st_size, state.mode, kept.st_mtime_ns)
            elif isinstance(content, LinkContent):
                state = PathState(
                    change.kind, hashlib.sha256(os.fsencode(content.target)).hexdigest()
                )
            # A file that was written in this very tick could change again and look the same.
            seen = fingerprint(status) if status.st_ctime_ns <= settled_ns else 0
            copy.accept(change.path, change.kind, SentFile(seen, 0, state))
            yield replace(change, content=content)


def check_total_size(size: int, limit_mb: int) -> None:
    """`size` counts length, not blocks: the copy of a sparse file is not sparse."""
    if size > limit_mb * MB:
        message = f"The changes are over sandbox.disk_mb={limit_mb}, and none was kept."
        raise HitchError(Code.TOO_LARGE, message, "Write less at once.")
