"""One YAML file of policy: what it states, and on which line."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from hitch.errors import HitchError
from hitch.policy import source

# More than a file can hold without aliases.
MAX_VALUES = 100_000


@dataclass(frozen=True)
class Sheet:
    file: str
    stated: dict[str, Any]
    tree: yaml.Node

    @classmethod
    def read(cls, file: Path) -> Self:
        return cls.of(str(file), source.read(file))

    @classmethod
    def of(cls, file: str, data: bytes) -> Self:
        return cls(file, *_parse(file, source.decode(file, data)))

    def get(self, *location: str) -> Any:
        """None for what the file does not state."""
        found: Any = self.stated
        for key in location:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def line(self, location: source.Location) -> int:
        """Of a key, or of the item of a list that has this text."""
        return _line_of(self.tree, location)

    def invalid(self, location: source.Location, problem: str) -> HitchError:
        return source.invalid(self.file, self.line(location), problem)


def _parse(file: str, text: str) -> tuple[dict[str, Any], yaml.Node]:
    try:
        tree = yaml.compose(text, yaml.SafeLoader)
        if not isinstance(tree, yaml.MappingNode):
            raise source.invalid(file, 1, "expected keys, such as `mode: write`")
        if is_too_large(tree):
            raise source.invalid(file, None, f"its aliases give more than {MAX_VALUES:,} values")
        _refuse_repeats(file, tree)
        _refuse_joined_lines(file, tree)
        return yaml.safe_load(text), tree
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        advice = "patterns that start with * or ! need quotes, and indentation is by spaces"
        raise source.invalid(file, line, f"not YAML: {error.problem} ({advice})") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise source.invalid(file, None, f"not YAML: {error}") from error


def is_too_large(tree: yaml.Node) -> bool:
    """Aliases of aliases let a few lines stand for billions of values."""
    nodes = [tree]
    for node in nodes:
        if isinstance(node, yaml.MappingNode):
            nodes.extend(each for pair in node.value for each in pair)
        elif isinstance(node, yaml.SequenceNode):
            nodes.extend(node.value)
        if len(nodes) > MAX_VALUES:
            return True
    return False


def _refuse_repeats(file: str, tree: yaml.MappingNode) -> None:
    """YAML keeps the last of two `deny:` keys, which would drop the first list in silence."""
    mappings = [tree]
    for mapping in mappings:
        seen: list[object] = []
        for key, value in mapping.value:
            if isinstance(value, yaml.MappingNode):
                mappings.append(value)
            if key.value in seen:
                raise source.invalid(file, key.start_mark.line + 1, f"{key.value!r} is given twice")
            seen.append(key.value)


def _refuse_joined_lines(file: str, tree: yaml.MappingNode) -> None:
    """YAML joins an item that is indented too far to the one above, and neither would match."""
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
                    raise source.invalid(file, line + 1, problem)


def _line_of(node: yaml.Node, location: source.Location) -> int:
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
