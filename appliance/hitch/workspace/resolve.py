"""From the text that a model wrote to a checked path."""

import os
import unicodedata
from collections import deque
from pathlib import PurePosixPath
from typing import NoReturn

from hitch.errors import Code, HitchError
from hitch.filenames import unescape_bytes
from hitch.workspace.paths import MAX_NAME_BYTES, WorkspacePath
from hitch.workspace.root import Kind

MAX_PATH_CHARS = 4096
MAX_LINKS = 40


def resolve(top: WorkspacePath, text: str, follow: bool = True) -> WorkspacePath:
    """Follow `text` from the root. With `follow` off, a symlink at the very end is the result."""
    if len(text) > MAX_PATH_CHARS or "\0" in text or not _is_encodable(text):
        message = f"A path is text of at most {MAX_PATH_CHARS} characters, with no NUL."
        raise HitchError(Code.INVALID_PATH, message, "Correct the path.")
    # Policy must see a character as that character, not as surrogates that stand for its bytes.
    text = os.fsdecode(os.fsencode(text))
    tidy = _tidy(text)
    # A name may really hold a backslash, or end in a space.
    if tidy != text and (exact := walk(top, text, follow)).kind is not Kind.MISSING:
        return exact
    if (unescaped := unescape_bytes(text)) != text:
        path = walk(top, _tidy(unescaped), follow)
        # In `src\xdata.py`, the backslash follows a folder, as on Windows.
        if path.kind is not Kind.MISSING or not _has_folder(top, tidy):
            return path
    return top if tidy == "/" else walk(top, tidy, follow)


def walk(start: WorkspacePath, text: str, follow: bool = True) -> WorkspacePath:
    """Go from the folder `start` as the kernel would, judging every entry on the way."""
    path, names = _setting_out(start, text, text)
    links = 0
    while names:
        name = names.popleft()
        if path.kind not in (Kind.DIR, Kind.MISSING):
            path.expect(Kind.DIR)
        if name == "..":
            path = path.parent or _outside(text)
            continue
        entry = _entry(path, name, as_dir=bool(names))
        if entry.kind is not Kind.LINK or not (names or follow):
            path = entry
            continue
        if (links := links + 1) > MAX_LINKS:
            raise HitchError(Code.INVALID_PATH, f"{text} is a symlink loop.", "Use another path.")
        path, first = _setting_out(path, entry.link_target(), text)
        names = first + names
    return path


def _tidy(text: str) -> str:
    return text.strip().replace("\\", "/").removeprefix("workspace:/")


def _has_folder(top: WorkspacePath, text: str) -> bool:
    """Tells whether the folder that would hold `text` exists."""
    try:
        return walk(top, str(PurePosixPath(text).parent)).kind is Kind.DIR
    except HitchError:
        return False


def _setting_out(start: WorkspacePath, text: str, asked: str) -> tuple[WorkspacePath, deque[str]]:
    path = PurePosixPath(text)
    if not path.is_absolute():
        return start, deque(path.parts)
    *_, top = start.lineage()
    if not path.is_relative_to(top.location):
        _outside(asked)
    return top, deque(path.relative_to(top.location).parts)


def _entry(folder: WorkspacePath, name: str, as_dir: bool) -> WorkspacePath:
    """A model writes é as one character, where macOS may have stored two."""
    entry = folder.child(name, as_dir)
    if entry.kind is Kind.MISSING and not name.isascii():
        for spelling in (unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
            if len(os.fsencode(spelling)) <= MAX_NAME_BYTES and folder.has(spelling):
                return folder.child(spelling, as_dir)
    return entry


def _is_encodable(text: str) -> bool:
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return False
    return True


def _outside(text: str) -> NoReturn:
    raise HitchError(
        Code.PATH_OUTSIDE_WORKSPACE,
        f"{text} leads out of the workspace.",
        "Give a path relative to the workspace's root. list_workspaces shows the roots. "
        "In a command's output, /workspace stands for its project.",
    )
