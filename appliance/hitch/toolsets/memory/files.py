"""The folder of Markdown files, which is the truth. Each folder in it is a drawer."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch.toolsets.memory import names
from hitch.toolsets.memory.memory import MAX_FILE_BYTES, require_size
from hitch.toolsets.memory.watch import Watch

_DRAFT = ".draft"


class Files:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._watch = Watch()

    def ids(self) -> set[str]:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        return _ids(set(self._paths("")))

    def changed(self) -> set[str] | None:
        """Since `ids` or the last call. None if any may have."""
        paths = self._watch.changed()
        return None if paths is None else _ids(paths)

    def status(self, memory_id: str) -> os.stat_result | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return os.lstat(self._file(memory_id))
        return None

    def read(self, memory_id: str) -> bytes:
        file = self._file(memory_id)
        with _failing(Code.STATE_UNREADABLE, "It cannot be read"):
            # A link could lead to the rest of hitch's state, and a pipe would never end.
            if not stat.S_ISREG(os.lstat(file).st_mode):
                raise OSError(0, "it is not a plain file")
            with open(file, "rb") as stream:
                return require_size(stream.read(MAX_FILE_BYTES + 1))

    def write(self, memory_id: str, data: bytes) -> None:
        file, draft = Path(self._file(memory_id)), self._folder / _DRAFT
        with _failing(Code.WRITE_FAILED, "It was not saved"):
            with draft.open("wb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            file.parent.mkdir(0o700, exist_ok=True)
            draft.replace(file)

    def remove(self, memory_id: str) -> None:
        with _failing(Code.WRITE_FAILED, "It was not deleted"):
            os.unlink(self._file(memory_id))
        if drawer := names.drawer_of(memory_id):
            with suppress(OSError):  # It is not empty.
                (self._folder / drawer).rmdir()

    def _file(self, memory_id: str) -> str:
        return f"{self._folder}/{memory_id}{names.SUFFIX}"

    def _paths(self, prefix: str) -> Iterator[str]:
        self._watch.add(self._folder / prefix, prefix)
        for entry in list(os.scandir(self._folder / prefix)):
            if not entry.is_dir(follow_symlinks=False):
                yield prefix + entry.name
            elif not prefix and not entry.name.startswith("."):
                yield from self._paths(f"{entry.name}/")


def _ids(paths: set[str]) -> set[str]:
    return {path.removesuffix(names.SUFFIX) for path in paths if names.is_memory(path)}


@contextmanager
def _failing(code: Code, outcome: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "The owner should check the file, and the free space of hitch's state."
        raise HitchError(code, f"{outcome}: {error.strerror}.", hint) from error
