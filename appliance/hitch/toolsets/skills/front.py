"""The front matter of a SKILL.md."""

import re
from dataclasses import dataclass

import yaml

from hitch.errors import Code, HitchError
from hitch.policy.sheet import MAX_VALUES, is_too_large

MAX_FRONT_CHARS = 8192
MAX_NAME_CHARS = 200
_OPENING = re.compile(r"\s*---[ \t]*(?=\n)")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.M)


@dataclass(frozen=True)
class Matter:
    name: str
    description: str
    body: str


def parsed(text: str, folder_name: str) -> Matter:
    if not (opening := _OPENING.match(text)):
        raise _broken("it does not start with front matter between two lines of ---")
    closing = _CLOSING.search(text, opening.end())
    if not closing or closing.start() > MAX_FRONT_CHARS:
        raise _broken(f"no line of --- ends its front matter within {MAX_FRONT_CHARS:,} characters")
    # The blank lines keep the file's numbering.
    keys = _keys("\n" * opening[0].count("\n") + text[opening.end() : closing.start()])
    name, description = _text(keys, "name") or folder_name, _text(keys, "description")
    if not description:
        raise _broken("its front matter has no `description`")
    if len(name) > MAX_NAME_CHARS:
        raise _broken(f"its name is longer than {MAX_NAME_CHARS} characters")
    return Matter(name, description, text[closing.end() :].lstrip("\n"))


def _keys(front: str) -> dict[str, yaml.Node]:
    """No value is ever built from the tree, so a tag runs nothing and `name: 010` stays text."""
    try:
        tree = yaml.compose(front, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else "its front matter"
        advice = "text with a colon needs quotes, and indentation is by spaces"
        raise _broken(f"{line} is not YAML: {error.problem} ({advice})") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise _broken("its front matter holds a character that YAML forbids") from error
    except RecursionError as error:
        raise _broken("its front matter is nested too deeply") from error
    if not isinstance(tree, yaml.MappingNode):
        raise _broken("its front matter has no keys, such as `description: ...`")
    if is_too_large(tree):
        raise _broken(f"its aliases give more than {MAX_VALUES:,} values")
    return {key.value: value for key, value in tree.value if isinstance(key, yaml.ScalarNode)}


def _text(keys: dict[str, yaml.Node], key: str) -> str:
    node = keys.get(key)
    if node is None or node.tag.endswith(":null"):
        return ""
    if not isinstance(node, yaml.ScalarNode):
        raise _broken(f"`{key}` in line {node.start_mark.line + 1} is not text; put it in quotes")
    return sendable(" ".join(node.value.split()))


def sendable(text: str) -> str:
    """An escape in YAML, or a folder's name, can give half a surrogate pair."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _broken(cause: str) -> HitchError:
    return HitchError(Code.MANIFEST_INVALID, f"SKILL.md: {cause}.", "Correct that file.")
