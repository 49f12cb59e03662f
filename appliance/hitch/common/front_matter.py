"""Splits the YAML front matter off a Markdown file."""

import re

_OPENING = re.compile(r"\s*---[ \t]*(?=\n)")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.M)
_STRICT_OPENING = re.compile(r"\n*---[ \t]*$", re.M)
_STRICT_CLOSING = re.compile(r"^---[ \t]*$", re.M)


def split_front_matter(text: str, *, strict: bool = False) -> tuple[str | None, str]:
    """Returns the front matter, or None if `text` has none, and the body.

    The front matter keeps the file's line numbers, for errors. Unless `strict`, its first `---` may
    be indented, and `...` may end it. Raises ValueError if nothing ends it.
    """
    if not (opening := (_STRICT_OPENING if strict else _OPENING).match(text)):
        return None, text
    if not (closing := (_STRICT_CLOSING if strict else _CLOSING).search(text, opening.end())):
        raise ValueError("the front matter has no end")
    front = "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]
    return front, text[closing.end() :].lstrip("\n")
