"""Policy files as text, and errors that point into them."""

import difflib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from hitch.errors import Code, HitchError

MAX_FILE_BYTES = 64 * 1024

Location = Sequence[str | int]


def invalid(file: str, line: int | None, problem: str) -> HitchError:
    place = f"{file}, line {line}" if line else file
    return HitchError(
        Code.POLICY_INVALID,
        f"{place}: {problem.rstrip('.')}" + ("" if problem.endswith("?") else "."),
        "The owner has to correct that file. hitch never acts on a part of it.",
    )


def read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise invalid(str(file), None, f"cannot be read ({error.strerror})") from error


def decode(file: str, data: bytes) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise invalid(file, None, f"larger than {MAX_FILE_BYTES // 1024} KiB")
    text = data.decode("utf-8-sig", errors="replace")
    for number, line in enumerate(text.splitlines(), start=1):
        if "\0" in line or "\ufffd" in line:
            raise invalid(file, number, "not UTF-8 text; save the file as UTF-8")
    return text


def mismatch(
    file: str,
    error: ValidationError,
    model: type[BaseModel],
    line_of: Callable[[Location], int | None],
) -> HitchError:
    """The first thing wrong with a file, and for an unknown key the nearest valid one."""
    first = error.errors()[0]
    location = first["loc"]
    key = ".".join(part for part in location if isinstance(part, str) and part != "[key]")
    if location and isinstance(location[-1], int):
        # Its position counts inherited items too, so an item of a list is found by its text.
        location = (*location[:-1], str(first["input"]))
    if first["type"] != "extra_forbidden":
        problem = first["msg"].removeprefix("Value error, ").replace("a valid tuple", "a list")
        return invalid(file, line_of(location), f"{key}: {problem}" if key else problem)
    section: Any = model
    for part in location[:-1]:
        section = section.model_fields[part].annotation
    keys = [field.alias or name for name, field in section.model_fields.items()]
    (nearest,) = difflib.get_close_matches(str(location[-1]), keys, n=1, cutoff=0)
    return invalid(file, line_of(location), f"unknown key {key!r}; did you mean {nearest!r}?")
