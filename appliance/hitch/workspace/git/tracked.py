"""What the index holds. Git is asked again only when the index has been rewritten."""

from collections.abc import Sequence
from functools import lru_cache

from hitch.workspace.git.private import opened
from hitch.workspace.git.process import records
from hitch.workspace.git.repository import Repository


class Tracked:
    """Paths are relative to the project."""

    def __init__(self, files: Sequence[str] = (), links: Sequence[str] = ()) -> None:
        self.files = frozenset(files)
        self.links = links
        # Filled as they are asked for, and dropped with this version of the index.
        self.committed_blobs: dict[str, str | None] = {}
        self._folders: set[str] = set()
        for path in files:
            while path and (path := path.rpartition("/")[0]) not in self._folders:
                self._folders.add(path)

    def holds(self, path: str) -> bool:
        """Whether this is a tracked file, or a folder with one somewhere in it."""
        path = path.rstrip("/")
        return path in self.files or path in self._folders


def tracked(repository: Repository) -> Tracked:
    try:
        status = (repository.layout.git_dir / "index").stat()
    except FileNotFoundError:
        return Tracked()
    stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    slot = _slot(repository.project.location, stamp)
    if not slot:
        with opened(repository) as git:
            entries = [line.split("\t", 1) for line in records(git("ls-files", "--stage", "-z"))]
        links = [path for facts, path in entries if facts.startswith("120000")]
        slot.append(Tracked([path for _, path in entries], links))
    return slot[0]


@lru_cache(maxsize=8)
def _slot(project: str, stamp: tuple[int, ...]) -> list[Tracked]:
    """The place for the answer about one version of one index."""
    return []
