"""One workspace's memories: the files, and an index that follows them."""

import hashlib
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from hitch.errors import Code, HitchError
from hitch.policy.schema import Toolset
from hitch.tools.tool import Services
from hitch.toolsets.memory import names
from hitch.toolsets.memory.files import Files
from hitch.toolsets.memory.index import Index
from hitch.toolsets.memory.memory import Memory, parsed
from hitch.workspace.registry import Workspace

MAX_MEMORIES = 20_000
MAX_BYTES = 32 * 1024 * 1024
MAX_DRAWERS = 200

_MEND = "It was kept. The owner can run `hitch memory edit ID` or `hitch memory delete ID`."


class Stamp(NamedTuple):
    size: int
    inode: int
    changed_ns: int


class Memories:
    """Use it only within `current()`."""

    def __init__(self, folder: Path) -> None:
        self._lock = threading.RLock()
        self._files = Files(folder / "memories")
        self._index = Index()
        # Of every file, also a damaged one.
        self._stamps: dict[str, Stamp] = {}
        self._is_whole = False
        # What is wrong with each file that is not in the index.
        self.damaged: dict[str, str] = {}

    @contextmanager
    def current(self) -> Iterator["Memories"]:
        """As the files are now, and with no other call in between."""
        with self._lock:
            try:
                self._follow()
            except OSError as error:
                message = f"The memories in {Path(error.filename).name} cannot be listed."
                hint = f"The owner should check that folder of hitch's state: {error.strerror}."
                raise HitchError(Code.STATE_UNREADABLE, message, hint) from error
            yield self

    def __contains__(self, memory_id: str) -> bool:
        return memory_id in self._stamps

    @property
    def size(self) -> int:
        return sum(stamp.size for stamp in self._stamps.values())

    def ids(self) -> list[str]:
        return list(self._stamps)

    def newest(self) -> list[Memory]:
        return sorted(self._index.all(), key=lambda m: (m.date, m.modified, m.id), reverse=True)

    def best(self, terms: list[str], limit: int) -> list[Memory]:
        return self._index.best(terms, limit)

    def get(self, memory_id: str) -> Memory:
        if memory := self._index.get(self.known(memory_id)):
            return memory
        message = f"{memory_id}{names.SUFFIX} is damaged. {self.damaged[memory_id]}"
        raise HitchError(Code.STATE_UNREADABLE, message, _MEND)

    def data(self, memory_id: str) -> bytes:
        return self._files.read(self.known(memory_id))

    def known(self, untrusted_id: str) -> str:
        if untrusted_id not in self:
            hint = "memory_search and memory_toc give the ids, as does `hitch memory list`."
            raise HitchError(Code.NOT_FOUND, f"No memory is called {untrusted_id[:400]!r}.", hint)
        return untrusted_id

    def require_room(self, files: Mapping[str, bytes]) -> None:
        """Only what grows is refused, so that a full store can be made smaller."""
        before = {memory_id: stamp.size for memory_id, stamp in self._stamps.items()}
        after = before | {memory_id: len(data) for memory_id, data in files.items()}
        limits = {
            f"{MAX_MEMORIES:,} memories": MAX_MEMORIES,
            f"{MAX_BYTES // 2**20} MiB of memories": MAX_BYTES,
            f"{MAX_DRAWERS} drawers": MAX_DRAWERS,
        }
        for (what, limit), old, new in zip(limits.items(), _use(before), _use(after), strict=True):
            if new > max(old, limit):
                hint = "Delete some with memory_delete, or as the owner with `hitch memory delete`."
                raise HitchError(Code.TOO_LARGE, f"A workspace keeps at most {what}.", hint)

    def write(self, files: Mapping[str, bytes]) -> None:
        self.require_room(files)
        for memory_id, data in files.items():
            parsed(names.checked(memory_id), data)
            self._files.write(memory_id, data)

    def remove(self, memory_id: str) -> None:
        self._files.remove(self.known(memory_id))

    def _follow(self) -> None:
        changed = self._files.changed()
        # If this is cut short, the changes that were just taken must not be lost.
        was_whole, self._is_whole = self._is_whole, False
        if changed is not None and was_whole:
            for memory_id in changed:
                self._load(memory_id, unless=None)
        else:
            for memory_id in sorted(self._files.ids() | self._stamps.keys()):
                self._load(memory_id, unless=self._stamps.get(memory_id))
        self._index.commit()
        self._is_whole = True

    def _load(self, memory_id: str, unless: Stamp | None) -> None:
        status = self._files.status(memory_id)
        stamp = status and Stamp(status.st_size, status.st_ino, status.st_ctime_ns)
        if stamp and stamp == unless:
            return
        self._index.remove(memory_id)
        self._stamps.pop(memory_id, None)
        self.damaged.pop(memory_id, None)
        if status and stamp:
            try:
                data = self._files.read(names.checked(memory_id))
                self._index.add(parsed(memory_id, data, status.st_mtime))
            except HitchError as error:
                self.damaged[memory_id] = error.message
            self._stamps[memory_id] = stamp


def memories_of(services: Services, workspace: Workspace) -> AbstractContextManager[Memories]:
    return services.parts.of(Toolset.MEMORY, workspace, Memories).current()


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _use(sizes: Mapping[str, int]) -> tuple[int, int, int]:
    drawers = {names.drawer_of(memory_id) for memory_id in sizes if "/" in memory_id}
    return len(sizes), sum(sizes.values()), len(drawers)
