"""Reports the syntax errors that a patch introduces. It informs, and never refuses a patch."""

from collections.abc import Iterable
from dataclasses import dataclass

from hitch.common import replies
from hitch.common.errors import HitchError
from hitch.common.values import Value
from hitch.patch.planning import PatchedFile
from hitch.reading.files import is_notebook
from hitch.syntax.client import MAX_NOTEBOOK_BYTES, SourceParser, to_utf8
from hitch.syntax.languages import find_language

ERROR_CHARS = 2000
_PATH_CHARS = 1000


class NewSyntaxError(Value):
    path: str
    line: int
    message: str


@dataclass(frozen=True)
class FileVersions:
    path: str
    before: PatchedFile | None
    after: PatchedFile


def check_syntax(files: Iterable[FileVersions]) -> tuple[list[NewSyntaxError], str]:
    """Returns the errors that fit in a reply, and a note on what was left out or not checked."""
    parser, unchecked = SourceParser(), 0
    errors: list[NewSyntaxError] = []
    for file in files:
        language = find_checked_language(file.path)
        if not language or file.after.is_link or file.before == file.after:
            continue
        texts = _read_texts(file)
        found = parser.find_new_errors(language, *texts) if texts else None
        unchecked += found is None
        path = replies.head(file.path, _PATH_CHARS)
        errors += (NewSyntaxError(path=path, line=n, message=text) for n, text in found or ())
    shown = replies.fit_items(errors, ERROR_CHARS)
    notes = {
        f"{len(errors) - len(shown)} more syntax errors are not shown.": shown != errors,
        f"Syntax was not checked in {unchecked} of the files (too large or slow).": unchecked,
    }
    return shown, " ".join(note for note, holds in notes.items() if holds)


def find_checked_language(path: str) -> str | None:
    return "json" if is_notebook(path) else find_language(path)


def _read_texts(file: FileVersions) -> tuple[bytes, bytes] | None:
    before, after = file.before.data if file.before else b"", file.after.data
    if max(len(before), len(after)) > MAX_NOTEBOOK_BYTES:
        return None
    return _decode(before, file.after.codec), _decode(after, file.after.codec)


def _decode(data: bytes, codec: str | None) -> bytes:
    try:
        return to_utf8(data, codec)
    except HitchError:  # The patch converted the file from another encoding.
        return to_utf8(data)
