"""Adding to a YAML list by inserting text, so that every byte of the owner's stays."""

import codecs
import json
from collections.abc import Sequence

import yaml

from hitch.errors import Code, HitchError
from hitch.policy.sheet import Sheet


def with_allowance(file: str, data: bytes, pattern: str) -> bytes:
    before, text = Sheet.of(file, data), data.decode("utf-8-sig")
    item = json.dumps(pattern, ensure_ascii=False)
    at, addition = _insertion(text, before.tree, ["paths", "allow"], item)
    if "\r\n" in text:
        addition = addition.replace("\n", "\r\n")
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    changed = mark + (text[:at] + addition + text[at:]).encode()
    allow = [*(before.get("paths", "allow") or ()), pattern]
    meant = before.stated | {"paths": (before.get("paths") or {}) | {"allow": allow}}
    if not _says(file, changed, meant):
        message = f"{file} is laid out in a way that hitch cannot add to safely."
        raise HitchError(Code.POLICY_INVALID, message, f"Add {item} to its paths.allow yourself.")
    return changed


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
        entry = ": {".join(keys) + f": [{item}]" + "}" * (len(keys) - 1)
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
    lines = [*(f"{key}:" for key in keys), f"- {item}"]
    return "".join(f"\n{' ' * (column + 2 * depth)}{line}" for depth, line in enumerate(lines))
