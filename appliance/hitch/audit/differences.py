"""What changed between two snapshots of some rules."""

from collections.abc import Mapping
from typing import Any


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted key: what a list gained and lost, and any other value's two sides."""
    found: dict[str, Any] = {}
    for key in sorted(before.keys() | after.keys()):
        old, new = before.get(key), after.get(key)
        if old == new:
            continue
        if isinstance(old or {}, dict) and isinstance(new or {}, dict) and (old or new):
            inner = differences(old or {}, new or {})
            found |= {f"{key}.{name}": change for name, change in inner.items()}
        elif isinstance(old, list) and isinstance(new, list) and (moved := _moved(old, new)):
            found[key] = moved
        else:
            found[key] = {"from": old, "to": new}
    return found


def _moved(old: list[Any], new: list[Any]) -> dict[str, list[Any]]:
    sides = {
        "added": [each for each in new if each not in old],
        "removed": [each for each in old if each not in new],
    }
    return {side: items for side, items in sides.items() if items}
