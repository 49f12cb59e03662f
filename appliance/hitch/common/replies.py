"""Measures text and cuts it to fit one reply. ChatGPT truncates a longer one without saying so."""

import json
from collections.abc import Callable, Iterable, Sequence
from json.encoder import encode_basestring
from typing import TypeVar

from pydantic import BaseModel

from hitch.common.filenames import escape_bytes

REPLY_CHARS = 24_000
# What a tool may fill with content, leaving room for the fields around it.
CONTENT_CHARS = 22_000

_Item = TypeVar("_Item", bound=BaseModel)
_Source = TypeVar("_Source")
_Result = TypeVar("_Result")


def compact(data: object) -> str:
    """Returns the JSON that a reply holds for `data`, with file names escaped."""
    return _escape(json.dumps(data, ensure_ascii=False, separators=(",", ":")))


def size(item: BaseModel) -> int:
    """Returns the number of characters that `item` takes in a reply."""
    return len(compact(item.model_dump()))


def cost(text: str) -> int:
    """Returns the number of characters that `text` takes in a reply, as a JSON string."""
    return len(_escape(encode_basestring(text)))


def head(text: str, budget: int) -> str:
    """Returns about the longest start of `text` that costs no more than `budget`."""
    text = text[: max(budget, 0)]
    while text and (spent := cost(text)) > budget:
        text = text[: len(text) * budget // spent]
    return text


def tail(text: str, budget: int) -> str:
    """Returns about the longest end of `text` that costs no more than `budget`."""
    return head(text[::-1], budget)[::-1]


def heads(texts: Sequence[str], budget: int) -> list[str]:
    """Returns the start of each text, all within one budget."""
    return share_budget(texts, budget, length=len, fit=head, measure=cost)


def share_budget(
    sources: Sequence[_Source],
    budget: int,
    *,
    length: Callable[[_Source], int],
    fit: Callable[[_Source, int], _Result],
    measure: Callable[[_Result], int],
) -> list[_Result]:
    """Returns `fit(source, its share of the budget)` for each source, in the same order.

    The shortest is fitted first, so that what it does not use goes to the longer ones.
    """
    results: dict[int, _Result] = {}
    for index in sorted(range(len(sources)), key=lambda index: length(sources[index])):
        results[index] = fit(sources[index], budget // (len(sources) - len(results)))
        budget -= measure(results[index])
    return [results[index] for index in range(len(sources))]


def fit_items(items: Iterable[_Item], budget: int = CONTENT_CHARS) -> list[_Item]:
    """Returns the first items, as many as fit in `budget` as a JSON list."""
    # The first item has no comma before it.
    return _take_within(items, budget + 1, size)


def fit_texts(texts: Iterable[str], budget: int) -> list[str]:
    """Returns the first texts, as many as fit in `budget` with a comma after each."""
    return _take_within(texts, budget, cost)


def _take_within(
    items: Iterable[_Result], budget: int, measure: Callable[[_Result], int]
) -> list[_Result]:
    kept = []
    for item in items:
        if (budget := budget - measure(item) - 1) < 0:
            break
        kept.append(item)
    return kept


def _escape(json_text: str) -> str:
    return escape_bytes(json_text, backslash="\\\\")
