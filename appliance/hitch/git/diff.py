"""MERGED: write one docstring for this file.

Git's `--raw --patch` output, cut into one section for each file.

Git opens files by name, and so follows a symlink that takes a name's place for a moment.

Moving an entry away or back changes its ctime, by which such a swap is known afterwards.

Diffs, less every file that policy denies.
"""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from hitch.common.errors import Code, HitchError
from hitch.git.path_filter import GitPathFilter
from hitch.git.private import PrivateGit, find_filtered_files, literal_pathspec
from hitch.git.process import MAX_OUTPUT_BYTES, join_records, split_records
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import FileKind

_OPENING = b"diff --git "
_NEEDS_QUOTING = re.compile(rb'[\x00-\x1f\x7f"\\]')
_ESCAPES = dict(zip(b'\a\b\t\n\v\f\r"\\', b'abtnvfr"\\', strict=True))


@dataclass(frozen=True)
class DiffPair:
    """A changed file, relative to the project. The two differ for a rename or a copy."""

    source: str
    path: str

    def header(self, prefix: str) -> bytes:
        """The line with which git opens this file's section."""
        old, new = quote_path(f"a/{prefix}{self.source}"), quote_path(f"b/{prefix}{self.path}")
        return _OPENING + old + b" " + new


def _parse_raw(output: bytes) -> tuple[list[DiffPair], bytes]:
    """The raw records, whose names are exact, and the patch that follows them."""
    pairs, position = [], 0

    def field() -> str:
        nonlocal position
        start, position = position, output.index(b"\0", position) + 1
        return os.fsdecode(output[start : position - 1])

    while output.startswith(b":", position):
        status, source = field().rpartition(" ")[2], field()
        pairs.append(DiffPair(source, field() if status.startswith(("R", "C")) else source))
    return pairs, output[position:].removeprefix(b"\0")


def split_sections(patch: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each header, with its body. Content cannot pose as a header: git marks each of its lines."""
    for section in (b"\n" + patch.removesuffix(b"\n")).split(b"\n" + _OPENING)[1:]:
        names, _, body = section.partition(b"\n")
        yield _OPENING + names, body + b"\n"


def _add_prefix(body: bytes, pair: DiffPair, prefix: str) -> bytes:
    """Git leaves the prefix off the lines that name a rename or a copy."""
    if not prefix or pair.source == pair.path:
        return body
    names = {b"from": quote_path(prefix + pair.source), b"to": quote_path(prefix + pair.path)}
    return re.sub(rb"(?m)^((?:rename|copy) (from|to) ).*", lambda m: m[1] + names[m[2]], body)


def quote_path(path: str) -> bytes:
    """As git writes a name in a patch."""
    name, count = _NEEDS_QUOTING.subn(_escape, os.fsencode(path))
    return b'"%s"' % name if count else name


def _escape(match: re.Match[bytes]) -> bytes:
    byte = match[0][0]
    return b"\\%c" % _ESCAPES[byte] if byte in _ESCAPES else b"\\%03o" % byte


# A file's times come from a clock that lags by up to one tick.
TICK_NS = 20_000_000

_ADDED = re.compile(rb"\n\+([^\n]*)")


@contextmanager
def refuse_swaps(project: WorkspacePath, paths: Iterable[str]) -> Iterator[None]:
    ways = {way for path in paths for way in _path_prefixes(project, path)}
    before = {way: _inode_and_ctime(project, way) for way in ways}
    yield
    if any(_inode_and_ctime(project, way) != mark for way, mark in before.items()):
        message = "These files or their folders changed while git read them. Nothing was committed."
        raise HitchError(Code.CONFLICT, message, "Call again.")


def _is_genuine(project: WorkspacePath, path: str, section: bytes, since_ns: int) -> bool:
    """Whether the lines that a diff adds are that file's own. Its others are from git's objects."""
    heading, _, hunks = section.partition(b"\n@@")
    if not hunks or b" 160000\n" in heading:
        return True
    marks = (_inode_and_ctime(project, way) for way in _path_prefixes(project, path))
    if all(mark and mark[1] < since_ns - TICK_NS for mark in marks):
        return True
    added = {line.rstrip(b"\r") for line in _ADDED.findall(hunks)}
    return added <= {line.rstrip(b"\r") for line in _read_lines(project, path)}


def _path_prefixes(project: WorkspacePath, path: str) -> list[tuple[str, ...]]:
    parts = (*project.parts, *path.split("/"))
    return [parts[:depth] for depth in range(1, len(parts) + 1)]


def _inode_and_ctime(project: WorkspacePath, way: tuple[str, ...]) -> tuple[int, int] | None:
    try:
        status = project.root.look(way)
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


DiffMode = Literal["unstaged", "staged", "head"]

MAX_NEW_FILES = 10_000

OPTIONS = (
    *("--raw", "-z"),
    # Nothing outside the folder where git runs, which is the workspace's part of the work tree.
    "--relative",
    # So that a denied file is still known for what it is under a new name.
    "--find-copies",
    # Git reports an unmerged path in a bare line that belongs to no file's section.
    "--diff-filter=u",
    # To see changes inside a submodule, git would run there under the submodule's own config.
    "--ignore-submodules=dirty",
)
FILTERED = b"Not compared: git stores this file through a filter, which hitch does not run.\n"
UNSTEADY = b"Not compared: this file changed while git read it. Ask again.\n"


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
    """`scope` is a path relative to the project, or "." for all of it."""
    if mode == "unstaged":
        # Without --ours, a conflict comes as a combined diff, which has another form.
        return _compare(git, project, scope, ("diff-files", "--ours"), on_disk=True)
    base = git.commit_id("HEAD") or git.empty_id("tree")
    if mode == "staged":
        return _compare(git, project, scope, ("diff-index", "--cached", base))
    return diff_since(git, project, scope, base)


def diff_since(git: PrivateGit, project: WorkspacePath, scope: str, base: str) -> GitDiff:
    """From the commit or tree `base` to the disk, with new files."""
    withheld = _add_new_files(git, project, scope)
    diff = _compare(git, project, scope, ("diff-index", base), on_disk=True)
    return GitDiff(diff.patch, diff.withheld + withheld, diff.paths)


def diff_commits(
    git: PrivateGit, project: WorkspacePath, scope: str, old: str, new: str
) -> GitDiff:
    return _compare(git, project, scope, ("diff-tree", "-r", old, new))


def _compare(
    git: PrivateGit,
    project: WorkspacePath,
    scope: str,
    command: Sequence[str],
    on_disk: bool = False,
) -> GitDiff:
    """A section is shown only when its header is that of a permitted file."""
    prefix, screen, started_ns = project.prefix, GitPathFilter(project), time.time_ns()
    prefixes = (f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}")
    pairs, untrusted = _parse_raw(
        git(*command, *OPTIONS, "--patch", *prefixes, "--", literal_pathspec(scope))
    )
    # A file in the scope may have come from a denied one outside it.
    everywhere = pairs if scope == "." else _parse_raw(git(*command, *OPTIONS, "--", "."))[0]
    barred = {p.path for p in {*pairs, *everywhere} if not screen.permits(p.source, p.path)}
    permitted = {pair.header(prefix): pair for pair in pairs}
    # Two pairs of odd names can share one header.
    for pair in pairs:
        if pair.path in barred:
            permitted.pop(pair.header(prefix), None)
    opaque = (
        find_filtered_files(git, [pair.path for pair in permitted.values()]) if on_disk else set()
    )
    shown, paths, withheld = [], [], set()
    for header, body in split_sections(untrusted):
        if known := permitted.get(header):
            text = _add_prefix(body, known, prefix)
            if known.path in opaque:
                text = FILTERED
            elif on_disk and not _is_genuine(project, known.path, body, started_ns):
                text = UNSTEADY
            shown.append(header + b"\n" + text)
            paths.append(known.path)
        else:
            withheld.add(header)
    return GitDiff(b"".join(shown), len(withheld), tuple(paths))


def _add_new_files(git: PrivateGit, project: WorkspacePath, scope: str) -> int:
    """Enter the untracked files in a copy of the index. Returns how many are denied."""
    listed = split_records(
        git("ls-files", "-z", "--others", "--exclude-standard", "--", literal_pathspec(scope))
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
        git(
            "update-index", "-z", "--index-info", stdin=join_records([entry + path for path in new])
        )
    return len(files) - len(new)
