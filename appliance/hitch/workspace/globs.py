"""A model's `glob`: one pattern in .gitignore syntax, with `{a,b}` and a leading `!`."""

import re

from hitch.errors import Code, HitchError
from hitch.policy.patterns import Patterns, expand_braces

MAX_ALTERNATIVES = 32


class Glob:
    """Models write a glob from the workspace's root or from the folder asked for. Both work."""

    def __init__(self, text: str, prefix: str) -> None:
        self._prefix = prefix
        self._excludes = text.startswith("!")
        try:
            alternatives = expand_braces(text.removeprefix("!"), MAX_ALTERNATIVES)
            self._patterns = Patterns(map(_as_pattern, alternatives))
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


def _as_pattern(text: str) -> str:
    text = re.sub(r"\{(\w+)\}$", r"\1", text)  # *.{ts}
    text = re.sub(r"^\./", "/", text)
    return re.sub(r"^(?=[#!])", r"\\", text)  # Here these begin a name.
