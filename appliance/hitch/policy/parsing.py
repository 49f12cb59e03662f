"""Reads one policy file, and makes errors that point to a line of it."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, ValidationError

from hitch.common.errors import Code, HitchError

MAX_FILE_BYTES = 64 * 1024

Location = Sequence[str | int]

# More than a file can hold without aliases.
MAX_VALUES = 100_000


@dataclass(frozen=True)
class PolicyDocument:
    """Holds what one YAML policy file states, and on which lines."""

    file: str
    stated: dict[str, Any]
    tree: yaml.Node

    @classmethod
    def read(cls, file: Path) -> Self:
        return cls.of(str(file), read_policy_file(file))

    @classmethod
    def of(cls, file: str, data: bytes) -> Self:
        return cls(file, *_parse(file, decode_policy_file(file, data)))

    def get(self, *location: str) -> Any:
        """Returns the value at these keys, or None if the file does not state it."""
        found: Any = self.stated
        for key in location:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def line(self, location: Location) -> int:
        """Returns the line number of a key, or of the list item that has this text."""
        return _line_of(self.tree, location)

    def invalid(self, location: Location, problem: str) -> HitchError:
        """Returns an error that points to the line of `location`."""
        return policy_error(self.file, self.line(location), problem)


def policy_error(file: str, line: int | None, problem: str) -> HitchError:
    place = f"{file}, line {line}" if line else file
    return HitchError(
        Code.POLICY_INVALID,
        f"{place}: {problem.rstrip('.')}" + ("" if problem.endswith("?") else "."),
        "The owner has to correct that file. hitch never acts on a part of it.",
    )


def schema_error(
    file: str,
    error: ValidationError,
    model: type[BaseModel],
    line_of: Callable[[Location], int | None],
) -> HitchError:
    """Returns an error for a file's first fault. For an unknown key, it suggests the nearest."""
    first = error.errors()[0]
    location = first["loc"]
    key = ".".join(part for part in location if isinstance(part, str) and part != "[key]")
    if location and isinstance(location[-1], int):
        # Its position counts inherited items too, so an item of a list is found by its text.
        location = (*location[:-1], str(first["input"]))
    if first["type"] != "extra_forbidden":
        problem = first["msg"].removeprefix("Value error, ").replace("a valid tuple", "a list")
        return policy_error(file, line_of(location), f"{key}: {problem}" if key else problem)
    section: Any = model
    for part in location[:-1]:
        section = section.model_fields[part].annotation
    keys = [field.alias or name for name, field in section.model_fields.items()]
    (nearest,) = difflib.get_close_matches(str(location[-1]), keys, n=1, cutoff=0)
    return policy_error(file, line_of(location), f"unknown key {key!r}; did you mean {nearest!r}?")


def read_policy_file(file: Path) -> bytes:
    """Reads one byte more than the limit at most, so that decoding can refuse a large file."""
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise policy_error(str(file), None, f"cannot be read ({error.strerror})") from error


def decode_policy_file(file: str, data: bytes) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise policy_error(file, None, f"larger than {MAX_FILE_BYTES // 1024} KiB")
    text = data.decode("utf-8-sig", errors="replace")
    for number, line in enumerate(text.splitlines(), start=1):
        if "\0" in line or "\ufffd" in line:
            raise policy_error(file, number, "not UTF-8 text; save the file as UTF-8")
    return text


def is_too_large(tree: yaml.Node) -> bool:
    """Returns whether YAML expands to too many values. Nested aliases can give billions."""
    nodes = [tree]
    for node in nodes:
        if isinstance(node, yaml.MappingNode):
            nodes.extend(each for pair in node.value for each in pair)
        elif isinstance(node, yaml.SequenceNode):
            nodes.extend(node.value)
        if len(nodes) > MAX_VALUES:
            return True
    return False


def _parse(file: str, text: str) -> tuple[dict[str, Any], yaml.Node]:
    try:
        tree = yaml.compose(text, yaml.SafeLoader)
        if not isinstance(tree, yaml.MappingNode):
            raise policy_error(file, 1, "expected keys, such as `mode: write`")
        if is_too_large(tree):
            raise policy_error(file, None, f"its aliases give more than {MAX_VALUES:,} values")
        _refuse_repeats(file, tree)
        _refuse_joined_lines(file, tree)
        return yaml.safe_load(text), tree
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        advice = "patterns that start with * or ! need quotes, and indentation is by spaces"
        raise policy_error(file, line, f"not YAML: {error.problem} ({advice})") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise policy_error(file, None, f"not YAML: {error}") from error


def _refuse_repeats(file: str, tree: yaml.MappingNode) -> None:
    """Refuses a repeated key. YAML would keep the last `deny:`, and silently drop the first."""
    mappings = [tree]
    for mapping in mappings:
        seen: list[object] = []
        for key, value in mapping.value:
            if isinstance(value, yaml.MappingNode):
                mappings.append(value)
            if key.value in seen:
                raise policy_error(file, key.start_mark.line + 1, f"{key.value!r} is given twice")
            seen.append(key.value)


def _refuse_joined_lines(file: str, tree: yaml.MappingNode) -> None:
    """Refuses an item that is indented too far. YAML would join it to the one above it."""
    nodes: list[yaml.Node] = [tree]
    for node in nodes:
        if isinstance(node, yaml.MappingNode):
            nodes.extend(value for _, value in node.value)
        elif isinstance(node, yaml.SequenceNode):
            for item in node.value:
                if isinstance(item, yaml.ScalarNode) and item.end_mark.line > item.start_mark.line:
                    line = item.start_mark.line + 1
                    problem = (
                        f"this continues the item of line {line}; write each item on one line, "
                        f'starting with "- " in column {node.start_mark.column + 1}'
                    )
                    raise policy_error(file, line + 1, problem)


def _line_of(node: yaml.Node, location: Location) -> int:
    line = node.start_mark.line
    for part in location:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == part:
                    line, node = key.start_mark.line, value
                    break
        elif isinstance(node, yaml.SequenceNode):
            lines = [item.start_mark.line for item in node.value if item.value == part]
            line = lines[-1] if lines else line
    return line + 1
