"""One memory, and the Markdown file that it is."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from hitch.errors import Code, HitchError
from hitch.toolsets.memory.names import drawer_of

VERSION = 1
MAX_FILE_BYTES = 64 * 1024
MAX_HEADER_CHARS = 4000
MAX_TITLE_CHARS = 200
MAX_LABEL_CHARS = 60
MAX_TAGS = 20

_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
_HEADING = re.compile(r"#+[ \t]+(\S.*)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def one_line(text: str) -> str:
    return " ".join(_CONTROL.sub(" ", text).split())


def _prose(text: str) -> str:
    if "\0" in text or not text.strip():
        raise ValueError("give some text, with no NUL in it")
    return text


def _line(text: str) -> str:
    return _prose(one_line(text))


def _day(text: str) -> str:
    return date.fromisoformat(text).isoformat()


Prose = Annotated[str, Field(max_length=MAX_FILE_BYTES), AfterValidator(_prose)]
Title = Annotated[str, Field(max_length=MAX_TITLE_CHARS), AfterValidator(_line)]
Label = Annotated[str, Field(max_length=MAX_LABEL_CHARS), AfterValidator(_line)]
Tags = Annotated[list[Label], Field(max_length=MAX_TAGS)]
Day = Annotated[str, Field(max_length=32), AfterValidator(_day)]


class Header(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    title: Title | None = None
    chapter: Label | None = None
    date: Day | None = None
    tags: Tags = []

    @field_validator("tags", mode="before")
    @classmethod
    def _listed(cls, tags: object) -> object:
        return [tag for tag in tags.split(",") if tag.strip()] if isinstance(tags, str) else tags


@dataclass(frozen=True, slots=True)
class Memory:
    id: str
    title: str
    chapter: str
    date: str
    tags: tuple[str, ...]
    content: str
    # Of its file, in seconds since the epoch.
    modified: float


def today() -> str:
    return datetime.now(UTC).date().isoformat()


def written(header: Header, content: str) -> bytes:
    fields = {"version": VERSION, **header.model_dump(exclude_defaults=True)}
    top = yaml.safe_dump(fields, allow_unicode=True, sort_keys=False, width=MAX_HEADER_CHARS)
    return f"---\n{top}---\n\n{content.rstrip()}\n".encode()


def parsed(memory_id: str, data: bytes, modified: float = 0) -> Memory:
    """Whatever the header leaves out has a default, so plain Markdown is a memory too."""
    header, content = _parts(_decoded(data))
    heading = _HEADING.match(content)
    drawer, name = drawer_of(memory_id), memory_id.rpartition("/")[2]
    return Memory(
        id=memory_id,
        title=header.title or one_line(heading[1] if heading else name)[:MAX_TITLE_CHARS],
        chapter=header.chapter or drawer or "general",
        date=header.date or datetime.fromtimestamp(modified, UTC).date().isoformat(),
        tags=tuple(header.tags),
        content=content,
        modified=modified,
    )


def require_size(data: bytes) -> bytes:
    if len(data) > MAX_FILE_BYTES:
        message = f"It is larger than {MAX_FILE_BYTES // 1024} KiB."
        raise HitchError(Code.TOO_LARGE, message, "Split it into several memories.")
    return data


def _decoded(data: bytes) -> str:
    try:
        text = require_size(data).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _invalid("It is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise _invalid("It holds a NUL, so it is not UTF-8 text. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text)


def _parts(text: str) -> tuple[Header, str]:
    header = Header()
    if _FENCE.match(text.lstrip("\n")):
        before, *rest = _FENCE.split(text, maxsplit=2)
        if len(rest) < 2:
            raise _invalid("Its header has no closing `---` line.")
        # With the lines before it, so that an error's line is the file's.
        header, text = _header(before + rest[0]), rest[1]
    if not text.strip():
        raise _invalid("It has no text.")
    return header, text.lstrip("\n").rstrip()


def _header(text: str) -> Header:
    fields = _fields(text)
    if (version := fields.pop("version", str(VERSION))) != str(VERSION):
        found = version[:20] if isinstance(version, str) else "?"
        raise _invalid(f"It has format {found}, and this hitch reads {VERSION}. Upgrade hitch.")
    try:
        return Header.model_validate({key: value for key, value in fields.items() if value})
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            problem = f"not one of {', '.join(Header.model_fields)}"
        raise _invalid(f"In its header, {str(first['loc'][0])[:40]!r}: {problem}.") from error


def _fields(text: str) -> dict[str, Any]:
    if len(text) > MAX_HEADER_CHARS:
        raise _invalid(f"Its header is longer than {MAX_HEADER_CHARS:,} characters.")
    try:
        # This loader makes only text, so that `title: no` and `tags: [3.10]` stay as typed.
        fields = yaml.load(text, yaml.CBaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"Line {mark.line + 1}" if mark else "Its header"
        raise _invalid(f"{place} is not YAML. A value with `: ` in it needs quotes.") from error
    if not isinstance(fields, dict):
        raise _invalid("Its header has no keys, such as `title: Releasing`.")
    return fields


def _invalid(problem: str) -> HitchError:
    return HitchError(Code.INVALID_ARGUMENTS, problem, "Correct it, and save it again.")
