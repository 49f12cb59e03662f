"""Text as it is searched: without case or accents, and cut into words."""

import re
import unicodedata

MAX_QUERY_CHARS = 500

# Thai, Lao, Burmese, Khmer, kana, Han and Hangul, where no space says that a word has ended.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003ffff"
)
_CHARACTER = re.compile(f"[{_UNSPACED}]")
_RUN = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_ACCENT = re.compile("[\u0300-\u036f]")


def folded(text: str) -> str:
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", bare).casefold()


def spaced(text: str) -> str:
    """For the index, where each character of an unspaced script is a word."""
    return _CHARACTER.sub(r" \g<0> ", folded(text))


def terms(untrusted_query: str) -> list[str]:
    """Its words, and of an unspaced script each pair of characters. None holds any syntax."""
    found: list[str] = []
    for match in _RUN.finditer(folded(untrusted_query)):
        run = match[0]
        found += [run[at : at + 2] for at in range(max(len(run) - 1, 1))] if match[1] else [run]
    return list(dict.fromkeys(found))
