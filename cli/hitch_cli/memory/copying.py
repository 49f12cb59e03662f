"""Memories to a folder on this machine, and from one."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from hitch.errors import Code, HitchError
from hitch.toolsets.memory import names
from hitch.toolsets.memory.memory import MAX_FILE_BYTES
from hitch_cli.memory.remote import Remote, problems

# Of the largest size, they still fit in one request.
_SENT_AT_ONCE = 50


def export(remote: Remote, folder: Path, force: bool) -> dict[str, list[str]]:
    files, refused = _fetched(remote)
    # The names are the model's choice, so they are checked on this side too.
    places = {name: folder / f"{names.checked(name)}{names.SUFFIX}" for name in files}
    same = {name for name, file in places.items() if _holds(file, files[name])}
    taken = [name for name, file in places.items() if name not in same and os.path.lexists(file)]
    if taken and not force:
        differing = problems([{"id": name, "problem": "It differs."} for name in taken])
        message = f"Nothing was written, since {folder} has files of the same names. {differing}"
        raise HitchError(Code.FILE_EXISTS, message, "Choose another folder, or add --force.")
    written = [name for name in files if name not in same]
    for name in written:
        places[name].parent.mkdir(parents=True, exist_ok=True)
        # A link in its place is replaced, and not followed.
        places[name].unlink(missing_ok=True)
        places[name].write_bytes(files[name])
    if refused:
        message = f"{len(files)} exported, and {len(refused)} not. {problems(refused)}"
        raise HitchError(Code.STATE_UNREADABLE, message, "`hitch memory delete` removes one.")
    return {"written": written, "unchanged": sorted(same)}


def import_(remote: Remote, folder: Path, force: bool) -> dict[str, list[Any]]:
    if not folder.is_dir():
        hint = "Name a folder of .md files."
        raise HitchError(Code.NOT_A_DIRECTORY, f"{folder} is not a folder.", hint)
    result: dict[str, list[Any]] = {"added": [], "replaced": [], "unchanged": [], "refused": []}
    files = _markdown(folder)
    while batch := list(islice(files, _SENT_AT_ONCE)):
        for outcome, each in remote.save(batch, force).items():
            result[outcome] += each
    if refused := result.pop("refused"):
        saved = len(result["added"]) + len(result["replaced"])
        message = f"{saved} saved, and {len(refused)} refused. {problems(refused)}"
        raise HitchError(Code.WRITE_FAILED, message, "Correct those, and import the folder again.")
    return result


def _fetched(remote: Remote) -> tuple[dict[str, bytes], list[dict[str, str]]]:
    files: dict[str, bytes] = {}
    refused: list[dict[str, str]] = []
    after: str | None = ""
    while after is not None:
        page = remote.get("files", after=after)
        files |= {each["id"]: bytes.fromhex(each["data"]) for each in page["files"]}
        refused, after = refused + page["refused"], page["after"]
    return files, refused


def _markdown(folder: Path) -> Iterator[tuple[str, bytes]]:
    for file in sorted(folder.rglob(f"*{names.SUFFIX}")):
        path = file.relative_to(folder).as_posix()
        # The model would get to read whatever a link leads to.
        if names.is_memory(path) and file.is_file() and not file.is_symlink():
            yield path.removesuffix(names.SUFFIX), _start(file)


def _holds(file: Path, data: bytes) -> bool:
    return file.is_file() and _start(file) == data


def _start(file: Path) -> bytes:
    """Enough to tell that it is too large."""
    with file.open("rb") as stream:
        return stream.read(MAX_FILE_BYTES + 1)
