"""Turns the owner's command template, with {{placeholders}}, into an argv.

The template is split once and filled in one pass. No shell is involved, and a value is never
searched for placeholders. The checks catch a template that would itself execute a model's text.
They cannot know what a program does with its arguments.
"""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

from hitch.common.errors import Code, HitchError

MAX_TEMPLATE_CHARS = 16_000
# Linux takes 128 KiB in one argument.
MAX_WORD_BYTES = 120 * 1024

_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}")
# What exec() cannot take. The surrogates left out stand for bytes of a non-UTF-8 name.
_UNPASSABLE = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")
_INTERPRETER = re.compile(
    r"(r?ba|da|a|z|m?k|t?c|fi)?sh|nu|pwsh|powershell|cmd|osascript|g?awk"
    r"|(python|pypy|perl|ruby|php|lua)[\d.]*|node(js)?"
)
# The argument after one of these options is a script.
_INLINE = re.compile(r"-[a-z]*[ce]|-p|--?(command|eval|print)|/c", re.IGNORECASE)
_TAKES_A_VALUE = re.compile(r"[-+][a-zA-Z]*[oO]|--(rcfile|init-file)")
# These start the program that is named after their own options.
_WRAPPER = re.compile(r"env|sudo|doas|nohup|nice|g?timeout|time|setsid|stdbuf|xargs|exec|flock")
_WRAPPERS_OWN = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?", re.DOTALL)
# These join their arguments, and hand them to a shell.
_JOINER = re.compile(r"ssh|su|eval|watch|script|parallel")
_AS_ARGUMENT = """Give the placeholder after the script, as in: sh -c 'agent "$1"' sh {{root}}"""


@dataclass(frozen=True)
class CommandTemplate:
    words: tuple[str, ...]
    # The placeholders that are filled with a model's text.
    texts: frozenset[str]

    @classmethod
    def parse(
        cls,
        command: str,
        names: Collection[str] = (),
        texts: Collection[str] = (),
        files: Collection[str] = (),
    ) -> Self:
        """Splits and checks a template.

        Placeholders in `names` hold the owner's values, those in `texts` a model's text, and those
        in `files` the paths of files with a model's text.
        """
        words = _split(command)
        known = sorted({*names, *texts, *files})
        for word in words:
            if "{{" in _PLACEHOLDER.sub(lambda found: "" if found[1] in known else "{{", word):
                listed = ", ".join(f"{{{{{name}}}}}" for name in known) or "none"
                raise _invalid_command(
                    f"has an unknown placeholder in {word!r}", f"It may have: {listed}."
                )
        for word in (*_programs(words), *_scripts(words)):
            if _placeholders_in(word) & {*texts} or word.strip() in [
                f"{{{{{name}}}}}" for name in files
            ]:
                raise _invalid_command(
                    f"would run a model's words as a program, in {word!r}", _AS_ARGUMENT
                )
        return cls(words, frozenset(texts))

    @property
    def placeholders(self) -> frozenset[str]:
        return frozenset(name for word in self.words for name in _placeholders_in(word))

    def fill(self, values: Mapping[str, str]) -> tuple[str, ...]:
        """Returns the argv. A value inside a script is refused if it would need quoting."""
        for name in {name for script in _scripts(self.words) for name in _placeholders_in(script)}:
            if shlex.quote(values[name]) != values[name]:
                problem = f"has {{{{{name}}}}} in a script, where {values[name]!r} needs quoting"
                raise _invalid_command(problem, _AS_ARGUMENT)
        return tuple(self._fill_word(word, values) for word in self.words)

    def _fill_word(self, word: str, values: Mapping[str, str]) -> str:
        filled = _PLACEHOLDER.sub(lambda found: values[found[1]], word)
        if _UNPASSABLE.search(filled) or len(os.fsencode(filled)) > MAX_WORD_BYTES:
            size = f"{MAX_WORD_BYTES // 1024} KiB"
            problem = f"cannot take a NUL, half a character or more than {size} in {word!r}"
            raise _invalid_command(problem, "Pass the text as a file.")
        # A leading space keeps a model's text from being read as an option or an `@file`.
        is_mistakable = filled.startswith(("-", "@")) and word.startswith("{{")
        return f" {filled}" if is_mistakable and _placeholders_in(word) & self.texts else filled


def _split(command: str) -> tuple[str, ...]:
    if len(command) > MAX_TEMPLATE_CHARS:
        raise _invalid_command(
            f"is longer than {MAX_TEMPLATE_CHARS:,} characters", "Put it in a script."
        )
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise _invalid_command(f"cannot be split: {error}", "Check its quotes.") from error
    if not words or not words[0]:
        raise _invalid_command("is empty", "Name a program.")
    for word in set(words) & {"|", "||", "&&", ">", ">>", "2>&1"}:
        raise _invalid_command(
            f"has {word}, but no shell runs it", "Put it in a script, or in sh -c '...'."
        )
    return tuple(words)


def _placeholders_in(word: str) -> set[str]:
    return set(_PLACEHOLDER.findall(word))


def _words_after(kind: re.Pattern[str], words: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yields the arguments that follow each program of that kind."""
    for at, word in enumerate(words):
        if kind.fullmatch(os.path.basename(word).lower().removesuffix(".exe")):
            yield words[at + 1 :]


def _programs(words: Sequence[str]) -> Iterator[str]:
    """Yields the arguments that choose what is executed."""
    yield words[0]
    for rest in _words_after(_WRAPPER, words):
        yield from [word for word in rest if not _WRAPPERS_OWN.fullmatch(word)][:1]
    # Only the first interpreter: a later one may be just $0, as in `sh -c SCRIPT sh TEXT`.
    for rest in islice(_words_after(_INTERPRETER, words), 1):
        for before, word in zip(("", *rest), rest, strict=False):
            yield word
            if not word.startswith(("-", "+")) and not _TAKES_A_VALUE.fullmatch(before):
                break


def _scripts(words: Sequence[str]) -> Iterator[str]:
    """Yields the arguments that an interpreter reads as code."""
    for at, word in enumerate(words):
        if _JOINER.fullmatch(os.path.basename(word)) and word in _programs(words):
            yield from words[at + 1 :]
    for rest in _words_after(_INTERPRETER, words):
        for before, word in zip(("", *rest), rest, strict=False):
            if _INLINE.fullmatch(before):
                yield word
            # Arguments after a script file belong to that script.
            if not word.startswith(("-", "+")) and not before.startswith(("-", "+")):
                break


def _invalid_command(problem: str, hint: str) -> HitchError:
    return HitchError(Code.INVALID_ARGUMENTS, f"The command {problem}.", hint)
