"""The operations that a patch asks for, whether it came as edits, an envelope or a unified diff."""

from dataclasses import dataclass

from hitch.common.errors import Code, HitchError

KEEP, REMOVE, ADD = " ", "-", "+"


@dataclass(frozen=True)
class HunkLine:
    mark: str
    # With its line ending.
    text: str


@dataclass(frozen=True)
class Hunk:
    lines: tuple[HunkLine, ...]
    # Lines of the file that it comes after, the outermost first.
    anchors: tuple[str, ...] = ()
    # Where its header says that it starts, counting from 0.
    stated_line: int | None = None
    at_end: bool = False
    # Whether it ends the file with a newline. None leaves that as it is.
    final_newline: bool | None = None

    @property
    def old(self) -> str:
        return "".join(line.text for line in self.lines if line.mark != ADD)

    @property
    def new(self) -> str:
        return "".join(line.text for line in self.lines if line.mark != REMOVE)


@dataclass(frozen=True)
class TextReplacement:
    old: str
    new: str
    every: bool = False


Revision = TextReplacement | tuple[Hunk, ...]


@dataclass(frozen=True)
class CreateFile:
    path: str
    text: str


@dataclass(frozen=True)
class UpdateFile:
    path: str
    revision: Revision


@dataclass(frozen=True)
class DeleteFile:
    path: str
    # If given, it must leave nothing of the file.
    removal: Revision | None = None


@dataclass(frozen=True)
class MoveFile:
    path: str
    new_path: str


@dataclass(frozen=True)
class SetExecutable:
    path: str
    executable: bool


@dataclass(frozen=True)
class ExpectHash:
    """Requires that the file had this hash before the patch."""

    path: str
    sha256: str


Operation = CreateFile | UpdateFile | DeleteFile | MoveFile | SetExecutable | ExpectHash


def invalid_patch(message: str, hint: str) -> HitchError:
    return HitchError(Code.INVALID_PATCH, message, hint)
