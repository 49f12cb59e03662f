"""Parses and formats a memory: a Markdown file with an optional YAML header.

A memory's id is its file's path without `.md`: `NAME`, or `DRAWER/ITEM`.
"""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from hitch.common.errors import Code, HitchError
from hitch.common.front_matter import split_front_matter

SUFFIX = ".md"
MAX_NAME_BYTES = 200

_NAME = re.compile(r"(?!\.)[^/\\\x00-\x1f\x7f-\x9f\ud800-\udfff]+")

VERSION = 1
MAX_FILE_BYTES = 64 * 1024
MAX_HEADER_CHARS = 4000
MAX_TITLE_CHARS = 200
MAX_LABEL_CHARS = 60
MAX_TAGS = 20

_HEADING = re.compile(r"#+[ \t]+(\S.*)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def _check_prose(text: str) -> str:
    if "\0" in text or not text.strip():
        raise ValueError("give some text, with no NUL in it")
    return text


Prose = Annotated[str, Field(max_length=MAX_FILE_BYTES), AfterValidator(_check_prose)]


def _check_line(text: str) -> str:
    return _check_prose(one_line(text))


Title = Annotated[str, Field(max_length=MAX_TITLE_CHARS), AfterValidator(_check_line)]
Label = Annotated[str, Field(max_length=MAX_LABEL_CHARS), AfterValidator(_check_line)]
Tags = Annotated[list[Label], Field(max_length=MAX_TAGS)]


def _check_day(text: str) -> str:
    return date.fromisoformat(text).isoformat()


Day = Annotated[str, Field(max_length=32), AfterValidator(_check_day)]


class MemoryHeader(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    title: Title | None = None
    chapter: Label | None = None
    date: Day | None = None
    tags: Tags = []

    @field_validator("tags", mode="before")
    @classmethod
    def _split_tags(cls, tags: object) -> object:
        return [tag for tag in tags.split(",") if tag.strip()] if isinstance(tags, str) else tags


@dataclass(frozen=True, slots=True)
class Memory:
    id: str
    title: str
    chapter: str
    date: str
    tags: tuple[str, ...]
    content: str
    # The file's modification time, in seconds since the epoch.
    modified: float


def join_id(*untrusted_names: str) -> str:
    for name in untrusted_names:
        if not _NAME.fullmatch(name) or len(name.encode()) > MAX_NAME_BYTES:
            message = f"{name[:80]!r} cannot name a memory or a drawer."
            hint = f"Use up to {MAX_NAME_BYTES} bytes, with no slash, control or leading dot."
            raise HitchError(Code.INVALID_ARGUMENTS, message, hint)
    return "/".join(untrusted_names)


def check_id(untrusted_id: str) -> str:
    return join_id(*untrusted_id.split("/", 1))


def drawer_of(memory_id: str) -> str:
    """Returns the memory's drawer, or an empty string if it is in none."""
    return memory_id.rpartition("/")[0]


def is_memory_path(path: str) -> bool:
    """Ignores hidden files, which editors keep beside the file that is open."""
    return path.endswith(SUFFIX) and not any(name.startswith(".") for name in path.split("/"))


def printable_id(untrusted_id: str) -> str:
    """Makes an id safe for JSON, since a file's name need not be UTF-8."""
    return untrusted_id.encode(errors="replace").decode()


def one_line(text: str) -> str:
    return " ".join(_CONTROL.sub(" ", text).split())


def today() -> str:
    return datetime.now(UTC).date().isoformat()


def format_memory(header: MemoryHeader, content: str) -> bytes:
    fields = {"version": VERSION, **header.model_dump(exclude_defaults=True)}
    front_matter = yaml.safe_dump(
        fields, allow_unicode=True, sort_keys=False, width=MAX_HEADER_CHARS
    )
    return f"---\n{front_matter}---\n\n{content.rstrip()}\n".encode()


def parse_memory(memory_id: str, data: bytes, modified: float = 0) -> Memory:
    """Parses a memory's file. Every header key has a default, so plain Markdown works too."""
    header, content = _split_header(_decode(data))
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


def _decode(data: bytes) -> str:
    try:
        text = require_size(data).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _invalid("It is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise _invalid("It holds a NUL, so it is not UTF-8 text. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text)


def _split_header(text: str) -> tuple[MemoryHeader, str]:
    try:
        front, body = split_front_matter(text, strict=True)
    except ValueError as error:
        raise _invalid("Its header has no closing `---` line.") from error
    header = MemoryHeader() if front is None else _parse_header(front)
    if not body.strip():
        raise _invalid("It has no text.")
    return header, body.lstrip("\n").rstrip()


def _parse_header(text: str) -> MemoryHeader:
    fields = _load_yaml(text)
    if (version := fields.pop("version", str(VERSION))) != str(VERSION):
        found = version[:20] if isinstance(version, str) else "?"
        raise _invalid(f"It has format {found}, and this hitch reads {VERSION}. Upgrade hitch.")
    try:
        return MemoryHeader.model_validate({key: value for key, value in fields.items() if value})
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            problem = f"not one of {', '.join(MemoryHeader.model_fields)}"
        raise _invalid(f"In its header, {str(first['loc'][0])[:40]!r}: {problem}.") from error


def _load_yaml(text: str) -> dict[str, Any]:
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
