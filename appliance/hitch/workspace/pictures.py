"""Images that a model can look at, known by their first bytes and never decoded here."""

import hashlib

from hitch import replies
from hitch.errors import Code, HitchError
from hitch.signatures import image_type
from hitch.values import Value
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.text import START_BYTES, is_binary

MAX_BYTES = 4 * 1024 * 1024


class Picture(Value):
    path: str
    size_bytes: int
    sha256: str
    mime_type: str


def read_picture(path: WorkspacePath) -> tuple[Picture, bytes] | None:
    """None when the file is something else."""
    with path.open() as stream:
        start = stream.read(START_BYTES)
        kind = image_type(start)
        if kind is None or not is_binary(start):
            return None
        data = start + stream.read(MAX_BYTES)
    name = replies.head(str(path), replies.CONTENT_CHARS)
    if len(data) > MAX_BYTES:
        message = f"{name} is an image of more than {MAX_BYTES >> 20} MiB."
        raise HitchError(Code.TOO_LARGE, message, "Read a smaller copy of it.")
    sha256 = hashlib.sha256(data).hexdigest()
    return Picture(path=name, size_bytes=len(data), sha256=sha256, mime_type=kind), data
