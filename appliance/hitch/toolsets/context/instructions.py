"""Reads the instruction files that apply to a path, and splits their Markdown into rules."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from markdown_it import MarkdownIt

from hitch.common import replies
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.policy.schema import Toolset
from hitch.policy.settings import Settings
from hitch.reading.files import read_start
from hitch.reading.mounts import mounts_for, open_mount
from hitch.reading.overview import instruction_places
from hitch.workspace.paths import DeniedError, WorkspacePath, walk_path
from hitch.workspace.root import FileKind
from hitch.workspace.write_history import WriteHistory

MAX_FILE_BYTES = 64 * 1024
MAX_FILES = 20
NAME_CHARS = 300
_OWNER_FILE = "GPT.md"

HEADING_CHARS = 300
PART_CHARS = 12_000


class InstructionOrigin(Value):
    file: str
    source: Literal["owner", "project"]
    untrusted: bool


@dataclass(frozen=True)
class InstructionFile:
    origin: InstructionOrigin
    text: str


class InstructionFiles:
    """The files that apply to a path: the owner's, then the project's from the root down."""

    def __init__(self, settings: Settings, history: WriteHistory, path: WorkspacePath) -> None:
        # Says which files were skipped or cut, and why.
        self.problems: list[str] = []
        self.found = [
            *self._read_owner_files(settings, history),
            *reversed(list(self._read_project_files(path))),
        ]

    def _read_owner_files(
        self, settings: Settings, history: WriteHistory
    ) -> Iterator[InstructionFile]:
        for mount in mounts_for(Toolset.CONTEXT, settings):
            name = _shorten(f"{mount.folder}/{_OWNER_FILE}")
            try:
                with open_mount(mount, settings, history) as folder:
                    # The owner may keep it in a workspace, where the model can write.
                    is_shared = any(each.root == folder.root.path for each in settings.workspaces)
                    origin = InstructionOrigin(file=name, source="owner", untrusted=is_shared)
                    if file := _find_file(folder, _OWNER_FILE):
                        yield self._read(file, origin)
            except HitchError as error:
                self._report(name, error)

    def _read_project_files(self, path: WorkspacePath) -> Iterator[InstructionFile]:
        """Yields the nearest file first, so that the limit drops the farthest."""
        seen: set[WorkspacePath] = set()
        for folder, name in reversed(list(instruction_places(path))):
            try:
                # GPT.md is often a symlink to AGENTS.md.
                if not (file := _find_file(folder, name)) or file in seen:
                    continue
                if len(seen) == MAX_FILES:
                    self.problems.append(f"Only the nearest {MAX_FILES} files were read.")
                    return
                seen.add(file)
                shown = _shorten(str(file))
                origin = InstructionOrigin(file=shown, source="project", untrusted=True)
                yield self._read(file, origin)
            except HitchError as error:
                self._report(_shorten(folder.prefix + name), error)

    def _read(self, file: WorkspacePath, origin: InstructionOrigin) -> InstructionFile:
        text, is_cut = read_start(file, MAX_FILE_BYTES)
        if is_cut:
            self.problems.append(f"{origin.file}: only its first {MAX_FILE_BYTES >> 10} KiB count.")
            # Half a line could say the opposite of the whole.
            text = text.rpartition("\n")[0] or text
        return InstructionFile(origin, text)

    def _report(self, name: str, error: HitchError) -> None:
        is_outside = error.code is Code.PATH_OUTSIDE_WORKSPACE
        cause = "it is a symlink that leads outside." if is_outside else _shorten(error.message)
        self.problems.append(f"{name} was not read: {cause}")


@dataclass(frozen=True)
class Passage:
    """One rule: a paragraph, list item, table or code block, with its heading."""

    line: int
    # The enclosing headings, outermost first, joined by ` > `.
    heading: str
    text: str
    # It continues the previous passage, which was too long for one reply.
    is_continued: bool = False

    @property
    def end_line(self) -> int:
        return self.line + self.text.count("\n", 0, -1)

    def split_to_fit(self) -> Iterator["Passage"]:
        rest = self
        while (start := replies.head(rest.text, PART_CHARS)) != rest.text:
            start = start[: start.rfind("\n") + 1] or start
            yield replace(rest, text=start)
            rest = Passage(
                rest.line + start.count("\n"), self.heading, rest.text[len(start) :], True
            )
        yield rest


def split_passages(markdown: str) -> list[Passage]:
    """Splits Markdown into passages. Code stays with the text that introduces it by a colon."""
    # Text pasted from a page has no-break spaces, also after a list's dashes.
    markdown = markdown.replace("\xa0", " ")
    lines, found = markdown.split("\n"), list[Passage]()
    for start, end, heading, is_code in _find_blocks(markdown):
        last = found[-1] if found else None
        if is_code and last and last.heading == heading and last.text.endswith(":"):
            start = found.pop().line - 1
        text = "\n".join(line.rstrip() for line in lines[start:end]).rstrip()
        found.append(Passage(start + 1, heading, text))
    return found


def _find_file(folder: WorkspacePath, name: str) -> WorkspacePath | None:
    try:
        file = walk_path(folder, name)
    except DeniedError:
        return None
    return None if file.kind is FileKind.MISSING else file


def _shorten(path: str) -> str:
    return replies.tail(path, NAME_CHARS)


def _find_blocks(markdown: str) -> Iterator[tuple[int, int, str, bool]]:
    """Yields each block's first line, end line and heading, and whether it is code."""
    parser = MarkdownIt("commonmark").enable("table").disable(["inline", "reference"])
    tokens = parser.parse(markdown)
    titles: dict[str, str] = {}
    for index, token in enumerate(tokens):
        is_item = token.type == "list_item_open" and token.level == 1
        is_block = token.level == 0 and not token.type.endswith(("list_open", "hr"))
        if not token.map or not (is_item or is_block):
            continue
        if token.type == "heading_open":
            titles = {tag: title for tag, title in titles.items() if tag < token.tag}
            after = tokens[index + 3 : index + 4]
            # A heading with nothing under it is a rule itself.
            if after and (after[0].type != token.type or after[0].tag > token.tag):
                titles[token.tag] = " ".join(tokens[index + 1].content[:HEADING_CHARS].split())
                continue
        heading = replies.tail(" > ".join(titles.values()), HEADING_CHARS)
        yield token.map[0], token.map[1], heading, token.type in ("fence", "code_block")
