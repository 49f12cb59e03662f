"""Says which commit last changed each line of a file, a page of lines at a time.

Git follows a file through its renames. Where it came from a hidden file, or from outside the
workspace, git is told that the history starts there.
"""

import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from hitch.common.errors import Code, HitchError
from hitch.common.filetypes import START_BYTES
from hitch.common.replies import CONTENT_CHARS, cost, size
from hitch.common.values import Value
from hitch.git.changes import parse_raw
from hitch.git.path_filter import GitPathFilter
from hitch.git.private import PrivateGit, literal_pathspec, open_git
from hitch.git.reports import (
    MAX_LINE_CHARS,
    CommitSummary,
    GitPage,
    clip_text,
    note_shallow_history,
    summarize_commits,
)
from hitch.git.revisions import resolve_commit
from hitch.git.tree_files import MAX_BLOB_BYTES, TreeFile, locate_tree_file, read_from_commit
from hitch.workspace.paths import denied_error
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind

PAGE_LINES = 400
_CUT_NOTE = "Lines from before a rename out of a hidden or outside file show that rename's commit."

_HUNK_START = re.compile(rb"(?m)^([0-9a-f]{40,}) \d+ (\d+) (\d+)$")
_FILE_NAME = re.compile(rb"(?m)^(?:filename|previous [0-9a-f]+) (.*)$")


class BlameHunk(Value):
    start_line: int
    end_line: int
    # None for lines that are not committed yet.
    commit: str | None
    content: str


class GitBlameReport(GitPage):
    path: str
    total_lines: int
    blame: list[BlameHunk]
    commits: list[CommitSummary]


def report_blame(
    workspace: Workspace, untrusted_path: str, untrusted_ref: str | None, offset: int
) -> GitBlameReport:
    """Blames the file in that commit, or else as it is on disk: the lines that read_file gives."""
    repository, path = locate_tree_file(workspace, untrusted_path)
    with open_git(repository) as opened:
        git = opened.with_time_limit()
        path_filter = GitPathFilter.for_history(git, repository.project)
        commit = resolve_commit(git, untrusted_ref or "HEAD")
        # It has to be in HEAD too: git would compare a new file with the deleted ones.
        file = read_from_commit(git, repository.project, commit, path)
        if not path_filter.permits_version(file.path):  # Blame reads every version.
            raise denied_error(f"The history of {file}")
        on_disk = None if untrusted_ref else _read_from_disk(file)
        lines = _split_lines(file, file.data if on_disk is None else on_disk)
        page = lines[offset : offset + PAGE_LINES]
        blame = _Blame(git, path_filter, commit, file.path, on_disk)
        origins = blame.find_origins(offset + 1, len(page)) if page else []
        summaries = summarize_commits(git, list(dict.fromkeys(filter(None, origins))))
    hunks, commits = _fit_hunks(
        offset + 1, page, origins, summaries, CONTENT_CHARS - cost(str(file))
    )
    end = hunks[-1].end_line if hunks else len(lines)
    return GitBlameReport.of(
        end if end < len(lines) else None,
        0,
        note_shallow_history(repository) + ([_CUT_NOTE] if blame.grafts else []),
        path=str(file),
        total_lines=len(lines),
        blame=hunks,
        commits=commits,
    )


@dataclass(frozen=True)
class _Blame:
    """Runs `git blame` on one file. The names in its output start at the work tree's top."""

    git: PrivateGit
    path_filter: GitPathFilter
    commit: str
    path: str
    # Git is given the bytes, so it opens no name that could be swapped for a symlink.
    on_disk: bytes | None
    # The parents that git is told a commit has, where the history is cut.
    grafts: dict[str, list[str]] = field(default_factory=dict)

    def find_origins(self, first: int, count: int) -> list[str | None]:
        """Returns the commit of each of these lines."""
        seen: set[str] = set()
        while True:
            output = self._run(first, count)
            names = map(_unquote, set(_FILE_NAME.findall(output)))
            if not (hidden := {name for name in names if not self._permits(name)}):
                break
            if hidden <= seen:
                raise denied_error(f"The history of {self.path}")
            while hidden := hidden - seen:
                seen |= hidden
                hidden = self._cut_renames(hidden)
        origins: list[str | None] = [None] * count
        for commit, line, length in _HUNK_START.findall(output):
            if commit.strip(b"0"):
                start = int(line) - first
                origins[start : start + int(length)] = [commit.decode()] * int(length)
        return origins

    def _run(self, first: int, count: int) -> bytes:
        file, grafts = self.git.folder / "blame-grafts", self.grafts
        file.write_text("".join(" ".join([c, *parents]) + "\n" for c, parents in grafts.items()))
        options = ("--incremental", f"-L{first},+{count}", "-S", str(file))
        start = self.commit if self.on_disk is None else "--contents=-"
        return self.git("blame", *options, start, "--", f"./{self.path}", stdin=self.on_disk or b"")

    def _cut_renames(self, hidden: set[str]) -> set[str]:
        """Takes a commit's parent away where one of these files became a permitted one.

        Returns the names of the hidden files that they became otherwise.
        """
        top, grafts, renamed = replace(self.git, prefix=""), self.grafts, set()
        for commit, parents in _list_deletions(top, self.commit, hidden):
            for parent in parents:
                pairs, _ = parse_raw(
                    top("diff-tree", "-r", "-z", "-M", "-l0", "--diff-filter=R", parent, commit)
                )
                for name in (pair.path for pair in pairs if pair.source in hidden):
                    if self._permits(name):
                        grafts[commit] = [p for p in grafts.get(commit, parents) if p != parent]
                    else:
                        renamed.add(name)
        return renamed

    def _permits(self, name: str) -> bool:
        prefix = self.git.prefix
        return name.startswith(prefix) and self.path_filter.permits_version(name[len(prefix) :])


def _list_deletions(
    git: PrivateGit, start: str, paths: set[str]
) -> Iterator[tuple[str, list[str]]]:
    """Yields each commit that lacks one of the files while a parent has it, with its parents."""
    options = ("--full-history", "-m", "--no-renames", "--diff-filter=D", "-s", "--format=%H %P")
    listed = git("log", *options, start, "--", *map(literal_pathspec, paths))
    for line in dict.fromkeys(listed.decode().splitlines()):
        commit, *parents = line.split()
        yield commit, parents


def _unquote(name: bytes) -> str:
    """Reads a name that git may have quoted as a C string."""
    if name.startswith(b'"'):
        name = name[1:-1].decode("unicode_escape").encode("latin-1")
    return os.fsdecode(name)


def _read_from_disk(file: TreeFile) -> bytes | None:
    entry = file.project.descend(file.path)
    if entry.kind is not FileKind.FILE:
        return None
    with entry.open() as stream:
        data = stream.read(MAX_BLOB_BYTES + 1)
    if len(data) > MAX_BLOB_BYTES:
        message = f"{file} has over {MAX_BLOB_BYTES >> 20} MiB."
        raise HitchError(Code.TOO_LARGE, message, "git_log with that `path` lists its commits.")
    return data


def _split_lines(file: TreeFile, data: bytes) -> list[bytes]:
    if b"\0" in data[:START_BYTES]:
        hint = "git_log with that `path` lists its commits."
        raise HitchError(Code.BINARY_FILE, f"{file} is a binary file to git.", hint)
    return io.BytesIO(data).readlines()


def _fit_hunks(
    first: int,
    lines: Sequence[bytes],
    origins: Sequence[str | None],
    summaries: Sequence[CommitSummary],
    budget: int,
) -> tuple[list[BlameHunk], list[CommitSummary]]:
    """Joins the lines that follow each other in one commit, for as many lines as fit."""
    hunks: list[BlameHunk] = []
    unused: dict[str | None, CommitSummary] = {each.id: each for each in summaries}
    commits = []
    for number, (line, commit) in enumerate(zip(lines, origins, strict=True), first):
        text = clip_text(line.decode(errors="replace").rstrip("\r\n"), MAX_LINE_CHARS) + "\n"
        hunk = BlameHunk(start_line=number, end_line=number, commit=commit, content=text)
        goes_on = bool(hunks) and hunks[-1].commit == commit
        summary = unused.pop(commit, None)
        budget -= (cost(text) if goes_on else size(hunk)) + (size(summary) if summary else 0) + 2
        if hunks and budget < 0:
            break
        if goes_on:
            last = hunks.pop()
            hunk = last.model_copy(update={"end_line": number, "content": last.content + text})
        hunks.append(hunk)
        commits += [summary] if summary else []
    return hunks, commits
