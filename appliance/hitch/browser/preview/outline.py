"""A page's accessibility tree as lines of text, and the refs by which its elements are named."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from hitch import replies
from hitch.browser.preview.messages import PAGE_CHARS, Find, clipped

MAX_SNAPSHOT_CHARS = 1_000_000
MATCH_CHARS = 300
FUZZY_LIKENESS = 0.6
_MAX_INDENT = 20
_SHOWN_APART = {"role", "name", "text", "children", "ref", "baseURI"}


@dataclass(frozen=True)
class Node:
    depth: int
    role: str
    # What a person would call it by.
    labels: tuple[str, ...]
    line: str


def nodes(tree: list[Any], name_ref: Callable[[str], str]) -> Iterator[Node]:
    """`tree` is Playwright's. Whatever the page wrote is quoted, so it cannot pass for a ref."""
    stack = [(0, "", each) for each in reversed(tree)]
    while stack:
        depth, around, item = stack.pop()
        found = {"role": "text", "text": item} if isinstance(item, str) else item
        ref = found.get("ref", around)
        is_wrapper = found["role"] == "generic" and not {"name", "text", "cursor"} & found.keys()
        if not is_wrapper:
            labels = tuple(found[key] for key in ("name", "text", "placeholder") if key in found)
            # Bare text, or an option, goes by the element around it.
            yield Node(depth, found["role"], labels, _line(found, name_ref(ref) if ref else ""))
        below = depth if is_wrapper else depth + 1
        stack += [(below, ref, each) for each in reversed(found.get("children", ()))]


def _line(found: dict[str, Any], ref: str) -> str:
    words = [found["role"], *([f"[{ref}]"] if ref else [])]
    if "name" in found:
        words.append(_quoted(found["name"]))
    for key, value in found.items():
        if key not in _SHOWN_APART:
            words.append(key if value is True else f"{key}={_quoted(value)}")
    return " ".join(words) + (f": {_quoted(found['text'])}" if "text" in found else "")


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def text(found: list[Node]) -> str:
    whole = "".join(f"{' ' * min(node.depth, _MAX_INDENT)}{node.line}\n" for node in found)
    if len(whole) > MAX_SNAPSHOT_CHARS:
        return f"{whole[:MAX_SNAPSHOT_CHARS]}\n[The rest is left out. browser_find searches it.]"
    return whole


def page(snapshot: str, offset: int) -> tuple[str, int | None]:
    """Whole lines, unless one alone is too long, and the offset of what follows."""
    part = replies.head(snapshot[offset:], PAGE_CHARS)
    if offset + len(part) >= len(snapshot):
        return part, None
    part = part[: part.rfind("\n") + 1] or part
    return part, offset + len(part)


def matches(found: list[Node], wanted: Find) -> tuple[tuple[str, ...], int]:
    """The best that fit in a reply, and how many there are in all."""
    role = (wanted.role or "").casefold()
    scored = [(_score(node, wanted), node) for node in found if role in ("", node.role)]
    best = [node for score, node in sorted(scored, key=lambda pair: -pair[0]) if score]
    lines, room = [], PAGE_CHARS
    for node in best[: wanted.limit]:
        line = clipped(node.line, MATCH_CHARS)
        if (room := room - replies.cost(line) - 1) < 0:
            break
        lines.append(line)
    return tuple(lines), len(best)


def _score(node: Node, wanted: Find) -> float:
    if not (query := _plain(wanted.query)):
        return 1
    labels = [_plain(label) for label in node.labels]
    if query in labels:
        return 3
    if wanted.match_mode != "exact" and any(query in label for label in labels):
        return 2
    if wanted.match_mode != "fuzzy":
        return 0
    pairs = (SequenceMatcher(None, label, query) for label in labels)
    near = (pair.ratio() for pair in pairs if pair.real_quick_ratio() >= FUZZY_LIKENESS)
    return max((likeness for likeness in near if likeness >= FUZZY_LIKENESS), default=0)


def _plain(label: str) -> str:
    return " ".join(label.casefold().split())
