"""A model's `glob`: one pattern in .gitignore syntax, with `{a,b}` and a leading `!`."""

import re

from hitch.errors import Code, HitchError
from hitch.policy.patterns import Patterns

MAX_ALTERNATIVES = 32

_INNERMOST_BRACES = re.compile(r"(?<!\\)\{([^{},]*,[^{}]*)\}")


class Glob:
    """Models write a glob from the workspace's root or from the folder asked for. Both work."""

    def __init__(self, text: str, prefix: str) -> None:
        self._prefix = prefix
        self._excludes = text.startswith("!")
        try:
            self._patterns = Patterns(map(_as_pattern, _alternatives(text.removeprefix("!"))))
        except (ValueError, re.error) as error:
            hint = "Write it like *.py, src/**/*.{ts,tsx} or !tests/."
            raise HitchError(Code.INVALID_ARGUMENTS, f"glob: {error}.", hint) from error

    def names(self, path: str, is_dir: bool) -> bool:
        """Whether this very entry is meant."""
        if self._excludes:
            return self.takes_in(path, is_dir)
        return any(self._patterns.decides(each, is_dir) for each in self._spellings(path))

    def takes_in(self, path: str, is_dir: bool = False) -> bool:
        """Whether this entry is meant, or a folder above it."""
        covered = any(self._patterns.covers(each, is_dir) for each in self._spellings(path))
        return covered != self._excludes

    def _spellings(self, path: str) -> set[str]:
        return {path, path.removeprefix(self._prefix)}


def _alternatives(text: str) -> list[str]:
    plain, waiting = [], [text]
    while waiting:
        text = waiting.pop()
        if braces := _INNERMOST_BRACES.search(text):
            before, after = text[: braces.start()], text[braces.end() :]
            waiting += [before + choice.strip() + after for choice in braces[1].split(",")]
        else:
            plain.append(text)
        if len(plain) + len(waiting) > MAX_ALTERNATIVES:
            raise ValueError(f"braces may give {MAX_ALTERNATIVES} alternatives")
    return plain


def _as_pattern(text: str) -> str:
    text = re.sub(r"\{(\w+)\}$", r"\1", text)  # *.{ts}
    text = re.sub(r"^\./", "/", text)
    return re.sub(r"^(?=[#!])", r"\\", text)  # Here these begin a name.
