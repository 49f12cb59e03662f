"""The one matcher: .gitignore syntax, blind to case and to Unicode normal form."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

MAX_PATTERN_CHARS = 1024
MAX_WILDCARDS = 4

_ANY_FOLDER = "^(?:.+/)?"
_INNER_FOLDERS = "(?:/.+)?"
# A `*`, and what stands between it and the next one in the same name.
_UP_TO_NEXT_STAR = re.compile(r"\[\^/\]\*((?:\[\^/\]|[^/])*?)(?=\[\^/\]\*)")


def fold(text: str) -> str:
    """The spelling under which macOS and Windows would find the same file."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.casefold())


def literal(path: str) -> str:
    """A pattern for exactly this path."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", path)


def floating(pattern: str) -> str:
    """`pattern` at any depth, so that it does not matter which folder is the workspace."""
    sign, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    if "/" in body.rstrip().removesuffix("/") and not body.startswith(("#", "**/")):
        pattern = f"{sign}**/{body.removeprefix('/')}"
    _translate(pattern)
    return pattern


def checked(pattern: str) -> str:
    """`pattern` as its author meant it, or a ValueError that says why it is not one."""
    # Git would let each of these match nothing. Here that leaves a secret readable in silence.
    pattern = re.sub(r"^(!?)\./", r"\1/", pattern.lstrip())
    if pattern.startswith("#"):
        return pattern
    if re.search(r"\\[\w.]", pattern):
        raise ValueError("separate folders with /, not \\")
    if re.match(r"!?(~|\.\.)/", pattern):
        raise ValueError(f"{pattern!r} can match nothing: patterns are relative, without ~ or ..")
    _translate(pattern)
    return pattern


def _translate(pattern: str) -> tuple[str, bool] | None:
    """A regex for the very entries that `pattern` names, and whether it includes them."""
    if pattern.startswith("#") or not pattern.strip():
        return None
    if len(pattern) > MAX_PATTERN_CHARS or len(re.findall(r"(?<!\\)\*+", pattern)) > MAX_WILDCARDS:
        raise ValueError(
            f"a pattern may have {MAX_PATTERN_CHARS} characters and {MAX_WILDCARDS} wildcards"
        )
    text = fold(pattern if pattern.endswith("\\ ") else pattern.rstrip())
    # For a pattern that ends in a bare wildcard, pathspec gives only a prefix to search for.
    text = re.sub(r"(^!?|/)\*\*(/?)$", r"\1**/?*\2", text)
    text = re.sub(r"(^!?|/)\*(/?)$", r"\1?*\2", text)
    regex, include = GitIgnoreSpecPattern.pattern_to_regex(text)
    if regex is None or include is None:
        raise ValueError(f"{pattern!r} can match nothing")
    return _without_retries(regex.replace("(?P<ps_d>/)", "/")), include


def _without_retries(regex: str) -> str:
    """The first place that fits what lies between two wildcards is as good as any later one.

    To try them all takes the path's length to the power of the wildcards, and stops every thread.
    """
    first, *rest = _UP_TO_NEXT_STAR.sub(r"(?>[^/]*?\1)", regex).split(_INNER_FOLDERS)
    between = "".join(f"(?>(?:/.+?)??{names}(?=/))" for names in rest[:-1])
    return _INNER_FOLDERS.join([first + between, *rest[-1:]])


class Patterns:
    """An ordered list in which the last pattern to match an entry decides."""

    def __init__(self, patterns: Iterable[str]) -> None:
        rules = [rule for pattern in patterns if (rule := _translate(pattern))]
        self.digest = hashlib.sha256(ascii(rules).encode()).hexdigest()
        self._last_first = [(re.compile(regex, re.S), include) for regex, include in rules[::-1]]
        # Nearly every entry matches nothing, and two combined expressions say so at once.
        anywhere = [r.removeprefix(_ANY_FOLDER) for r, _ in rules if _is_about_names(r)]
        self._names = _any_of(anywhere)
        self._paths = _any_of(r for r, _ in rules if not _is_about_names(r))

    def decides(self, path: str, is_dir: bool) -> bool | None:
        """True or False by the last pattern to match this very entry; None when none does."""
        path = fold(path)
        slash = "/" if is_dir else ""
        name = path[path.rfind("/") + 1 :]
        if self._names.fullmatch(name + slash) or self._paths.fullmatch(path + slash):
            for regex, include in self._last_first:
                if regex.fullmatch(path + slash):
                    return include
        return None

    def covers(self, path: str, is_dir: bool = False) -> bool:
        """Whether the entry, or a folder above it, is matched."""
        return any(self._decisions(path, is_dir))

    def grants(self, path: str, is_dir: bool) -> bool:
        """As `covers`, but a `!` on the entry or above it holds: in doubt, nothing is granted."""
        return set(self._decisions(path, is_dir)) - {None} == {True}

    def _decisions(self, path: str, is_dir: bool) -> Iterator[bool | None]:
        for slash in re.finditer("/", path):
            yield self.decides(path[: slash.start()], True)
        yield self.decides(path, is_dir)


@lru_cache(maxsize=256)
def compiled(patterns: tuple[str, ...]) -> Patterns:
    return Patterns(patterns)


def _is_about_names(regex: str) -> bool:
    rest = regex.removeprefix(_ANY_FOLDER).removesuffix("(?:/|$)").removesuffix("/")
    return regex.startswith(_ANY_FOLDER) and "/" not in rest.replace("[^/]", "")


def _any_of(regexes: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{regex})" for regex in regexes) or "(?!)", re.S)
