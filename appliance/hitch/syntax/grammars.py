"""Loads tree-sitter's grammars, and finds the definitions in a source file."""

import re
from bisect import bisect_left
from collections import deque
from functools import cache
from importlib import import_module

from tree_sitter import Language, Node, Parser, Query, QueryCursor, Tree

from hitch.syntax.languages import DEFINITIONS, needs_tree

MAX_SYMBOLS = 10_000
NAME_CHARS = 120
KEPT_TREES = 4

# The fields of `client.Symbol`.
SymbolRow = tuple[str, int, int, int, int, int, int, bool]

# One of these nodes can define several names, none of which is inside another.
_HAVE_SIBLINGS = ("const_spec", "var_spec", "field_declaration", "declaration")
_VARIABLES = (*_HAVE_SIBLINGS, "assignment", "const_item", "static_item", "preproc_def")
_IMPORT = re.compile(rb"require\(|await import\(")
_WORD = re.compile(rb"[A-Za-z_]\w{2,}")

# The language, source and tree of the latest valid files, since a patch often follows a read.
_RECENT: deque[tuple[str, bytes, Tree]] = deque(maxlen=KEPT_TREES)


@cache
def load_grammar(language: str) -> Language:
    if language in ("typescript", "tsx"):
        return Language(getattr(import_module("tree_sitter_typescript"), f"language_{language}")())
    return Language(import_module(f"tree_sitter_{language}").language())


@cache
def compile_query(language: str, text: str) -> Query:
    return Query(load_grammar(language), text)


def parse(language: str, source: bytes) -> Node:
    # Some grammars need the last line to end.
    tree = _take_tree(language, source) or Parser(load_grammar(language)).parse(source + b"\n")
    _keep_if_valid(language, source, tree)
    return tree.root_node


def is_still_valid(language: str, before: bytes, after: bytes) -> bool:
    """Parses only what changed, if the old tree is at hand. False means that it is not known."""
    old = _take_tree(language, before)
    if old is None:
        return False
    start, kept = measure_common_ends(before, after)
    places = ((before, start), (before, len(before) - kept), (after, len(after) - kept))
    points = ((text.count(b"\n", 0, at), at - text.rfind(b"\n", 0, at) - 1) for text, at in places)
    old.edit(*(at for _, at in places), *points)  # type: ignore[arg-type]
    tree = Parser(load_grammar(language)).parse(after + b"\n", old)
    _keep_if_valid(language, after, tree)
    return not tree.root_node.has_error


def measure_common_ends(old: bytes, new: bytes) -> tuple[int, int]:
    """Returns how many bytes two texts share at their start, and how many more at their end."""
    sizes = range(1, min(len(old), len(new)) + 1)
    start = bisect_left(sizes, True, key=lambda size: old[:size] != new[:size])
    sizes = sizes[: len(sizes) - start]
    return start, bisect_left(sizes, True, key=lambda size: old[-size:] != new[-size:])


def find_symbols(language: str, source: bytes) -> list[SymbolRow] | None:
    """Returns the definitions in the order of the file, or None if there are too many."""
    cursor = QueryCursor(compile_query(language, DEFINITIONS[language]))
    found: dict[int, tuple[Node, Node, dict[str, list[Node]]]] = {}
    for _, captures in cursor.matches(parse(language, source)):
        name = captures["name"][0] if "name" in captures else _find_name(captures["declarator"][0])
        is_import = "value" in captures and _IMPORT.match(source, captures["value"][0].start_byte)
        if not is_import and not name.is_missing:
            node = (captures.get("definition") or captures["scope"])[0]
            found[name.start_byte] = node, name, captures
    if len(found) > MAX_SYMBOLS:
        return None
    rows: list[SymbolRow] = []
    around: list[tuple[int, int]] = []  # The index and last byte of each enclosing definition.
    for node, name, captures in sorted(found.values(), key=lambda each: each[0].start_byte):
        while around and around[-1][1] < node.end_byte + (node.type in _HAVE_SIBLINGS):
            around.pop()
        parent = around[-1][0] if around else -1
        parts = [_spell(source, each) for each in (*captures.get("owner", ()), name)]
        qualified = ".".join([rows[parent][0], *parts] if around else parts)[-NAME_CHARS:]
        line, column = name.start_point
        place = (0, 0, 0) if "scope" in captures else (line + 1, column, name.end_point[1])
        first, last = _find_lines(node)
        rows.append((qualified, first, last, parent, *place, first == last and _is_variable(node)))
        if node.type != "type_definition":  # `typedef struct a {} b` does not define b.a.
            around.append((len(rows) - 1, node.end_byte))
    return rows


def summarize(language: str, source: bytes) -> tuple[list[str], str]:
    """Returns the names that a file defines at its top level, and all the words in it."""
    rows = find_symbols(language, source) or []
    names = dict.fromkeys(row[0] for row in rows if row[3] < 0 and row[4])
    return list(names), b" ".join(set(_WORD.findall(source))).decode()


def _take_tree(language: str, source: bytes) -> Tree | None:
    tree = next((tree for *key, tree in _RECENT if key == [language, source]), None)
    if tree:
        _RECENT.remove((language, source, tree))
    return tree


def _keep_if_valid(language: str, source: bytes, tree: Tree) -> None:
    if needs_tree(language, source) and not tree.root_node.has_error:
        _RECENT.appendleft((language, source, tree))


def _is_variable(node: Node) -> bool:
    if node.type != "variable_declarator":
        return node.type in _VARIABLES
    value = node.child_by_field_name("value")
    return not (value and ("function" in value.type or value.type == "class"))


def _find_name(declarator: Node) -> Node:
    """Returns the name inside a declarator of C, such as `*(*name)(int)`."""
    while declarator.type.endswith("_declarator") and declarator.named_children:
        declarator = declarator.child_by_field_name("declarator") or declarator.named_children[-1]
    return declarator


def _spell(source: bytes, name: Node) -> str:
    """Returns a name on one line, without type arguments or a pointer's mark."""
    text = source[name.start_byte : name.end_byte][: 4 * NAME_CHARS].decode(errors="replace")
    if "operator" not in text:
        text = re.sub(r"(?s)(?<=\w)(<.*>|\[.*\])", "", text).lstrip("*&")
    return " ".join(text.split()).replace("::", ".")


def _find_lines(node: Node) -> tuple[int, int]:
    """Returns the first and last line of a definition, with its decorators."""
    row, column = node.end_point
    if node.type in ("function_definition", "class_definition"):
        outer = node.parent
        if outer and outer.type in ("decorated_definition", "template_declaration"):
            node = outer
    return node.start_point[0] + 1, row + bool(column)
