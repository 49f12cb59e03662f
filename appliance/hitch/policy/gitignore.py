"""Translates one pattern in .gitignore syntax to a regular expression.

The expression is for `fullmatch` on the path of one entry, which ends in a slash if the entry is a
folder. It matches the entries that the pattern names, and not what lies below them.

A naive translation tries every position for every wildcard. That takes the path's length to the
power of their number, and stops every thread meanwhile. But the first position that fits what lies
between two wildcards is as good as any later one. So each wildcard but the last is a lazy match in
an atomic group, `(?>...)`, which is never tried again.

Digests of these expressions are stored with build output and dependencies. Another spelling, even
of the same meaning, would discard all of those.
"""

import re

# The start of an expression that matches at any depth.
ANY_FOLDER = "^(?:.+/)?"
# The end of an expression that matches files as well as folders.
FILE_OR_FOLDER = "(?:/|$)"
ANY_CHARACTER = "[^/]"

# An escaped character, a class, or any other character. A `]` that comes first is in the class.
_TOKEN = re.compile(r"\\(?P<escaped>.)|\[(?P<negated>[!^]?+)(?P<members>\]?+[^\]]*)\]|.", re.S)


class _BrokenClass(Exception):
    """A character class is not closed. Git lets such a pattern match nothing."""


def to_regex(pattern: str) -> str | None:
    """Returns the expression for a pattern, whose `!` is ignored, or None if it matches nothing.

    Raises ValueError for a lone `!`, and for a backslash that escapes nothing.
    """
    if pattern in ("", "/") or pattern.startswith("#"):
        return None
    try:
        regex = _translate_path(pattern.removeprefix("!"))
        if "[" in pattern:
            re.compile(regex)
    except (_BrokenClass, re.error):  # The second is for a range such as `[z-a]`.
        return None
    except ValueError as error:
        raise ValueError(f"Invalid git pattern: {pattern!r}") from error
    return regex


def _translate_path(pattern: str) -> str:
    if not pattern:
        raise ValueError("there is no pattern")
    if pattern == "/":
        return "/"
    ending = "/" if pattern.endswith("/") else FILE_OR_FOLDER
    first, *others = _split_at_double_stars(_split_names(pattern))
    # The runs of names that follow a `**`, each name with the slash before it.
    runs = ["".join(f"/{_translate_name(name)}" for name in run) for run in others]
    if first:
        regex = "^" + "/".join(map(_translate_name, first))
    else:
        regex = ANY_FOLDER + runs.pop(0).removeprefix("/")
    for run in runs[:-1]:
        regex += f"(?>(?:/.+?)??{run}(?=/))"
    if runs:
        regex += f"(?:/.+)?{runs[-1]}"
    return regex + ending


def _split_names(pattern: str) -> list[str]:
    """Returns the names from the root down. The last one is never a bare wildcard."""
    names = pattern.removesuffix("/").split("/")
    if len(names) == 1:
        names.insert(0, "**")  # With no slash before its end, a pattern matches at any depth.
    elif not names[0]:
        del names[0]
    # A wildcard at the end stands for the entry's own name, which has at least one character.
    if names[-1] == "**":
        names.append("?*")
    elif names[-1] == "*":
        names[-1] = "?*"
    return names


def _split_at_double_stars(names: list[str]) -> list[list[str]]:
    """Returns the runs of names between the `**`. Only the first run can be empty."""
    runs: list[list[str]] = [[]]
    for name in names:
        if name != "**":
            runs[-1].append(name)
        elif runs[-1] or len(runs) == 1:
            runs.append([])
    return runs


def _translate_name(name: str) -> str:
    if name == "*":
        return f"{ANY_CHARACTER}+"
    # What stands before, between and after the stars.
    pieces = [""]
    for token in _TOKEN.finditer(name):
        if token[0] == "*":
            pieces.append("")
        else:
            pieces[-1] += _translate_token(token)
    regex, *after_stars = pieces
    for piece in after_stars[:-1]:
        regex += f"(?>{ANY_CHARACTER}*?{piece})"
    if after_stars:
        regex += f"{ANY_CHARACTER}*{after_stars[-1]}"
    return regex


def _translate_token(token: re.Match[str]) -> str:
    if token["members"]:
        members = token["members"].replace("\\", "\\\\")
        return f"[^{members}]" if token["negated"] else f"[{members}]"
    if token[0] == "[":
        raise _BrokenClass
    if token[0] == "\\":
        raise ValueError("a backslash ends a name")
    return ANY_CHARACTER if token[0] == "?" else re.escape(token["escaped"] or token[0])
