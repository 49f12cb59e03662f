"""Adding to a YAML list by inserting text, so that every byte of the owner's stays."""

import codecs
import json
from collections.abc import Sequence
from typing import Any

import yaml

from hitch.errors import Code, HitchError
from hitch.policy.sheet import Sheet


def with_list_item(file: str, data: bytes, keys: Sequence[str], value: str) -> bytes:
    """Returns the file with `value` added to the list under `keys`, which is made if need be."""
    before, text = Sheet.of(file, data), data.decode("utf-8-sig")
    if value in (before.get(*keys) or ()):
        return data
    item = json.dumps(value, ensure_ascii=False)
    at, addition = _insertion(text, before.tree, keys, item)
    if "\r\n" in text:
        addition = addition.replace("\n", "\r\n")
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    changed = mark + (text[:at] + addition + text[at:]).encode(errors="replace")
    if not _says(file, changed, _with_value(before.stated, keys, value)):
        message = f"{file} is laid out in a way that hitch cannot add to safely."
        hint = f"Add {item} to its {'.'.join(keys)} yourself."
        raise HitchError(Code.POLICY_INVALID, message, hint)
    return changed


def _with_value(stated: Any, keys: Sequence[str], value: str) -> object:
    if not keys:
        return [*(stated or ()), value]
    section = stated or {}
    return section | {keys[0]: _with_value(section.get(keys[0]), keys[1:], value)}


def _quote(key: str) -> str:
    return key if key.isidentifier() else json.dumps(key, ensure_ascii=False)


def _says(file: str, data: bytes, meant: object) -> bool:
    try:
        return Sheet.of(file, data).stated == meant
    except HitchError:
        return False


def _insertion(text: str, node: yaml.Node, keys: Sequence[str], item: str) -> tuple[int, str]:
    if isinstance(node, yaml.SequenceNode):
        if not node.value:
            return node.start_mark.index + 1, item
        end = node.value[-1].end_mark.index
        if node.flow_style:
            return end, f", {item}"
        return _line_end(text, end), _block([], item, node.start_mark.column)
    for key, value in node.value:
        if key.value != keys[0]:
            continue
        if isinstance(value, yaml.ScalarNode):  # A key with nothing under it.
            lines = _block(keys[1:], item, key.start_mark.column + 2)
            return _line_end(text, key.end_mark.index), lines
        return _insertion(text, value, keys[1:], item)
    if isinstance(node, yaml.MappingNode) and node.flow_style:
        entry = ": {".join(map(_quote, keys)) + f": [{item}]" + "}" * (len(keys) - 1)
        return node.start_mark.index + 1, entry + (", " if node.value else "")
    return _line_end(text, _last_index(node)), _block(keys, item, node.start_mark.column)


def _last_index(node: yaml.Node) -> int:
    """Of its own last character. A block's end mark lies past the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _last_index(last[1] if isinstance(node, yaml.MappingNode) else last)
    return int(node.end_mark.index) - 1


def _line_end(text: str, index: int) -> int:
    return len((text[:index] + text[index:].partition("\n")[0]).removesuffix("\r"))


def _block(keys: Sequence[str], item: str, column: int) -> str:
    lines = [*(f"{_quote(key)}:" for key in keys), f"- {item}"]
    return "".join(f"\n{' ' * (column + 2 * depth)}{line}" for depth, line in enumerate(lines))
