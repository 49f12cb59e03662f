"""A memory's id is its file's path without `.md`: `NAME`, or `DRAWER/ITEM`."""

import re

from hitch.errors import Code, HitchError

SUFFIX = ".md"
MAX_NAME_BYTES = 200

_NAME = re.compile(r"(?!\.)[^/\\\x00-\x1f\x7f-\x9f\ud800-\udfff]+")


def joined(*untrusted_names: str) -> str:
    for name in untrusted_names:
        if not _NAME.fullmatch(name) or len(name.encode()) > MAX_NAME_BYTES:
            message = f"{name[:80]!r} cannot name a memory or a drawer."
            hint = f"Use up to {MAX_NAME_BYTES} bytes, with no slash, control or leading dot."
            raise HitchError(Code.INVALID_ARGUMENTS, message, hint)
    return "/".join(untrusted_names)


def checked(untrusted_id: str) -> str:
    return joined(*untrusted_id.split("/", 1))


def drawer_of(memory_id: str) -> str:
    """Empty for a memory that is in no drawer."""
    return memory_id.rpartition("/")[0]


def is_memory(path: str) -> bool:
    """Editors keep their own files beside the one that is open."""
    return path.endswith(SUFFIX) and not any(name.startswith(".") for name in path.split("/"))


def sendable(untrusted_id: str) -> str:
    """A file's name need not be UTF-8."""
    return untrusted_id.encode(errors="replace").decode()
