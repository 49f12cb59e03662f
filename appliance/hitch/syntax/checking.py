"""Finds the syntax errors that a new version of a file has, and the old one did not.

A grammar rejects some valid code: macros, and syntax that is newer than it. A false alarm makes a
model rewrite working code, so where the grammar is in doubt, nothing is reported.
"""

import json
import re
import symtable
from collections import Counter
from collections.abc import Iterator

from tree_sitter import Node, QueryCursor

from hitch.syntax.grammars import compile_query, is_still_valid, measure_common_ends, parse

MAX_FILE_ERRORS = 3
MESSAGE_CHARS = 120

# A line number and a message.
Finding = tuple[int, str]

_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_BRACKET_QUERY = '["(" ")" "[" "]" "{" "}"] @bracket'
_TEMPLATE_QUERY = '"${" @bracket'
# What may be a macro, a compiler's extension or a directive.
_MACRO = re.compile(rb"\b[A-Z][A-Z0-9_]{2,}\b|\b_[_A-Z]|\w_[A-Z]{2}|^\s*#|\bva_arg\b", re.MULTILINE)
# What Python has gained since 3.11: type parameters, freer f-strings, t-strings, `except A, B`.
_NEWER_PYTHON = re.compile(
    rb"""\b(def|class)\s+\w+\[|^\s*(type|lazy)\s+\w|\b[rR]?[fFtT][rR]?["']|^\s*except\b.*,"""
)
_PYTHON_HEADER = re.compile(rb"\n(    )?(?:async def|def|class) ")


def find_new_errors(language: str, before: bytes, after: bytes) -> list[Finding]:
    if language == "json":
        return [] if before and _check_json(before) else _check_json(after)
    if language == "python":
        part = _cut_changed_python(before, after)
        error = _check_python(after) if part is None or _check_python(part) else None
        if error is None:
            return []
        if not _check_python(before) and not _may_be_newer_python(error, after):
            return [(error.lineno or 1, error.msg[:MESSAGE_CHARS])]
    elif is_still_valid(language, before, after):
        return []
    new = parse(language, after)
    if not new.has_error:
        return []
    old, lines = parse(language, before), after.split(b"\n")
    old_lines = before.split(b"\n")
    pairs = enumerate(zip(old_lines, lines, strict=False))
    changed = next((row for row, (a, b) in pairs if a != b), min(len(old_lines), len(lines)) - 1)
    known = Counter(_identify(node, old_lines) for node in _find_error_nodes(old))
    nodes = list(_find_error_nodes(new))
    fresh = [node for node in nodes if _identify(node, lines) not in known]
    is_c = language in ("c", "cpp")
    if (is_c or old.has_error) and not _unbalances(language, old, new):
        if len(nodes) <= known.total():
            return []
        fresh = [node for node in fresh if _is_missing_semicolon(node, lines)]
    last = len(lines) - (not lines[-1])
    found = dict(_describe(node, after, changed if before else 0, last) for node in fresh)
    return sorted(found.items())[:MAX_FILE_ERRORS]


def _check_json(source: bytes) -> list[Finding]:
    try:
        json.loads(source.decode(errors="replace"))
    except (ValueError, RecursionError) as error:
        return [(getattr(error, "lineno", 1), getattr(error, "msg", "It is not JSON"))]
    return []


def _check_python(source: bytes) -> SyntaxError | None:
    """Asks Python's own parser, which runs nothing. Tree-sitter lets wrong indentation pass."""
    try:
        # Twice as fast as `ast.parse`, which makes an object of every node.
        symtable.symtable(source.decode(errors="replace"), "<patch>", "exec")
    except SyntaxError as error:
        return error
    return None


def _cut_changed_python(before: bytes, after: bytes) -> bytes | None:
    """Returns the functions around the change, as a module that is valid only if the change is."""
    start, kept = measure_common_ends(before, after)
    end = len(after) - kept
    headers = list(_PYTHON_HEADER.finditer(after, 0, after.rfind(b"\n", 0, start) + 1))
    if not headers:
        return None
    first, following = headers[-1], _PYTHON_HEADER.search(after, end)
    if any(after.count(quotes, 0, first.start()) % 2 for quotes in (b'"""', b"'''")):
        return None  # The header may be inside a string.
    part = after[first.start() : following.start() if following else None]
    # The next header needs its block to be open, and may have a decorator above it.
    closing = following[0] + b"_(): pass" if following else b""
    return (b"class _:" if first[1] else b"") + part + closing


def _may_be_newer_python(error: SyntaxError, source: bytes) -> bool:
    if isinstance(error, IndentationError):
        return False
    lines = source.splitlines()[(error.lineno or 1) - 1 : error.end_lineno or error.lineno]
    return "f-string" in error.msg or any(map(_NEWER_PYTHON.search, lines))


def _find_error_nodes(root: Node) -> Iterator[Node]:
    """Yields the innermost nodes that have an error, in the order of the file."""
    stack = [root] if root.has_error else []
    while stack:
        node = stack.pop()
        inner = [child for child in node.children if child.has_error]
        stack += reversed(inner)
        if not inner:
            yield node


def _identify(node: Node, lines: list[bytes]) -> tuple[str, bytes]:
    """Returns what an error keeps when lines are added above it."""
    return node.type, lines[min(node.start_point[0], len(lines) - 1)].strip()


def _unbalances(language: str, old: Node, new: Node) -> bool:
    """Returns whether more brackets are unmatched than before, which a macro seldom explains."""
    return _count_unmatched(language, new) > _count_unmatched(language, old)


def _count_unmatched(language: str, root: Node) -> int:
    has_templates = language in ("javascript", "typescript", "tsx")
    query = compile_query(language, _BRACKET_QUERY + _TEMPLATE_QUERY * has_templates)
    nodes = QueryCursor(query).captures(root).get("bracket", ())
    counts = Counter(node.type[-1] for node in nodes if not node.is_missing)
    return sum(abs(counts[left] - counts[right]) for left, right in _BRACKETS.items())


def _is_missing_semicolon(node: Node, lines: list[bytes]) -> bool:
    """Returns whether a line lacks its semicolon, with no macro in sight to account for that."""
    row, column = node.start_point
    if not node.is_missing or node.type != ";" or row >= len(lines) or lines[row][column:].strip():
        return False
    line, following = lines[row], b"".join(lines[row + 1 : row + 2])
    is_indented = len(following) - len(following.lstrip()) > len(line) - len(line.lstrip())
    if line.rstrip().endswith(b")") and (is_indented or following.lstrip().startswith(b"{")):
        return False  # A loop such as `list_for_each(item, list)`.
    first = node.parent.start_point[0] if node.parent else row
    return not _MACRO.search(b"\n".join(lines[first : row + 2]))


def _describe(node: Node, source: bytes, changed_row: int, last_line: int) -> Finding:
    first, last = node.start_point[0], node.end_point[0]
    # An error can span the whole file. The first changed line is then the better guess.
    line = min((changed_row if first < changed_row <= last else first) + 1, max(last_line, 1))
    if node.is_missing:
        return line, f"missing {node.type}" if node.is_named else f"missing `{node.type}`"
    if first < last:
        return line, f"invalid syntax in lines {first + 1} to {min(last + 1, last_line)}"
    text = source[node.start_byte : node.end_byte][: MESSAGE_CHARS // 2].decode(errors="replace")
    return line, f"invalid syntax at `{text}`"
