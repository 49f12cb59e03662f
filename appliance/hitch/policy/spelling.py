"""Reads a pattern as its author meant it, or refuses it with the right spelling.

Git lets a misspelt pattern match nothing. In a deny list, that would leave a secret readable.
"""

import re
from functools import lru_cache

from hitch.policy.patterns import BRACES, fold, path_below, translate

# A byte order mark from a joined file, and the marks that come with text copied from a page.
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u00ad"))
_QUOTED = re.compile('(!?)["\'`\u2018\u201c]([^"`\u201c\u201d]+)["\'`\u2019\u201d]')
_ESCAPED_OR_CLASS = re.compile(r"\\.|\[[^\]]+\]")
_EXTENSIONS = "csv|tsv|sql|sqlite3?|json|ya?ml|toml|ini|xml|txt|pdf|xlsx?|docx?|pem|crt|zip|bak"
_HOME_PATH = re.compile(r"/(home|Users|Volumes|mnt/[a-z])/[^/]+/.")

_MISTAKES = (
    (r"^[-*+\u2022] ", "starts as an item of a list; remove the first two characters"),
    (r"^! ", "has a space after the !; remove it"),
    (
        r"[,;|\t]",
        "looks like several patterns; write each on a line of its own, "
        "or \\ before a separator that is part of the name",
    ),
    (
        r"(\.[A-Za-z]+|[/*]) +\S",
        "looks like several patterns; write each on a line of its own, "
        "with # before a remark, or \\ before a space that is part of the name",
    ),
    (r"^!?\^|\$$", "looks like a regular expression; write a wildcard pattern, as in *.pem"),
    ('^!?["\'\u2018\u201c]|["\u201d]$', "has a stray quotation mark; remove it"),
    (r"\u00a0", "has a no-break space; write ? in its place, which matches any space"),
)


def check_pattern(text: str) -> str:
    """Returns `text` as a pattern. Raises ValueError, with the reason, if it cannot be one."""
    pattern = remove_invisible(text).lstrip()
    if pattern.startswith("#"):
        return pattern
    if quoted := _QUOTED.fullmatch(pattern.rstrip()):
        pattern = quoted[1] + quoted[2]
    pattern = re.sub(r"^(!?)\./", r"\1/", pattern)
    pattern = re.sub(r"/(\.?/)+", "/", pattern)
    if re.match(r"!?(~[\w-]*|\$\w+|\$\{\w+\}|%\w+%|[A-Za-z]:)[/\\]|(.*/)?\.\.(/|$)", pattern):
        raise ValueError(
            f"{pattern} can match nothing; write a relative path, without ~ or .., "
            "as in config/prod.yml"
        )
    if re.search(r"\\[\w.]", pattern.replace("\\\\", "")):
        raise _separator_error(pattern)
    translate(pattern)
    return pattern


@lru_cache(maxsize=1024)
def check_restriction(text: str) -> str:
    """Checks a pattern that denies or protects, where doubt about its meaning is an error too."""
    pattern = check_pattern(text)
    if pattern.startswith("#"):
        raise ValueError(f"{pattern} is a comment; if it is a name, write \\{pattern}")
    if re.search(r"\\[*?\\]", pattern):
        raise _separator_error(pattern)
    bare = _ESCAPED_OR_CLASS.sub("_", pattern.rstrip())
    while BRACES.search(bare):
        bare = BRACES.sub("_", bare)
    for mistake, advice in _MISTAKES:
        if re.search(mistake, bare):
            raise ValueError(f"{pattern} {advice}")
    # No program calls a file `.csv`, so this means the extension.
    pattern = re.sub(rf"(^|/)(?=\.({_EXTENSIONS})$)", r"\1*", pattern, flags=re.I)
    # Git reads `logs/**.txt` as `logs/*.txt`.
    pattern = re.sub(r"(^!?|/)\*\*(?=[^/*])", r"\1**/*", pattern)
    translate(pattern)
    return pattern


def remove_invisible(text: str) -> str:
    return text.translate(_INVISIBLE)


def relative_to_folder(pattern: str, folder: str) -> str | None:
    """Returns a pattern that starts with the absolute path of `folder` as one that starts there."""
    sign, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    rest = path_below(re.sub(r"\\(.)", r"\1", body), folder) if folder != "/" else None
    if rest:
        return f"{sign}/{body.split('/', folder.count('/') + 1)[-1]}"
    # In a folder such as /app, the pattern `/app/` means a subfolder.
    return f"{sign}/*" if rest == "" and folder.count("/") > 1 else None


def looks_absolute(pattern: str, folder: str) -> bool:
    """Returns whether a pattern in `folder` seems to start at the root of a machine."""
    start = folder.split("/")[:3]
    is_nearby = len(start) == 3 and fold(pattern).split("/")[:3] == [*map(fold, start)]
    return is_nearby or bool(_HOME_PATH.match(pattern))


def _separator_error(pattern: str) -> ValueError:
    if re.search(r"^\^|\$$|\.\*\\\.", pattern):
        return ValueError(f"{pattern} looks like a regular expression; write it as in *.pem")
    right = re.sub(r"\\+", "/", pattern)
    return ValueError(f"separate folders with /, not \\: write {right}")
