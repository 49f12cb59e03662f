"""Diffs, less every file that policy denies."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hitch.errors import Code, HitchError
from hitch.workspace.git.filters import filtered
from hitch.workspace.git.patch import parsed, sections, with_prefix
from hitch.workspace.git.private import Git, literal
from hitch.workspace.git.process import as_records, records
from hitch.workspace.git.screen import Screen
from hitch.workspace.git.swaps import is_genuine
from hitch.workspace.paths import WorkspacePath

Mode = Literal["unstaged", "staged", "head"]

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
class Diff:
    patch: bytes
    # How many changed files were left out.
    withheld: int
    # The file of each section, relative to the project.
    paths: tuple[str, ...] = ()


def uncommitted(git: Git, project: WorkspacePath, scope: str, mode: Mode) -> Diff:
    """`scope` is a path relative to the project, or "." for all of it."""
    if mode == "unstaged":
        # Without --ours, a conflict comes as a combined diff, which has another form.
        return _compared(git, project, scope, ("diff-files", "--ours"), on_disk=True)
    base = git.commit_id("HEAD") or git.empty_id("tree")
    if mode == "staged":
        return _compared(git, project, scope, ("diff-index", "--cached", base))
    return since(git, project, scope, base)


def since(git: Git, project: WorkspacePath, scope: str, base: str) -> Diff:
    """From the commit or tree `base` to the disk, with new files."""
    withheld = _add_new_files(git, project, scope)
    diff = _compared(git, project, scope, ("diff-index", base), on_disk=True)
    return Diff(diff.patch, diff.withheld + withheld, diff.paths)


def committed(git: Git, project: WorkspacePath, scope: str, old: str, new: str) -> Diff:
    return _compared(git, project, scope, ("diff-tree", "-r", old, new))


def _compared(
    git: Git, project: WorkspacePath, scope: str, command: Sequence[str], on_disk: bool = False
) -> Diff:
    """A section is shown only when its header is that of a permitted file."""
    prefix, screen, started_ns = project.prefix, Screen(project), time.time_ns()
    prefixes = (f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}")
    pairs, untrusted = parsed(git(*command, *OPTIONS, "--patch", *prefixes, "--", literal(scope)))
    # A file in the scope may have come from a denied one outside it.
    everywhere = pairs if scope == "." else parsed(git(*command, *OPTIONS, "--", "."))[0]
    barred = {p.path for p in {*pairs, *everywhere} if not screen.permits(p.source, p.path)}
    permitted = {pair.header(prefix): pair for pair in pairs}
    # Two pairs of odd names can share one header.
    for pair in pairs:
        if pair.path in barred:
            permitted.pop(pair.header(prefix), None)
    opaque = filtered(git, [pair.path for pair in permitted.values()]) if on_disk else set()
    shown, paths, withheld = [], [], set()
    for header, body in sections(untrusted):
        if known := permitted.get(header):
            text = with_prefix(body, known, prefix)
            if known.path in opaque:
                text = FILTERED
            elif on_disk and not is_genuine(project, known.path, body, started_ns):
                text = UNSTEADY
            shown.append(header + b"\n" + text)
            paths.append(known.path)
        else:
            withheld.add(header)
    return Diff(b"".join(shown), len(withheld), tuple(paths))


def _add_new_files(git: Git, project: WorkspacePath, scope: str) -> int:
    """Enter the untracked files in a copy of the index. Returns how many are denied."""
    listed = records(git("ls-files", "-z", "--others", "--exclude-standard", "--", literal(scope)))
    # A trailing slash marks a nested repository, which has a diff of its own.
    files = [path for path in listed if not path.endswith("/")]
    if len(files) > MAX_NEW_FILES:
        message = f"There are {len(files)} untracked files, and a diff takes {MAX_NEW_FILES}."
        hint = "Ask for less with `path`, or add generated files to .gitignore."
        raise HitchError(Code.GIT_FAILED, message, hint)
    new = list(filter(Screen(project).permits, files))
    if new:
        git.detach_index()
        # Such an entry is out of date, so git reads the file itself. No object is written.
        entry = f"100644 {git.empty_id('blob')}\t{git.prefix}"
        git("update-index", "-z", "--index-info", stdin=as_records([entry + path for path in new]))
    return len(files) - len(new)
