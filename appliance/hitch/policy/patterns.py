"""Matches paths against lists of .gitignore patterns, ignoring case and Unicode normal form."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from hitch.policy.gitignore import ANY_CHARACTER, ANY_FOLDER, FILE_OR_FOLDER, to_regex

MAX_PATTERN_CHARS = 1024
MAX_WILDCARDS = 4
MAX_ALTERNATIVES = 64

# The innermost `{a,b}` that has not been escaped.
BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")


def fold(text: str) -> str:
    """Returns the spelling under which macOS and Windows would find the same file."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.casefold())


def path_below(path: str, folder: str) -> str | None:
    """Returns `path` relative to `folder`: "" for the folder itself, and None if it is outside.

    Case is ignored, because `~/Code` and `~/code` are one folder on a disk that ignores it.
    """
    parts, above = PurePosixPath(path).parts, PurePosixPath(folder).parts
    is_inside = [*map(fold, parts[: len(above)])] == [*map(fold, above)]
    return "/".join(parts[len(above) :]) if is_inside else None


def literal_pattern(path: str) -> str:
    """Returns a pattern for exactly this path."""
    return "/" + re.sub(r"([\\*?\[{ ])", r"\\\1", path)


def at_any_depth(pattern: str) -> str:
    """Makes `pattern` match at any depth, so that the choice of workspace does not matter."""
    sign, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    if "/" in body.rstrip().removesuffix("/") and not body.startswith(("#", "**/")):
        pattern = f"{sign}**/{body.removeprefix('/')}"
    translate(pattern)
    return pattern


class Patterns:
    """Holds an ordered list, in which the last pattern to match an entry decides."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.texts = tuple(patterns)
        rules = [rule for pattern in self.texts for rule in translate(pattern)]
        # This is stored, so the same list must always give the same digest.
        self.digest = hashlib.sha256(ascii([rule[:2] for rule in rules]).encode()).hexdigest()
        self._includes = [rule.includes for rule in rules]
        # Every entry of every scan is matched, so rules are grouped, and most groups are skipped.
        self._by_extension: dict[str, _RuleGroup] = {}
        self._by_fragment: dict[str, _RuleGroup] = {}
        for position, rule in enumerate(rules):
            groups = self._by_fragment if rule.extension is None else self._by_extension
            key = rule.fragment if rule.extension is None else rule.extension
            groups.setdefault(key, _RuleGroup()).regexes[position] = rule.regex

    @lru_cache(maxsize=32_768)  # noqa: B019 - the lists in use are few, and cached themselves
    def decides(self, path: str, is_dir: bool) -> bool | None:
        """Judges this entry alone, by the last pattern to match: False for a `!`, None for none."""
        path = fold(path)
        name = path[path.rfind("/") + 1 :]
        groups = [group for fragment, group in self._by_fragment.items() if fragment in path]
        if group := self._by_extension.get(name[name.rfind(".") + 1 :]):
            groups.append(group)
        last, slash = -1, "/" if is_dir else ""
        for group in groups:
            last = max(last, group.find_last(name + slash, path + slash))
        return self._includes[last] if last >= 0 else None

    def covers(self, path: str, is_dir: bool = False) -> bool:
        """Returns whether the entry, or a folder above it, is matched."""
        return any(self._decisions(path, is_dir))

    def grants(self, path: str, is_dir: bool) -> bool:
        """Is like `covers`, but a `!` on the entry or above it wins: doubt grants nothing."""
        return set(self._decisions(path, is_dir)) - {None} == {True}

    def _decisions(self, path: str, is_dir: bool) -> Iterator[bool | None]:
        for slash in re.finditer("/", path):
            yield self.decides(path[: slash.start()], True)
        yield self.decides(path, is_dir)


@lru_cache(maxsize=256)
def compile_patterns(patterns: tuple[str, ...]) -> Patterns:
    return Patterns(patterns)


class _RuleGroup:
    """Combines some rules of a list into one expression for names and one for paths."""

    def __init__(self) -> None:
        # By their position in the list.
        self.regexes: dict[int, str] = {}

    @cached_property
    def _expressions(self) -> tuple[re.Pattern[str], re.Pattern[str]]:
        names, paths = [], []
        for position, regex in reversed(self.regexes.items()):
            # The empty group at the end of an alternative says which one matched.
            if _matches_name_only(regex):
                names.append(f"{regex.removeprefix(ANY_FOLDER)}(?P<_{position}>)")
            else:
                paths.append(f"{regex}(?P<_{position}>)")
        return _any_of(names), _any_of(paths)

    def find_last(self, name: str, path: str) -> int:
        """Returns the position in the list of the last rule that matches, or -1."""
        names, paths = self._expressions
        by_name, by_path = names.fullmatch(name), paths.fullmatch(path)
        if not (by_name or by_path):
            return -1
        return max(int(str(match.lastgroup)[1:]) for match in (by_name, by_path) if match)


class _PatternRule(NamedTuple):
    # Matches the entries that a pattern names, and not what lies below them.
    regex: str
    includes: bool
    # These rule out most entries without the regex. Every match has this extension (or this whole
    # name, if it has no dot), and has this text somewhere in its path.
    extension: str | None
    fragment: str


def translate(pattern: str) -> list[_PatternRule]:
    """Returns a rule for each reading of `pattern`.

    Raises ValueError, with the reason, for text that is no pattern.
    """
    if pattern.startswith("#") or not pattern.strip():
        return []
    if len(pattern) > MAX_PATTERN_CHARS:
        raise _complexity_error()
    readings = expand_braces(pattern)
    if not all(map(_to_rule, readings)):
        raise ValueError(f"{pattern!r} can match nothing")
    # One pair of braces may also be part of a file's name.
    if len(readings) > 1 and "*" not in pattern and pattern.count("{") == 1:
        readings.append(pattern)
    # Git reads `app/[id]/` as a character class, but web frameworks name folders so.
    readings += [re.sub(r"(?<!\\)\[", r"\\[", each) for each in readings]
    return [rule for each in dict.fromkeys(readings) if (rule := _to_rule(each))]


def expand_braces(pattern: str, limit: int = MAX_ALTERNATIVES) -> list[str]:
    """Returns each pattern that the `{a,b}` groups stand for."""
    done, pending = [], [pattern]
    while pending:
        if found := BRACES.search(text := pending.pop()):
            choices = (choice.strip() for choice in re.split(r"(?<!\\),", found[1]))
            pending += [text[: found.start()] + each + text[found.end() :] for each in choices]
        else:
            done.append(text)
        if len(done) + len(pending) > limit:
            raise ValueError(f"braces may give {limit} alternatives")
    return done


def _complexity_error() -> ValueError:
    return ValueError(
        f"a pattern may have {MAX_PATTERN_CHARS} characters and {MAX_WILDCARDS} wildcards"
    )


@lru_cache(maxsize=4096)
def _to_rule(pattern: str) -> _PatternRule | None:
    if len(re.findall(r"(?<!\\)\*+", pattern)) > MAX_WILDCARDS:
        raise _complexity_error()
    text = fold(pattern if pattern.endswith("\\ ") else pattern.rstrip())
    if (regex := to_regex(text)) is None:
        return None
    # A class or an escape is taken for a wildcard, which only lets more entries reach the regex.
    plain = re.sub(r"\[.*\]|\\.", "*", text.removeprefix("!").strip("/"), flags=re.S)
    extension = re.split(r"[./]", plain)[-1]
    fragment = max(re.split(r"[*?/]", plain), key=len)
    include = not text.startswith("!")
    return _PatternRule(
        regex, include, None if re.search(r"[*?]", extension) else extension, fragment
    )


def _matches_name_only(regex: str) -> bool:
    rest = regex.removeprefix(ANY_FOLDER).removesuffix(FILE_OR_FOLDER).removesuffix("/")
    return regex.startswith(ANY_FOLDER) and "/" not in rest.replace(ANY_CHARACTER, "")


def _any_of(regexes: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(regexes) or "(?!)", re.S)
