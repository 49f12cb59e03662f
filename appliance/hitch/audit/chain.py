"""Each record holds the hash of the one before it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hitch.audit import redaction
from hitch.audit.entries import Entry

VERSION = 1

# Compact ASCII with sorted keys, which is also safe to print.
canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


@dataclass(frozen=True)
class Head:
    """A place in the chain. Its hash vouches for every record up to there."""

    seq: int = 0
    hash: str = "0" * 64

    def __str__(self) -> str:
        return f"{self.seq}:{self.hash}"


def fields(entry: Entry) -> dict[str, Any]:
    """All that is stored of `entry`, within the bounds."""
    given = entry.model_dump(exclude_none=True, exclude={"details"})
    named = {k: redaction.name(v) if isinstance(v, str) else v for k, v in given.items()}
    return named | {"details": redaction.bounded(entry.details)}


def linked(stored: Mapping[str, Any], previous: Head) -> tuple[str, Head]:
    """The record's line, and the head that it makes."""
    seq = previous.seq + 1
    text = canonical({**stored, "version": VERSION, "seq": seq, "prev": previous.hash})
    head = Head(seq, hashlib.sha256(text.encode()).hexdigest())
    return f'{text[:-1]},"hash":"{head.hash}"}}', head


def hash_of(record: Mapping[str, Any]) -> str:
    text = canonical({key: value for key, value in record.items() if key != "hash"})
    return hashlib.sha256(text.encode()).hexdigest()
