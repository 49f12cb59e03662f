"""Parses `.c2c.json` and `.c2cignore`, with which a folder can restrict access but not widen it."""

import json
import re
from functools import lru_cache, partial

import json5
from pydantic import ConfigDict, Field, ValidationError

from hitch.common.values import Value
from hitch.policy import parsing, spelling
from hitch.policy.schema import Tier

CONFIG_FILE = ".c2c.json"
DENY_FILE = ".c2cignore"


class FolderConfig(Value):
    model_config = ConfigDict(validate_by_name=False)

    name: str | None = Field(None, min_length=1, max_length=100)
    chatgpt_mode: Tier | None = None
    max_iterations: int = Field(12, ge=1)
    browser_idle_minutes: float = Field(10, gt=0)
    dispatch_marker: str = "@agent"


@lru_cache(maxsize=256)
def parse_config(file: str, data: bytes) -> FolderConfig:
    text = parsing.decode_policy_file(file, data)
    try:
        # The round trip joins the two escapes of an emoji, which json5 leaves apart.
        parsed = json.loads(json.dumps(json5.loads(text, allow_duplicate_keys=False)))
    except (ValueError, RecursionError) as error:
        line, problem = re.findall(r"(?:<string>:(\d+) )?(.*)", str(error))[0]
        raise parsing.policy_error(file, int(line or 1), f"not JSON: {problem}") from error

    try:
        return FolderConfig.model_validate(parsed)
    except ValidationError as error:
        raise parsing.schema_error(file, error, FolderConfig, partial(line_of, text)) from error


def line_of(text: str, location: parsing.Location) -> int:
    """Returns the line number of a key in a .c2c.json. A comment that mentions it is skipped."""
    key = rf"{re.escape(str(location[0]))}[\"']?\s*:" if location else ""
    for found in re.finditer(rf"({key})|//[^\n]*|/\*.*?\*/", text, re.S):
        if found[1] is not None:
            return text.count("\n", 0, found.start()) + 1
    return 1


@lru_cache(maxsize=256)
def parse_deny_file(file: str, data: bytes, folder: str | None = None) -> tuple[str, ...]:
    """Returns a pattern for each line of a .c2cignore, which is empty for a comment.

    `folder` is where the file is. The one in the home directory applies to every workspace, and has
    none.
    """
    patterns = []
    for number, line in enumerate(parsing.decode_policy_file(file, data).splitlines(), start=1):
        try:
            patterns.append(_read_line(line, folder))
        except ValueError as error:
            raise parsing.policy_error(file, number, str(error)) from error
    return tuple(patterns)


def _read_line(line: str, folder: str | None) -> str:
    # Git would take indentation, or a remark after the pattern, as part of a name. Here that
    # would leave a secret readable in silence.
    text = re.sub(r"(^|(?<!\\)\s+)#.*", "", spelling.remove_invisible(line).lstrip())
    pattern = spelling.check_restriction(text)
    if folder is None or text.startswith("./"):
        return pattern
    if relative := spelling.relative_to_folder(pattern, folder):
        # In a folder such as /app, `/app/x` may just as well be relative. Both are hidden.
        return relative if folder.count("/") > 1 or text[0] == "!" else f"{{{pattern},{relative}}}"
    if spelling.looks_absolute(pattern, folder):
        raise ValueError(
            f"{pattern} is an absolute path outside this file's folder; write it relative to "
            f"that folder, as in config/prod.yml, or as .{pattern} if it is so already"
        )
    return pattern
