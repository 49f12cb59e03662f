"""Memories' files on their way to the owner and back, byte for byte."""

from collections.abc import Sequence

from pydantic import ConfigDict

from hitch.errors import Code, HitchError
from hitch.toolsets.memory import names
from hitch.toolsets.memory.answers import Damage
from hitch.toolsets.memory.memory import parsed
from hitch.toolsets.memory.store import Memories, sha256
from hitch.values import Value

EXPORTED_AT_ONCE = 500


class File(Value):
    id: str
    # In hexadecimal, since a damaged file need not be text.
    data: bytes
    # The SHA-256 of the file that an edit began with.
    replaces: str | None = None

    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")


class Export(Value):
    files: list[File]
    refused: list[Damage]
    # The last id that was looked at, if more follow.
    after: str | None


class Import(Value):
    added: list[str]
    replaced: list[str]
    unchanged: list[str]
    refused: list[Damage]


def exported(store: Memories, after: str) -> Export:
    rest = sorted((i for i in store.ids() if names.sendable(i) > after), key=names.sendable)
    files, refused = [], []
    for memory_id in rest[:EXPORTED_AT_ONCE]:
        try:
            files.append(File(id=names.checked(memory_id), data=store.data(memory_id)))
        except HitchError as error:
            refused.append(Damage(id=names.sendable(memory_id), problem=error.message))
    last = names.sendable(rest[EXPORTED_AT_ONCE - 1]) if rest[EXPORTED_AT_ONCE:] else None
    return Export(files=files, refused=refused, after=last)


def planned(store: Memories, files: Sequence[File], force: bool) -> Import:
    plan = Import(added=[], replaced=[], unchanged=[], refused=[])
    for file in files:
        try:
            parsed(names.checked(file.id), file.data)
            before = store.data(file.id) if file.id in store else None
            if before == file.data:
                plan.unchanged.append(file.id)
            else:
                _require_leave(file, before, force)
                (plan.added if before is None else plan.replaced).append(file.id)
        except HitchError as error:
            plan.refused.append(Damage(id=names.sendable(file.id), problem=error.message))
    return plan


def _require_leave(file: File, before: bytes | None, force: bool) -> None:
    if file.replaces and (before is None or sha256(before) != file.replaces):
        raise HitchError(Code.CONFLICT, "It was changed or deleted meanwhile.", "Look at it again.")
    if before is not None and not (force or file.replaces):
        message = "hitch has another text under this name, which only --force replaces."
        raise HitchError(Code.FILE_EXISTS, message, "Compare them first.")
