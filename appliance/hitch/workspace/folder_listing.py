"""Lists one folder of a project, and sorts its entries by what a command may see."""

import errno
import os
import sys
import time
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import partial

from hitch.common.errors import Code, HitchError
from hitch.policy import folder_config
from hitch.policy.patterns import fold
from hitch.policy.rules import Rules
from hitch.workspace.paths import (
    MAX_DEPTH,
    WorkspacePath,
    is_denied,
    is_denied_repository,
    join_path,
    needs_content_check,
    rules_inside,
)
from hitch.workspace.projects import is_installed
from hitch.workspace.root import FileKind
from hitch.workspace.watching import FolderWatcher, Stamp, is_settled, stamp_of

RULE_FILES = (folder_config.CONFIG_FILE, folder_config.DENY_FILE)


@dataclass(slots=True)
class FolderListing:
    """One folder's entries, sorted by what a command may see."""

    outer_rules: Rules
    rules: Rules
    # None if it cannot prove that the folder is unchanged.
    stamp: Stamp | None = None
    inode: int = 0
    is_watched: bool = False
    # None if the folder itself is hidden: it is git's data, or cannot be read.
    permitted: dict[str, FileKind] | None = None
    # It had been moved or removed by the time that it was to be listed.
    is_gone: bool = False
    # These are paths from the project.
    denied: Sequence[str] = ()
    hidden_for_content: Sequence[str] = ()
    installed: Sequence[str] = ()
    left_out: Sequence[str] = ()
    has_rule_file: bool = False
    # The absolute paths of the files whose content or presence decided this.
    inputs: Sequence[str] = ()

    def subfolders(self, path: str) -> list[str]:
        entries = (self.permitted or {}).items()
        return [join_path(path, name) for name, kind in entries if kind is FileKind.DIR]


def list_folder(
    project: WorkspacePath,
    path: str,
    outer: Rules,
    watcher: FolderWatcher | None,
    too_large: Set[str],
) -> FolderListing:
    """Lists a folder. One that cannot be checked is hidden: it is gone, unreadable or too deep."""
    parts = (*project.parts, *filter(None, path.split("/")))
    is_gone = False
    try:
        if len(parts) < MAX_DEPTH:
            # By its whole path, which git and `poll` use too, and which may be too long.
            stamp = stamp_of(os.lstat("/".join(parts) or ".", dir_fd=project.root.descriptor))
            listing = FolderListing(
                outer, outer, stamp if is_settled(stamp, time.time_ns()) else None
            )
            with project.root.folder(parts) as folder:
                listing.inode = os.fstat(folder).st_ino
                # The watch comes first, so that no change falls between it and the listing.
                listing.is_watched = bool(watcher and watcher.watch(folder, path))
                _sort_entries(listing, project, path, folder, too_large)
            _check_contents(listing, project, path)
            return listing
    except HitchError as error:
        if error.code is Code.POLICY_INVALID:
            raise
        is_gone = error.code is Code.FILE_NOT_FOUND
    except OSError as error:
        is_gone = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
        if not is_gone and error.errno not in (errno.EACCES, errno.EPERM, errno.ENAMETOOLONG):
            raise
    return FolderListing(outer, outer, is_gone=is_gone, denied=[path])


def _sort_entries(
    listing: FolderListing, project: WorkspacePath, path: str, folder: int, too_large: Set[str]
) -> None:
    """Fills in `listing` by the rules about names."""
    with os.scandir(folder) as entries:
        kinds = {entry.name: FileKind.of_entry(entry) for entry in entries}
    inside = join_path(path, "")
    prefix, location = project.prefix + inside, f"{project.location}/{inside}"
    # Only a reason to look: the file system decides whether another case is the same name.
    names = set(map(fold, kinds))
    if prefix and "head" in names and is_denied_repository(folder, prefix[:-1], listing.rules):
        listing.denied = [path]
        return
    # The root's own files are already in the rules that a workspace hands out.
    inputs = [location + name for name in RULE_FILES if prefix and name in names]
    if inputs:
        listing.rules, listing.has_rule_file = rules_inside(folder, prefix, listing.rules), True

    def holds(name: str, mark: str) -> bool:
        inputs.append(f"{location}{name}/{mark}")
        return os.access(f"{name}/{mark}", os.F_OK, dir_fd=folder, follow_symlinks=False)

    permitted: dict[str, FileKind] = {}
    denied, installed, left_out = [], [], []
    for name, kind in kinds.items():
        # A FIFO, a socket or a device could be a way to a process on the host.
        if kind is FileKind.SPECIAL or is_denied(listing.rules, prefix + name, kind):
            denied.append(inside + name)
        elif kind is FileKind.DIR and is_installed(name, partial(holds, name), kinds.__contains__):
            installed.append(inside + name)
        elif too_large and inside + name in too_large:
            left_out.append(inside + name)
        else:
            permitted[name] = kind
    listing.permitted, listing.inputs = permitted, inputs or ()
    listing.denied, listing.installed, listing.left_out = (
        denied or (),
        installed or (),
        left_out or (),
    )


def _check_contents(listing: FolderListing, project: WorkspacePath, path: str) -> None:
    """Takes the files that are hidden for their content out of `listing`."""
    permitted, prefix = listing.permitted or {}, project.prefix + join_path(path, "")
    names = [
        n for n, kind in permitted.items() if needs_content_check(listing.rules, prefix + n, kind)
    ]
    if not names:
        return
    folder = project.descend(f"{path}/") if path else project
    verdict = folder.content_check.judge(folder, names)
    for name in verdict.hidden:
        del permitted[name]
    listing.hidden_for_content = [join_path(path, name) for name in verdict.hidden]
    listing.denied = [*listing.denied, *listing.hidden_for_content]
    listing.inputs = [*listing.inputs, *map(sys.intern, verdict.inputs)]
