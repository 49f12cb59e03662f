"""What a machine's tool gave, as this hitch's own reply."""

import base64
from typing import Any

from hitch import relaying, replies
from hitch.errors import Code, HitchError
from hitch.tools.outcome import Image, Reply
from hitch.toolsets.machines.speaking import Content, Result
from hitch.toolsets.machines.wire import malformed
from hitch.values import Omissible, Value

# What is left of a reply beside the two names.
ROOM = replies.REPLY_CHARS - 200
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Relayed(Value):
    machine: str
    tool: str
    result: Omissible[dict[str, Any]] = None
    # In place of a result that is too long.
    result_start: Omissible[str] = None
    note: Omissible[str] = None


def reply(machine: str, tool: str, untrusted: Result) -> Reply:
    data = untrusted.structured_content
    if untrusted.is_error:
        raise _their_error(machine, data)
    images = tuple(_image(each) for each in untrusted.content if each.type == "image")
    text = replies.compact(data)
    if len(text) <= ROOM:
        return Reply(Relayed(machine=machine, tool=tool, result=data), images)
    start = replies.head(text, replies.CONTENT_CHARS)
    note = f"It ran, but {len(text) - len(start):,} characters are left out. Ask for less at once."
    return Reply(Relayed(machine=machine, tool=tool, result_start=start, note=note), images)


def _their_error(machine: str, untrusted: dict[str, Any]) -> HitchError:
    code = Code.__members__.get(str(untrusted.get("error")), Code.MACHINE_FAILED)
    message = replies.head(str(untrusted.get("message", "")), 8000)
    # Short enough for a flow to keep it whole, with the approval id at its end.
    hint = f"On {machine}: {replies.head(str(untrusted.get('hint', '')), 800)}"
    if approval := untrusted.get("approvalId"):
        hint = relaying.name_approval(hint, str(approval))
    return HitchError(code, f"Machine {machine} says: {message}", hint)


def _image(untrusted: Content) -> Image:
    if untrusted.mime_type not in IMAGE_TYPES:
        raise malformed()
    try:
        return Image(base64.b64decode(untrusted.data, validate=True), untrusted.mime_type)
    except ValueError:
        raise malformed() from None
