"""How some paths compare with the disk. Git asks the disk whether a path is a folder."""

import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hitch.workspace.git.layout import contents


@dataclass(frozen=True)
class Survey:
    """The folders that the paths name or lie in, each with its trailing slash."""

    real: frozenset[str]
    # Missing, or a file, or a symlink, or below one of those.
    imagined: frozenset[str]
    repositories: frozenset[str]

    def repository_above(self, path: str) -> str | None:
        """The outermost nested repository that `path` is inside."""
        above = _folders(path.removesuffix("/")) if self.repositories else ()
        return next((folder for folder in above if folder in self.repositories), None)

    @contextmanager
    def work_tree(self, top: Path, prefix: str) -> Iterator[Path]:
        """A tree that has all the folders at `prefix`, and the .gitignore files of `top`."""
        if not self.imagined:
            yield top
            return
        with tempfile.TemporaryDirectory(prefix="hitch-tree-") as name:
            sketch = Path(name)
            for folder in ("", *_folders(prefix), *(prefix + real for real in sorted(self.real))):
                (sketch / folder).mkdir(exist_ok=True)
                if not (patterns := top / folder / ".gitignore").is_symlink():
                    _copy(patterns, sketch / folder / ".gitignore")
            for folder in sorted(self.imagined):
                # One that cannot be made, as when its path is too long, is judged as a file.
                with suppress(OSError):
                    (sketch / prefix / folder).mkdir()
            yield sketch


def survey(location: str, paths: Iterable[str]) -> Survey:
    innermost = {path[: path.rfind("/") + 1] for path in paths}
    folders = {folder for path in innermost for folder in _folders(path)}
    real = {""} if _is_folder(location) else set()
    for folder in sorted(folders):
        above = folder[: folder.rfind("/", 0, -1) + 1]
        if above in real and _is_folder(f"{location}/{folder[:-1]}"):
            real.add(folder)
    repositories = {f for f in real if f and os.path.lexists(f"{location}/{f}.git")}
    return Survey(frozenset(real), frozenset(folders - real), frozenset(repositories))


def _folders(path: str) -> Iterator[str]:
    """For "a/b/c", "a/" and then "a/b/"."""
    end = 0
    while end := path.find("/", end) + 1:
        yield path[:end]


def _is_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except OSError:
        return False


def _copy(source: Path, target: Path) -> None:
    if data := contents(source):
        target.write_bytes(data)
