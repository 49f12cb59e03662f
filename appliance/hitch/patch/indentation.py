"""Gives new lines the file's indentation when the patch quotes the file with another.

The lines that a patch quotes show how its indentation maps to the file's. A mapping that they
leave open is never guessed, because indentation can change what a program does.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from hitch.patch import matching
from hitch.patch.lines import IndexedText, split_lines, to_plain
from hitch.patch.operations import ADD, REMOVE, Hunk, TextReplacement

_TAB_WIDTHS = (2, 3, 4, 8)
# One space is not counted as indentation: it aligns the ` * ` of a comment among tabs.
_STYLES = {"\t": "tabs", "  ": "spaces"}

# The indentation of one line in the patch, and of the same line in the file.
_Pair = tuple[str, str]


class Indenter:
    """Adapts the hunks or replacements of one file. Its text has LF endings."""

    def __init__(self, file: IndexedText) -> None:
        self._file = file
        self._counts = {style: file.text.count(f"\n{style}") for style in _STYLES}

    def is_exact(self, hunk: Hunk, line: int) -> bool:
        """Returns whether the hunk, placed at `line`, quotes the file's indentation truly."""
        return all(ours == theirs for ours, theirs in self._pairs(hunk, line))

    def adapt_hunk(self, hunk: Hunk, line: int, label: str, all_exact: bool) -> Hunk:
        """Returns the hunk, placed at `line`, with its added lines indented as the file is.

        One wrongly indented hunk puts the file's others in doubt. So unless `all_exact`, even an
        exact hunk must show by its own quoted lines how deep its added ones go.
        """
        added = [each.text for each in hunk.lines if each.mark == ADD]
        if not "".join(added).strip():
            return hunk
        pairs = self._pairs(hunk, line)
        if _follows_anchor(hunk):
            self._check_insertion(hunk, line, label)
        if all_exact:
            self._check_style(hunk, added, line, label)
            return hunk
        count = hunk.old.count("\n")
        # A hunk that only changes indentation still matches once it has been applied.
        is_applied = to_plain(hunk.new) == self._file.between(line, line + count)
        if is_applied or _may_lack_marks(hunk, pairs) or not (indented := _reindent(added, pairs)):
            raise matching.indentation_error(label, self._file, line, count)
        texts = iter(indented)
        lines = (replace(x, text=next(texts)) if x.mark == ADD else x for x in hunk.lines)
        return replace(hunk, lines=tuple(lines))

    def adapt_replacement(self, replacement: TextReplacement, offset: int) -> tuple[int, str]:
        """Returns where the match at `offset` should start, and the text to put there.

        An oldText of one line also matches inside deeper indentation. Taken literally, only the
        first line of newText would then keep the depth of the line that it replaces.
        """
        line = self._file.number_at(offset)
        start = self._file.start_of(line)
        skipped, new = self._file.text[start:offset], replacement.new
        first, _, rest = replacement.old.partition("\n")
        if not skipped.isspace() or not first.strip():
            return offset, new
        if not new and replacement.old.endswith("\n"):
            return start, new
        lines = list(split_lines(new))
        # Further lines of oldText matched exactly, so their author knows the true depth.
        if rest.strip() or not "".join(lines[1:]).strip():
            return offset, new
        if quoted := _indent_of(first):
            # A last line of only spaces indents whatever follows the match.
            is_open = not lines[-1].strip() and not new.endswith("\n")
            if not is_open and (indented := _reindent(lines, {(quoted, skipped + quoted)})):
                return start, "".join(indented)
        elif lines[1][0].isspace():
            return offset, new
        raise matching.indentation_error("oldText", self._file, line, 1)

    def _pairs(self, hunk: Hunk, line: int) -> set[_Pair]:
        if _follows_anchor(hunk):
            # An anchor is often written without its indentation, and then shows nothing.
            quoted = _indent_of(hunk.anchors[-1])
            return {(quoted, _indent_of(self._file.between(line - 1, line)))} if quoted else set()
        real = self._file.between(line, line + hunk.old.count("\n"))
        lines = zip(split_lines(hunk.old), split_lines(real), strict=True)
        return {(_indent_of(ours), _indent_of(theirs)) for ours, theirs in lines if ours.strip()}

    def _check_insertion(self, hunk: Hunk, line: int, label: str) -> None:
        """Refuses lines that go between a heading and its body, at another depth than the body."""
        heading, body = (self._file.between(n, n + 1) for n in (line - 1, line))
        if body.strip() and len(_indent_of(body)) > len(_indent_of(heading)):
            first = next(text for text in split_lines(hunk.new) if text.strip())
            if _indent_of(first) != _indent_of(body) or not self.is_exact(hunk, line):
                raise matching.indentation_error(label, self._file, line, 1)

    def _check_style(self, hunk: Hunk, added: Sequence[str], line: int, label: str) -> None:
        """Refuses spaces in a file of tabs, or the reverse, unless the hunk shows it is meant."""
        used = _styles(added)
        if len(used) != 1 or used <= _styles(split_lines(hunk.old)):
            return
        removed = {each.text.strip() for each in hunk.lines if each.mark == REMOVE} - {""}
        if any(text.strip() in removed and _styles([text]) for text in added):
            return
        (ours,), (other,) = used, _STYLES.keys() - used
        if self._counts[other] > self._counts[ours]:
            problem = f"{label} indents with {_STYLES[ours]}, and the file with {_STYLES[other]}."
            hint = f"Indent with {_STYLES[other]}. If {_STYLES[ours]} are meant, use `edits`."
            raise matching.excerpt_error(problem, hint, self._file, line, hunk.old.count("\n"))


def _indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _styles(lines: Iterable[str]) -> set[str]:
    return {style for line in lines for style in _STYLES if line.startswith(style) and line.strip()}


def _follows_anchor(hunk: Hunk) -> bool:
    return bool(hunk.anchors) and not hunk.old and not hunk.at_end


def _may_lack_marks(hunk: Hunk, pairs: set[_Pair]) -> bool:
    """Returns whether the context may only lack its leading space, with the added lines right."""
    removes = any(each.mark == REMOVE and each.text.strip() for each in hunk.lines)
    return not removes and any(theirs == f" {ours}" for ours, theirs in pairs)


def _reindent(lines: Sequence[str], pairs: set[_Pair]) -> list[str] | None:
    """Returns the lines with the file's indentation, or None if `pairs` do not determine it."""
    known = dict(pairs)
    is_one_to_one = len(pairs) == len(known) == len(set(known.values()))
    if not (pairs and is_one_to_one and _is_uniform(pairs)):
        return None
    if unseen := {_indent_of(line) for line in lines if line.strip()} - known.keys():
        if not (derived := _extrapolate(known, unseen)):
            return None
        known |= derived
    return [known[_indent_of(line)] + line.lstrip() if line.strip() else line for line in lines]


def _is_uniform(pairs: set[_Pair]) -> bool:
    """Returns whether one shift, or one ratio, explains every pair at some tab width."""
    for tab in _TAB_WIDTHS:
        widths = [
            (len(ours.expandtabs(tab)), len(theirs.expandtabs(tab))) for ours, theirs in pairs
        ]
        if len({theirs - ours for ours, theirs in widths}) == 1:
            return True
        deepest, real = max(widths)
        if deepest and real and all(ours * real == theirs * deepest for ours, theirs in widths):
            return True
    return False


def _extrapolate(known: dict[str, str], unseen: set[str]) -> dict[str, str] | None:
    """Maps depths that no quoted line has. It takes two known depths to tell shift from ratio."""
    ours, theirs = set("".join([*known, *unseen])), set("".join(known.values()))
    if len(known) < 2 or len(ours) != 1 or len(theirs) != 1:
        return None
    low, high = min(known, key=len), max(known, key=len)
    run, rise = len(high) - len(low), len(known[high]) - len(known[low])
    depths = sorted(map(len, [*known, *unseen]))
    # An uneven step aligns a line with the text above it, and does not scale with the rest.
    if rise != run and len({deeper - depth for depth, deeper in pairwise(depths)}) > 1:
        return None
    derived = {}
    for indent in unseen:
        steps, remainder = divmod((len(indent) - len(low)) * rise, run)
        width = len(known[low]) + steps
        # A line at the margin may be meant to stay there.
        if remainder or width < 0 or (width and not indent):
            return None
        derived[indent] = known[high][0] * width
    return derived
