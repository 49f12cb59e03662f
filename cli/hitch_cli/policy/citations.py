"""Finding the file and the line of a rule."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal

from hitch.bundle import BUNDLE
from hitch.policy import narrowing, source
from hitch.policy.patterns import compiled, literal
from hitch.policy.sheet import Sheet
from hitch.policy.spelling import check_pattern, check_restriction
from hitch.values import Value
from hitch_cli.policy.sources import Sources

Origin = Literal["built-in", "owner", "team", "workspace", "flag"]


class Citation(Value):
    origin: Origin
    rule: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = f": {self.file}, line {self.line}" if self.file else ""
        return f"{self.rule}  ({self.origin}{place})"


# A pattern as the matcher has it, and where it stands.
Listed = list[tuple[str, Citation]]


def own_sheets(sources: Sources) -> list[tuple[Origin, Sheet]]:
    return [
        ("built-in" if Path(sheet.file).parent == BUNDLE / "policies" else "owner", sheet)
        for sheet in sources.sheets
    ]


def team_sheets(sources: Sources) -> list[tuple[Origin, Sheet]]:
    return [("team", each.sheet) for each in sources.ceilings]


def stated(origin: Origin, sheet: Sheet, *location: str) -> Citation:
    rule = f"{'.'.join(location)}: {sheet.get(*location)}"
    return Citation(origin=origin, rule=rule, file=sheet.file, line=sheet.line(location))


def patterns(sheets: Iterable[tuple[Origin, Sheet]], key: str, *below: str) -> Listed:
    found, check = [], check_pattern if key.startswith("allow") else check_restriction
    for origin, sheet in sheets:
        for text in sheet.get("paths", key, *below) or ():
            rule, line = f"paths.{key}: {text}", sheet.line(["paths", key, *below, text])
            pattern = literal(text) if key == "allow_committed_in" else check(text)
            found.append((pattern, Citation(origin=origin, rule=rule, file=sheet.file, line=line)))
    return found


def ignored(origin: Origin, folder: Path) -> Listed:
    if not os.path.lexists(file := folder / narrowing.IGNORE):
        return []
    place = str(folder) if origin == "workspace" else None
    lines = enumerate(narrowing.ignored(str(file), source.read(file), place), start=1)
    return [(p, Citation(origin=origin, rule=p, file=str(file), line=line)) for line, p in lines]


def configured(origin: Origin, folder: Path) -> Iterator[tuple[str, Citation]]:
    """The tier that a folder's .c2c.json sets, if it sets one."""
    if os.path.lexists(file := folder / narrowing.CONFIG):
        data = source.read(file)
        if tier := narrowing.config(str(file), data).chatgpt_mode:
            line = narrowing.line_of(source.decode(str(file), data), ["chatgptMode"])
            rule = f"chatgptMode: {tier}"
            yield tier, Citation(origin=origin, rule=rule, file=str(file), line=line)


def recast(listed: Listed, how: Callable[[str], Iterable[str]]) -> Listed:
    return [(new, citation) for pattern, citation in listed for new in how(pattern)]


def deciding(listed: Listed, path: str, is_dir: bool) -> Iterator[tuple[bool, Citation]]:
    """The last pattern to match this very entry, if any does."""
    for pattern, citation in reversed(listed):
        if (verdict := compiled((pattern,)).decides(path, is_dir)) is not None:
            yield verdict, citation
            return


def matching(listed: Listed, path: str, is_dir: bool) -> list[Citation]:
    return [citation for verdict, citation in deciding(listed, path, is_dir) if verdict]


def covering(listed: Listed, path: str, is_dir: bool) -> list[Citation]:
    """What matches the entry, or a folder above it."""
    above = [str(folder) for folder in Path(path).parents if folder.parts]
    entries = [*((folder, True) for folder in reversed(above)), (path, is_dir)]
    return [citation for entry in entries for citation in matching(listed, *entry)]
