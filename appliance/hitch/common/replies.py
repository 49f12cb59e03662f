"""How much one reply may hold. ChatGPT cuts a longer one without saying so."""

import json
from collections.abc import Iterable, Sequence
from json.encoder import encode_basestring
from typing import TypeVar

from pydantic import BaseModel

from hitch.common.filenames import escape_bytes

REPLY_CHARS = 24_000
# What a tool may fill with content, leaving room for the fields around it.
CONTENT_CHARS = 22_000

_Item = TypeVar("_Item", bound=BaseModel)


def compact(data: object) -> str:
    """Returns the JSON that a reply holds for `data`, with file names escaped."""
    return _escaped(json.dumps(data, ensure_ascii=False, separators=(",", ":")))


def size(item: BaseModel) -> int:
    """Returns the number of characters that `item` takes in a reply."""
    return len(compact(item.model_dump()))


def cost(text: str) -> int:
    """The characters that `text` takes in a reply, where it is a JSON string."""
    return len(_escaped(encode_basestring(text)))


def head(text: str, budget: int) -> str:
    """The longest start of `text`, near enough, that costs no more than `budget`."""
    text = text[: max(budget, 0)]
    while text and (spent := cost(text)) > budget:
        text = text[: len(text) * budget // spent]
    return text


def fit_items(items: Iterable[_Item], budget: int = CONTENT_CHARS) -> list[_Item]:
    """As many of the first as cost no more than `budget`, as a list in a reply."""
    kept: list[_Item] = []
    for item in items:
        budget -= size(item) + bool(kept)
        if budget < 0:
            break
        kept.append(item)
    return kept


def heads(texts: Sequence[str], budget: int) -> list[str]:
    """The start of each, for one budget. Short ones leave their share to the others."""
    starts: dict[int, str] = {}
    for index in sorted(range(len(texts)), key=lambda index: len(texts[index])):
        starts[index] = head(texts[index], budget // (len(texts) - len(starts)))
        budget -= cost(starts[index])
    return [starts[index] for index in range(len(texts))]


def tail(text: str, budget: int) -> str:
    return head(text[::-1], budget)[::-1]


def _escaped(json_text: str) -> str:
    return escape_bytes(json_text, backslash="\\\\")
