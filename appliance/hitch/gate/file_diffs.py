"""Describes what happens to each file, for the owner to read in the console or a terminal."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from hitch.common.values import Value
from hitch.patch.diff import diff_hunks
from hitch.workspace.changeset import PathState
from hitch.workspace.root import FileKind

MAX_FILE_LINES = 5000
MAX_DIFF_LINES = 20_000
MAX_DIFF_CHARS = 4_000_000

UNREADABLE = "Binary, or too large to show"

FileAction = Literal["create", "update", "delete"]

_KIND_NAMES = {FileKind.DIR: "folder", FileKind.LINK: "symlink"}


class FileDiff(Value):
    path: str
    action: FileAction
    # These count the whole diff, even if `lines` is cut.
    added: int
    removed: int
    # The hunks of a unified diff, without a header and without line endings.
    lines: list[str]
    # How many lines are cut from the end of `lines`.
    omitted: int = 0
    # What the lines do not show, such as a new mode.
    note: str | None = None


def diff_file(
    path: str, before: PathState, after: PathState, old: str | None, new: str | None
) -> FileDiff:
    """Compares two versions of a path. A text is empty if missing, and None if unreadable."""
    lines: list[str] = []
    signs = Counter[str]()
    notes = [_describe_states(before, after)]
    if old is not None and new is not None:
        for piece in diff_hunks(old, new):
            # A last line without an ending comes with its marker.
            for line in piece.removesuffix("\n").split("\n"):
                signs[line[0]] += 1
                if len(lines) < MAX_FILE_LINES:
                    lines.append(line)
    elif before.sha256 != after.sha256:
        notes.append(UNREADABLE)
    return FileDiff(
        path=path,
        action=classify_action(before, after),
        added=signs["+"],
        removed=signs["-"],
        lines=lines,
        omitted=signs.total() - len(lines),
        note="; ".join(filter(None, notes)) or None,
    )


def limit_diffs(files: Sequence[FileDiff]) -> list[FileDiff]:
    """Cuts lines to fit the limits in all. The largest files are cut first, and none is dropped."""
    limited, lines_left, chars_left = list(files), MAX_DIFF_LINES, MAX_DIFF_CHARS
    for index, file in sorted(enumerate(files), key=lambda pair: sum(map(len, pair[1].lines))):
        kept = 0
        while kept < min(len(file.lines), lines_left) and len(file.lines[kept]) <= chars_left:
            chars_left -= len(file.lines[kept])
            kept += 1
        lines_left -= kept
        omitted = file.omitted + len(file.lines) - kept
        limited[index] = file.model_copy(update={"lines": file.lines[:kept], "omitted": omitted})
    return limited


def classify_action(before: PathState, after: PathState) -> FileAction:
    if after.kind is FileKind.MISSING:
        return "delete"
    return "create" if before.kind is FileKind.MISSING else "update"


def _describe_states(before: PathState, after: PathState) -> str | None:
    """Names the kind and the mode, unless the path is and stays an ordinary file."""
    states = [each for each in (before, after) if each.kind is not FileKind.MISSING]
    is_mode_shown = len({each.mode for each in states}) > 1 or before.kind is FileKind.MISSING
    names = dict.fromkeys(
        _KIND_NAMES.get(each.kind, each.kind.value)
        + f" {each.mode:o}" * (is_mode_shown and each.mode > 0)
        for each in states
    )
    return None if list(names) in (["file"], ["file 644"]) else " → ".join(names)
