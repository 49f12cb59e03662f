"""The files of instructions that hold for a path: the owner's, then the project's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hitch import replies
from hitch.errors import Code, HitchError
from hitch.policy.schema import Toolset
from hitch.settings import Settings
from hitch.values import Value
from hitch.workspace.loans import loans_to, opened
from hitch.workspace.overview import instruction_places
from hitch.workspace.paths import DeniedError, WorkspacePath
from hitch.workspace.reading import read_start
from hitch.workspace.resolve import walk
from hitch.workspace.root import Kind
from hitch.workspace.write_history import WriteHistory

MAX_FILE_BYTES = 64 * 1024
MAX_FILES = 20
NAME_CHARS = 300
_OWNERS = "GPT.md"


class Origin(Value):
    file: str
    source: Literal["owner", "project"]
    untrusted: bool


@dataclass(frozen=True)
class File:
    origin: Origin
    text: str


class Files:
    def __init__(self, settings: Settings, history: WriteHistory, path: WorkspacePath) -> None:
        # What was not read, or not whole, and why.
        self.problems: list[str] = []
        self.found = [*self._owners(settings, history), *reversed(list(self._projects(path)))]

    def _owners(self, settings: Settings, history: WriteHistory) -> Iterator[File]:
        for loan in loans_to(Toolset.CONTEXT, settings):
            name = _short(f"{loan.folder}/{_OWNERS}")
            try:
                with opened(loan, settings, history) as folder:
                    # The owner may keep it in a workspace, where the model can write.
                    is_shared = any(each.root == folder.root.path for each in settings.workspaces)
                    origin = Origin(file=name, source="owner", untrusted=is_shared)
                    if file := _present(folder, _OWNERS):
                        yield self._read(file, origin)
            except HitchError as error:
                self._report(name, error)

    def _projects(self, path: WorkspacePath) -> Iterator[File]:
        """The nearest first, so that the limit costs the farthest."""
        seen: set[WorkspacePath] = set()
        for folder, name in reversed(list(instruction_places(path))):
            try:
                # GPT.md is often a symlink to AGENTS.md.
                if not (file := _present(folder, name)) or file in seen:
                    continue
                if len(seen) == MAX_FILES:
                    self.problems.append(f"Only the nearest {MAX_FILES} files were read.")
                    return
                seen.add(file)
                origin = Origin(file=_short(str(file)), source="project", untrusted=True)
                yield self._read(file, origin)
            except HitchError as error:
                self._report(_short(folder.prefix + name), error)

    def _read(self, file: WorkspacePath, origin: Origin) -> File:
        text, is_cut = read_start(file, MAX_FILE_BYTES)
        if is_cut:
            self.problems.append(f"{origin.file}: only its first {MAX_FILE_BYTES >> 10} KiB count.")
            # Half a line could say the opposite of the whole.
            text = text.rpartition("\n")[0] or text
        return File(origin, text)

    def _report(self, name: str, error: HitchError) -> None:
        is_outside = error.code is Code.PATH_OUTSIDE_WORKSPACE
        cause = "it is a symlink that leads outside." if is_outside else _short(error.message)
        self.problems.append(f"{name} was not read: {cause}")


def _present(folder: WorkspacePath, name: str) -> WorkspacePath | None:
    try:
        file = walk(folder, name)
    except DeniedError:
        return None
    return None if file.kind is Kind.MISSING else file


def _short(path: str) -> str:
    return replies.tail(path, NAME_CHARS)
