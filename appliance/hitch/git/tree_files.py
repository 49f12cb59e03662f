"""Reads a file from a commit, under the rules that hold for its path today."""

import io
import os
import posixpath
from dataclasses import dataclass, field
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import BinaryIO

from hitch.common.errors import Code, HitchError
from hitch.git.index import TreeEntry, list_tree_entries
from hitch.git.path_filter import GitPathFilter
from hitch.git.private import PrivateGit, open_git
from hitch.git.repository import GitRepository, find_repository
from hitch.git.revisions import resolve_commit
from hitch.workspace.paths import MAX_LINKS, MAX_PATH_CHARS, WorkspacePath, denied_error
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind

MAX_BLOB_BYTES = 32 * 2**20

# What resolving a path on disk says when one of its folders has become a file or a symlink.
_CHANGED_ON_DISK = (Code.NOT_A_DIRECTORY, Code.PATH_OUTSIDE_WORKSPACE)


@dataclass(frozen=True)
class TreeFile:
    """A permitted file of a commit."""

    project: WorkspacePath
    # Relative to the project, after any symlinks.
    path: str
    data: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.project.prefix + self.path

    def open(self) -> BinaryIO:
        return io.BytesIO(self.data)


def read_tree_file(workspace: Workspace, untrusted_path: str, untrusted_ref: str) -> TreeFile:
    repository, path = locate_tree_file(workspace, untrusted_path)
    with open_git(repository) as opened:
        git = opened.with_time_limit()
        return read_from_commit(git, repository.project, resolve_commit(git, untrusted_ref), path)


def locate_tree_file(workspace: Workspace, untrusted: str) -> tuple[GitRepository, str]:
    """Returns a path's repository and the path inside it. The disk's symlinks do not count."""
    is_plain = (
        len(untrusted) <= MAX_PATH_CHARS
        and untrusted.isprintable()
        and {"", ".", ".."}.isdisjoint(untrusted.split("/"))
    )
    try:
        path = workspace.resolve(untrusted, follow=False)
        # The resolved path has the disk's spelling. It is kept unless a symlink led elsewhere.
        is_elsewhere = is_plain and _has_linked_folder(workspace.top(), untrusted)
    except HitchError as error:
        if not (is_plain and error.code in _CHANGED_ON_DISK):
            raise
        is_elsewhere = True
    if is_elsewhere:
        path = workspace.top().descend(untrusted)
    if (repository := find_repository(workspace, path)) is None:
        message = f"{path} is not in a git repository."
        raise HitchError(Code.GIT_FAILED, message, "Read it with read_file, without `ref`.")
    return repository, repository.relative(path)


def read_from_commit(git: PrivateGit, project: WorkspacePath, commit: str, path: str) -> TreeFile:
    """Follows `path` through the commit's tree and its symlinks, and checks every step."""
    asked, path_filter = project.prefix + path, GitPathFilter.for_history(git, project)
    for _ in range(MAX_LINKS):
        if path == ".":
            raise _not_a_file_error(asked)
        if not path_filter.permits(path):
            raise denied_error(asked)
        entry = _find_entry(git, project, commit, path, asked)
        if entry is None or not (entry.path == path or S_ISLNK(entry.mode)):
            hint = "git_log with that `path` lists the commits that change it."
            raise HitchError(Code.FILE_NOT_FOUND, f"{asked} is not in that commit.", hint)
        if not (S_ISREG(entry.mode) or S_ISLNK(entry.mode)):
            raise _not_a_file_error(asked)
        if not path_filter.permits_version(entry.path, entry.id):
            raise denied_error(asked)
        data = _read_blob(git, entry.id, asked)
        if S_ISREG(entry.mode):
            return TreeFile(project, path, data)
        target = posixpath.join(posixpath.dirname(entry.path), os.fsdecode(data))
        path = posixpath.normpath(target + path.removeprefix(entry.path))
        if path.partition("/")[0] in ("", ".."):
            message = f"{asked} is a symlink that leads out of this project, in that commit."
            raise HitchError(Code.PATH_OUTSIDE_WORKSPACE, message, "Use another path.")
    raise HitchError(Code.INVALID_PATH, f"{asked} is a symlink loop.", "Use another path.")


def _has_linked_folder(top: WorkspacePath, text: str) -> bool:
    folder = top
    for name in text.split("/")[:-1]:
        if not folder.has(name):
            break
        folder = folder.child(name, as_dir=True)
    return folder.kind is FileKind.LINK


def _find_entry(
    git: PrivateGit, project: WorkspacePath, commit: str, path: str, asked: str
) -> TreeEntry | None:
    """Returns the entry at `path`, or the first one on the way to it that is not a folder."""
    folder = ""
    while True:
        entries = _list_folder(git, commit, folder)
        # A repository that was committed as files holds every secret that it ever had.
        if folder and project.rules.denies_repository(project.prefix + folder[:-1], entries):
            raise denied_error(asked)
        entry = entries.get(path.removeprefix(folder).partition("/")[0])
        if entry is None or entry.path == path or not S_ISDIR(entry.mode):
            return entry
        folder = f"{entry.path}/"


def _list_folder(git: PrivateGit, commit: str, folder: str) -> dict[str, TreeEntry]:
    """Returns the entries of a folder by name. `folder` is empty, or ends with a slash."""
    entries = list_tree_entries(git, commit, "--", f"./{folder}")
    return {entry.path.removeprefix(folder): entry for entry in entries}


def _read_blob(git: PrivateGit, blob: str, name: str) -> bytes:
    if int(git("cat-file", "-s", blob)) > MAX_BLOB_BYTES:
        message = f"{name} has over {MAX_BLOB_BYTES >> 20} MiB in that commit."
        raise HitchError(Code.TOO_LARGE, message, "Only a file on disk can be read at any size.")
    return git("cat-file", "blob", blob)


def _not_a_file_error(name: str) -> HitchError:
    message = f"{name} is a folder or a submodule in that commit."
    return HitchError(Code.NOT_A_FILE, message, "Name a file in it.")
