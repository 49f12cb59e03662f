"""Takes what a build installed or generated out of its copy of the project.

The project's own code made these files, so they are untrusted, and no symlink is followed.
"""

import errno
import os
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from hitch.common.errors import HitchError
from hitch.environments.parts import TOOLS
from hitch.snapshots.file_changes import UntrustedChange
from hitch.snapshots.tree import (
    copy_entry,
    open_or_make_folder,
)
from hitch.workspace.changeset import hash_stream
from hitch.workspace.paths import join_path, split_path
from hitch.workspace.root import FileKind, Root
from hitch.workspace.scanning import Scan

_INSTALLED = (".venv", "node_modules")
# These are of no use to a command, and a new lock file would only clutter its `git status`.
_NOT_KEPT = frozenset({".git", "__pycache__", "uv.lock", "poetry.lock", "package-lock.json"})


def move_installed(built: Root, scan: Scan, layer: Path) -> list[str]:
    """Moves the installed folders into `layer`, and returns their paths."""
    places = (join_path(folder, name) for folder in scan.folders for name in _INSTALLED)
    roots = [p for p in (TOOLS, *places) if FileKind.of(built.lstat(p.split("/"))) is FileKind.DIR]
    roots = [path for path in roots if path.isprintable() and not path.startswith(f"{TOOLS}/")]
    layer.mkdir(parents=True)
    for path in roots:
        (layer / path).parent.mkdir(parents=True, exist_ok=True)
        # They lie on different volumes. `lstat` has met no symlink, and the installer is gone.
        command = ["mv", "-T", "--", f"{built.path}/{path}", str(layer / path)]
        moved = subprocess.run(command, capture_output=True, env={"PATH": "/usr/bin:/bin"})
        if moved.returncode:
            code = errno.ENOSPC if b"No space left" in moved.stderr else errno.EIO
            raise OSError(code, f"{path} cannot be copied")
    return sorted(roots)


def find_copied_files(scan: Scan, layer: Path) -> Iterator[str]:
    """Yields the project's files whose content is also in `layer`, under any name."""
    by_size = defaultdict[int, list[Path]](list)
    for folder, _, names in os.walk(layer):
        for file in (Path(folder, name) for name in names):
            if FileKind.of(status := file.lstat()) is FileKind.FILE and status.st_size:
                by_size[status.st_size].append(file)

    @cache
    def list_digests(size: int) -> set[str]:
        return {_hash_and_close(file.open("rb")) for file in by_size[size]}

    root, prefix = scan.project.root, scan.project.prefix
    for path in scan.below(""):
        parts = split_path(prefix + path)
        with suppress(OSError):  # It is no regular file, or has just been removed.
            digests = list_digests(own.st_size) if (own := root.lstat(parts)) else ()
            if digests and path.isprintable() and _hash_and_close(root.open(parts)) in digests:
                yield path


def _hash_and_close(stream: BinaryIO) -> str:
    with stream:
        return hash_stream(stream)


def find_added_files(scan: Scan, untrusted: Sequence[UntrustedChange]) -> Iterator[UntrustedChange]:
    """Yields what is new in the source tree and permitted there. No project file is replaced."""
    permitted, hidden = {"": scan.project}, scan.hidden
    for change in untrusted:
        folder, _, name = change.path.rpartition("/")
        is_dir, was = change.kind is FileKind.DIR, scan.kind(change.path)
        is_new = was is FileKind.MISSING and change.kind not in (FileKind.MISSING, FileKind.SPECIAL)
        if folder not in permitted or name in _NOT_KEPT or change.path in hidden:
            continue
        try:
            path = permitted[folder].child(name, as_dir=is_dir)
        except HitchError:
            continue
        if is_dir and (is_new or was is FileKind.DIR):
            permitted[change.path] = path
        if is_new:
            yield change


def copy_files(built: Root, added: Sequence[UntrustedChange], layer: Path) -> None:
    layer.mkdir()
    with closing(Root(str(layer))) as target:
        for change in added:
            if change.kind is FileKind.FILE:
                *above, name = change.path.split("/")
                with built.folder(above) as source, open_or_make_folder(target, above) as folder:
                    copy_entry(source, name, os.lstat(name, dir_fd=source), folder, name)
