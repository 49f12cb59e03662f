"""Reading inside one skill."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from hitch import replies
from hitch.errors import Code, HitchError
from hitch.toolsets.skills.shelf import FILE, Skill, Source
from hitch.values import Omissible, Value
from hitch.workspace.reading import MAX_LINES, read_page
from hitch.workspace.resolve import resolve, walk
from hitch.workspace.root import Kind

MAX_LISTED = 100
LISTING_CHARS = 1200
MAX_FOLDERS = 200
# What the fields around the content can take.
_FIELD_CHARS = 400


class Text(Value):
    id: str
    source: Source
    untrusted: bool = True
    path: str
    start_line: int
    end_line: int
    total_lines: int
    next_start_line: int | None
    next_start_column: Omissible[int]
    files: Omissible[list[str]]
    note: Omissible[str]
    content: str


def text_of(skill: Skill, budget: int, path: str = FILE, line: int = 1, column: int = 1) -> Text:
    files, has_more = _listing(skill) if (path, line, column) == (FILE, 1, 1) else ([], False)
    try:
        file = resolve(skill.folder, path)
        name = replies.tail(str(file).removeprefix(skill.folder.prefix), 300)
        budget -= _FIELD_CHARS + sum(replies.cost(each) + 1 for each in (skill.id, name, *files))
        page = read_page(file, line, line + MAX_LINES, column, budget)
    except HitchError as error:
        raise _in_a_skills_terms(error, skill, path[:300]) from error
    notes = ["It has more files than these."] if has_more else []
    if page.next_start_line:
        place = f", start_column={page.next_start_column}" if page.next_start_column else ""
        notes.append(f"For more: skills_skill_read, start_line={page.next_start_line}{place}.")
    return Text(
        id=skill.id,
        source=skill.source,
        path=name,
        start_line=page.start_line,
        end_line=page.end_line,
        total_lines=page.total_lines,
        next_start_line=page.next_start_line,
        next_start_column=page.next_start_column,
        files=files or None,
        note=" ".join(notes) or None,
        content=page.content,
    )


def texts_of(skills: list[Skill], budget: int) -> list[Text]:
    """Short ones are read first, and leave their share to the others."""
    texts: dict[str, Text] = {}
    for skill in sorted(skills, key=lambda each: len(each.matter.body)):
        texts[skill.id] = text_of(skill, budget // (len(skills) - len(texts)))
        budget -= replies.size(texts[skill.id])
    return [texts[skill.id] for skill in skills]


def _in_a_skills_terms(error: HitchError, skill: Skill, path: str) -> HitchError:
    hint = f"Give a text file's path from the skill's folder. Reading {FILE} lists its files."
    if error.code is Code.PATH_OUTSIDE_WORKSPACE:
        return HitchError(error.code, f"{path} leads out of the skill {skill.id}.", hint)
    if error.code in (Code.FILE_NOT_FOUND, Code.NOT_A_FILE, Code.BINARY_FILE):
        return HitchError(error.code, error.message, hint)
    return error


def _listing(skill: Skill) -> tuple[list[str], bool]:
    names: list[str] = []
    files, spent = _files(skill), 0
    for name in islice(files, MAX_LISTED):
        if (spent := spent + replies.cost(name) + 1) > LISTING_CHARS:
            return names, True
        names.append(name)
    return names, next(files, None) is not None


def _files(skill: Skill) -> Iterator[str]:
    """Those that a read would give, upper levels first."""
    folders = deque([skill.folder])
    for _ in range(MAX_FOLDERS):
        if not folders:
            return
        folder, entries = folders.popleft(), []
        with suppress(HitchError):
            entries = sorted(folder.children(), key=str)
        folders += (entry for entry in entries if entry.kind is Kind.DIR)
        for entry in entries:
            name = str(entry).removeprefix(skill.folder.prefix)
            with suppress(HitchError):
                if name != FILE and walk(folder, entry.name).kind is Kind.FILE:
                    yield name
