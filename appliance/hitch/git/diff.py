"""Runs git's diffs, and leaves out every file that policy denies.

Git opens files by name, so it follows a symlink that takes a name's place for a moment. Moving an
entry away or back changes its ctime, which reveals such a swap afterwards.
"""

import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from hitch.common.errors import Code, HitchError
from hitch.git.attributes import find_filtered_files
from hitch.git.changes import (
    RAW_OPTIONS,
    DiffPair,
    exclude_paths,
    find_withheld,
    parse_raw,
    shorten_paths,
)
from hitch.git.path_filter import GitPathFilter
from hitch.git.private import PrivateGit, literal_pathspec
from hitch.git.process import MAX_OUTPUT_BYTES
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import FileKind

_HEADER_START = b"diff --git "
_NEEDS_QUOTING = re.compile(rb'[\x00-\x1f\x7f"\\]')
_ESCAPES = dict(zip(b'\a\b\t\n\v\f\r"\\', b'abtnvfr"\\', strict=True))

# A file's times come from a clock that lags by up to one tick.
_TICK_NS = 20_000_000

_ADDED = re.compile(rb"\n\+([^\n]*)")

DiffMode = Literal["unstaged", "staged", "head"]

MAX_NEW_FILES = 10_000

# So that a denied file is still known for what it is under a new name.
_OPTIONS = (*RAW_OPTIONS, "--find-copies")
_FILTERED_NOTE = b"Not compared: git stores this file through a filter, which hitch does not run.\n"
_CHANGED_NOTE = b"Not compared: this file changed while git read it. Ask again.\n"


@dataclass(frozen=True)
class GitDiff:
    patch: bytes
    # How many changed files were left out.
    withheld: int
    # The file of each section, relative to the project.
    paths: tuple[str, ...] = ()


def diff_uncommitted(
    git: PrivateGit, project: WorkspacePath, scope: str, mode: DiffMode
) -> GitDiff:
    """Diffs uncommitted work. `scope` is a path relative to the project, or "." for all of it."""
    if mode == "unstaged":
        # Without --ours, a conflict comes as a combined diff, which has another form.
        return _compare(git, project, scope, ("diff-files", "--ours"), on_disk=True)
    base = git.commit_id("HEAD") or git.empty_id("tree")
    if mode == "staged":
        return _compare(git, project, scope, ("diff-index", "--cached", base))
    return diff_since(git, project, scope, base)


def diff_since(git: PrivateGit, project: WorkspacePath, scope: str, base: str) -> GitDiff:
    """Diffs from the commit or tree `base` to the disk, new files included."""
    withheld = _add_new_files(git, project, scope)
    diff = _compare(git, project, scope, ("diff-index", base), on_disk=True)
    return GitDiff(diff.patch, diff.withheld + withheld, diff.paths)


def diff_commits(
    git: PrivateGit, project: WorkspacePath, scope: str, old: str, new: str
) -> GitDiff:
    path_filter = GitPathFilter.for_history(git, project)
    return _compare(git, project, scope, ("diff-tree", "-r", old, new), path_filter=path_filter)


def diff_range(git: PrivateGit, project: WorkspacePath, scope: str, old: str, new: str) -> GitDiff:
    """Diffs two commits that may be far apart."""
    return _compare_distant(git, project, scope, ("diff-tree", "-r", old, new), f"{old}...{new}")


def diff_revision(
    git: PrivateGit, project: WorkspacePath, scope: str, mode: DiffMode, base: str
) -> GitDiff:
    """Diffs from a commit to the index, to the tracked files on disk, or to all of them."""
    head, moved = git.commit_id("HEAD"), set()
    if head:
        # Only the owner stages files, so no guess of the model's is compared here.
        staged = _list_pairs(git, "diff-index", "--cached", head, *_OPTIONS)
        path_filter = GitPathFilter.for_head(git, project)
        moved = {pair.path for pair in staged if not pair.is_permitted(path_filter)}
    withheld = _add_new_files(git, project, scope) if mode == "head" else 0
    command = ("diff-index", "--cached") if mode == "staged" else ("diff-index",)
    between = f"{base}...{head or base}"
    diff = _compare_distant(git, project, scope, (*command, base), between, moved, mode != "staged")
    return GitDiff(diff.patch, diff.withheld + withheld, diff.paths)


def _compare_distant(
    git: PrivateGit,
    project: WorkspacePath,
    scope: str,
    command: Sequence[str],
    between: str,
    moved: Collection[str] = (),
    on_disk: bool = False,
) -> GitDiff:
    """Runs a diff whose two sides the model chose, without letting git read any hidden file.

    Git would take a file that resembles a hidden one for its copy, and so confirm a guess at its
    content. Here a file counts as a copy only if a commit in the range `between` made it one, or
    if it is in `moved`.
    """
    path_filter = GitPathFilter.for_history(git, project)
    pairs = _list_pairs(git, *command, *RAW_OPTIONS, "--no-renames")
    hidden = {pair.path for pair in pairs if not pair.is_permitted(path_filter)}
    if hidden:
        paths = [literal_pathspec(path) for path in shorten_paths(path_filter, hidden)]
        commits = git("rev-list", "--full-history", "--no-merges", between, "--", *paths)
        copies = find_withheld(git, path_filter, commits.decode().split()).values()
        hidden |= {pair.path for pair in pairs} & set(moved).union(*copies)
    left_out = {path for path in hidden if scope == "." or f"{path}/".startswith(f"{scope}/")}
    excluded = exclude_paths(path_filter, left_out)
    diff = _compare(git, project, scope, command, on_disk, excluded, path_filter)
    return GitDiff(diff.patch, diff.withheld + len(left_out), diff.paths)


def _list_pairs(git: PrivateGit, *command: str) -> list[DiffPair]:
    return parse_raw(git(*command, "--", "."))[0]


def _compare(
    git: PrivateGit,
    project: WorkspacePath,
    scope: str,
    command: Sequence[str],
    on_disk: bool = False,
    excluded: Sequence[str] | None = None,
    path_filter: GitPathFilter | None = None,
) -> GitDiff:
    """Runs a diff command, and keeps only the sections whose header is that of a permitted file.

    `excluded` has pathspecs for the hidden files and their copies, if those are already known.
    """
    prefix, started_ns = project.prefix, time.time_ns()
    path_filter = path_filter or GitPathFilter.for_head(git, project)
    prefixes = (f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}")
    # Git matches each index entry against a pathspec, even one that stands for everything.
    is_whole = scope == "." and not git.prefix and not excluded
    pathspecs = () if is_whole else (literal_pathspec(scope), *(excluded or ()))
    pairs, untrusted = parse_raw(git(*command, *_OPTIONS, "--patch", *prefixes, "--", *pathspecs))
    # A file in the scope may have come from a denied one outside it.
    outside = _list_pairs(git, *command, *_OPTIONS) if scope != "." and excluded is None else ()
    hidden = {pair.path for pair in {*pairs, *outside} if not pair.is_permitted(path_filter)}
    permitted = {_make_header(pair, prefix): pair for pair in pairs}
    # Two pairs of odd names can share one header.
    for pair in pairs:
        if pair.path in hidden:
            permitted.pop(_make_header(pair, prefix), None)
    filtered = (
        find_filtered_files(git, [pair.path for pair in permitted.values()]) if on_disk else set()
    )
    shown, paths, withheld = [], [], set()
    for header, body in split_sections(untrusted):
        if known := permitted.get(header):
            text = _add_prefix(body, known, prefix)
            if known.path in filtered:
                text = _FILTERED_NOTE
            elif on_disk and not _has_own_lines(project, known.path, body, started_ns):
                text = _CHANGED_NOTE
            shown.append(header + b"\n" + text)
            paths.append(known.path)
        else:
            withheld.add(header)
    return GitDiff(b"".join(shown), len(withheld), tuple(paths))


def _add_new_files(git: PrivateGit, project: WorkspacePath, scope: str) -> int:
    """Adds the untracked files to a copy of the index, and returns how many are denied."""
    listed = git.records(
        "ls-files", "-z", "--others", "--exclude-standard", "--", literal_pathspec(scope)
    )
    # A trailing slash marks a nested repository, which has a diff of its own.
    files = [path for path in listed if not path.endswith("/")]
    if len(files) > MAX_NEW_FILES:
        message = f"There are {len(files)} untracked files, and a diff takes {MAX_NEW_FILES}."
        hint = "Ask for less with `path`, or add generated files to .gitignore."
        raise HitchError(Code.GIT_FAILED, message, hint)
    new = list(filter(GitPathFilter(project).permits, files))
    if new:
        git.detach_index()
        # Such an entry is out of date, so git reads the file itself. No object is written.
        entry = f"100644 {git.empty_id('blob')}\t{git.prefix}"
        git.records("update-index", "-z", "--index-info", send=[entry + path for path in new])
    return len(files) - len(new)


def _make_header(pair: DiffPair, prefix: str) -> bytes:
    """Returns the line with which git opens this file's section."""
    old, new = _quote_path(f"a/{prefix}{pair.source}"), _quote_path(f"b/{prefix}{pair.path}")
    return _HEADER_START + old + b" " + new


def split_sections(patch: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields each file's header and body. Content cannot fake a header: git marks its lines."""
    for section in (b"\n" + patch.removesuffix(b"\n")).split(b"\n" + _HEADER_START)[1:]:
        names, _, body = section.partition(b"\n")
        yield _HEADER_START + names, body + b"\n"


def _add_prefix(body: bytes, pair: DiffPair, prefix: str) -> bytes:
    """Adds the prefix to the lines that name a rename or a copy, where git leaves it off."""
    if not prefix or pair.source == pair.path:
        return body
    names = {b"from": _quote_path(prefix + pair.source), b"to": _quote_path(prefix + pair.path)}
    return re.sub(rb"(?m)^((?:rename|copy) (from|to) ).*", lambda m: m[1] + names[m[2]], body)


def _quote_path(path: str) -> bytes:
    """Quotes a name as git does in a patch."""
    name, count = _NEEDS_QUOTING.subn(_escape, os.fsencode(path))
    return b'"%s"' % name if count else name


def _escape(match: re.Match[bytes]) -> bytes:
    byte = match[0][0]
    return b"\\%c" % _ESCAPES[byte] if byte in _ESCAPES else b"\\%03o" % byte


@contextmanager
def refuse_swaps(project: WorkspacePath, paths: Iterable[str]) -> Iterator[None]:
    """Raises if any of the files, or a folder above one, was replaced during the `with` block."""
    watched = {parts for path in paths for parts in _path_prefixes(project, path)}
    before = {parts: _inode_and_ctime(project, parts) for parts in watched}
    yield
    if any(_inode_and_ctime(project, parts) != mark for parts, mark in before.items()):
        message = "These files or their folders changed while git read them. Nothing was committed."
        raise HitchError(Code.CONFLICT, message, "Call again.")


def _has_own_lines(project: WorkspacePath, path: str, section: bytes, since_ns: int) -> bool:
    """Returns whether the lines that a diff adds come from that file, and not through a swap.

    The diff's other lines come from git's objects.
    """
    heading, _, hunks = section.partition(b"\n@@")
    if not hunks or b" 160000\n" in heading:
        return True
    marks = (_inode_and_ctime(project, parts) for parts in _path_prefixes(project, path))
    if all(mark and mark[1] < since_ns - _TICK_NS for mark in marks):
        return True
    added = {line.rstrip(b"\r") for line in _ADDED.findall(hunks)}
    return added <= {line.rstrip(b"\r") for line in _read_lines(project, path)}


def _path_prefixes(project: WorkspacePath, path: str) -> list[tuple[str, ...]]:
    parts = (*project.parts, *path.split("/"))
    return [parts[:depth] for depth in range(1, len(parts) + 1)]


def _inode_and_ctime(project: WorkspacePath, parts: tuple[str, ...]) -> tuple[int, int] | None:
    try:
        status = project.root.lstat(parts)
    except OSError:
        return None
    return (status.st_ino, status.st_ctime_ns) if status else None


def _read_lines(project: WorkspacePath, path: str) -> list[bytes]:
    try:
        entry = project.descend(path)
        if entry.kind is FileKind.LINK:
            return os.fsencode(entry.link_target()).split(b"\n")
        with entry.open() as stream:
            return stream.read(MAX_OUTPUT_BYTES).split(b"\n")
    except HitchError:
        return []
