"""Keeps a draft's .git from one command to the next. Everything that a command wrote is untrusted.

It is stored in two folders, which a sandbox gets as one:

- `git/` has objects, refs and the index, as regular files with known names, under a config that
  hitch wrote. Git in the bridge sees only this.
- `git-sandbox/` has all the rest: config, hooks, symlinks, and the alternates that could name the
  owner's real objects. Nothing in the bridge reads it.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch.git.filtered.cache import FilteredRepository
from hitch.git.private import open_empty_git
from hitch.git.repository import GitSetting, read_settings, render_config
from hitch.snapshots.disk import size_of
from hitch.snapshots.file_changes import UntrustedChange
from hitch.snapshots.layers import Layer
from hitch.snapshots.tree import open_or_make_folder, remove_entry, store_entry
from hitch.workspace.changeset import FileContent
from hitch.workspace.root import FileKind, Root

# With the history that it was given.
MAX_REPOSITORY_BYTES = 2**30

_DATA_FOLDERS = r"refs|logs|rebase-merge|rebase-apply|sequencer"
_DATA = {
    FileKind.DIR: re.compile(
        rf"|objects(/pack|/[0-9a-f]{{2}})?|info|({_DATA_FOLDERS})(/.+)?", re.S
    ),
    FileKind.FILE: re.compile(
        rf"HEAD|[A-Z_]+_HEAD|BISECT_LOG|index|packed-refs|shallow|({_DATA_FOLDERS})/.+"
        r"|info/(exclude|attributes)"
        r"|objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/pack-[0-9a-f]{40,64}\.(pack|idx))",
        re.S,
    ),
}
# Without these, git does not take the folder for a repository.
_NEEDED = {"": FileKind.DIR, "HEAD": FileKind.FILE, "objects": FileKind.DIR, "refs": FileKind.DIR}
_BRIDGE_SETTINGS: tuple[GitSetting, ...] = (
    # That cache is part of the index, and names folders for git to list.
    ("core.untrackedcache", "false"),
)


@dataclass(frozen=True)
class DraftRepositoryState(FilteredRepository):
    """Describes a draft's .git as a command got it."""

    # How often it had changed by then: at all, and in more than the index.
    changes: int = 0
    ref_changes: int = 0


@dataclass(frozen=True)
class RepositoryUpdate:
    """What a command changed in .git, checked and ready to be stored."""

    # Each with its repository, and its path inside that.
    entries: Sequence[tuple[str, str, UntrustedChange]] = ()
    moves_refs: bool = False
    # The paths in the new index, from the project. Empty if the index is unchanged.
    tracked: frozenset[str] = field(default_factory=frozenset)


class DraftRepository:
    """Use it with the draft's lock held."""

    def __init__(self, folder: Path, roots: Sequence[str]) -> None:
        self.data, self._rest = folder / "git", folder / "git-sandbox"
        # The refs that the owner's repository had, each time that it was taken in.
        self._given = folder / "given"
        self._roots = frozenset(roots)
        self.changes = self._ref_changes = 0

    def create(self, filtered: Path, project: Path, identity: Sequence[GitSetting]) -> None:
        """Links the files of the filtered repository, which are replaced but never rewritten."""
        for folder in (self.data, self._rest, self._given):
            folder.mkdir()
        for root in self._roots:
            data, rest, pointer = self.data / root, self._rest / root, project / root
            shutil.copytree(filtered / root, data, copy_function=os.link, dirs_exist_ok=True)
            settings = [*read_settings(data / "config"), *identity]
            own = [
                *settings,
                *_BRIDGE_SETTINGS,
                ("core.worktree", os.path.relpath(pointer.parent, data)),
            ]
            (data / "config").unlink()
            (data / "config").write_bytes(os.fsencode(render_config(own)))
            rest.mkdir(parents=True, exist_ok=True)
            (rest / "config").write_bytes(os.fsencode(render_config(settings)))
            pointer.parent.mkdir(parents=True, exist_ok=True)
            pointer.write_bytes(
                b"gitdir: %s\n" % os.fsencode(os.path.relpath(data, pointer.parent))
            )
        self.take_history(filtered)

    def take_history(self, filtered: Path) -> None:
        """Adds the commits that the owner's repository has now, and remembers its refs."""
        for root in self._roots:
            packs = self.data / root / "objects/pack"
            packs.mkdir(exist_ok=True)
            # Git finds a pack by its index, so that comes last.
            for file in sorted((filtered / root).glob("objects/pack/*"), reverse=True):
                with suppress(FileExistsError):
                    os.link(file, packs / file.name)
            (given := self._given / root).mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError, FileExistsError):
                refs = filtered / root / "packed-refs"
                os.link(refs, given / str(refs.stat().st_ino))

    def list_given_refs(self, root: str = ".git") -> list[tuple[str, bytes]]:
        """Returns the id and name of each ref that came from the owner. No command can alter it."""
        files = (self._given / root).iterdir()
        lines = {line for file in files for line in file.read_bytes().splitlines()}
        rows = (line.split(b" ", 1) for line in lines if not line.startswith(b"#"))
        return [(target.decode(), name) for target, name in rows]

    def list_given_tips(self, root: str = ".git") -> set[str]:
        refs = self.list_given_refs(root)
        return {target for target, name in refs if not name.startswith(b"refs/replace/")}

    def describe(self, note: str | None) -> tuple[DraftRepositoryState, list[Layer]]:
        state = DraftRepositoryState(
            self._roots, note=note, changes=self.changes, ref_changes=self._ref_changes
        )
        return state, [Layer(each, self._roots, self.changes) for each in (self._rest, self.data)]

    def note_change(self, moves_refs: bool = True) -> None:
        self.changes += 1
        self._ref_changes += moves_refs

    def split(
        self, untrusted: Sequence[UntrustedChange]
    ) -> tuple[list[UntrustedChange], list[UntrustedChange]]:
        """Returns the changes in .git, and the others."""
        inside = [change for change in untrusted if self._find_root(change.path)]
        return inside, [change for change in untrusted if not self._find_root(change.path)]

    def check(
        self, untrusted: Sequence[UntrustedChange], sent: DraftRepositoryState
    ) -> RepositoryUpdate:
        """Raises unless these changes to `sent` can be stored. It writes nothing."""
        entries = [
            (root, change.path[len(root) + 1 :], change)
            for change in untrusted
            if (root := self._find_root(change.path)) and not change.path.endswith(".lock")
        ]
        if any(_NEEDED.get(name, change.kind) is not change.kind for _, name, change in entries):
            message = "A draft cannot do without its repository."
            raise HitchError(Code.GIT_FAILED, message, "Leave .git in place.")
        moves_refs = any(_moves_refs(name, change) for _, name, change in entries)
        if moves_refs and sent.ref_changes != self._ref_changes:
            message = "Another command or a commit changed this draft's repository meanwhile."
            raise HitchError(Code.CONFLICT, message, "Run the command again.")
        if not moves_refs and sent.changes != self.changes:
            # Most likely it only refreshed the index, as `git status` does.
            entries = [each for each in entries if each[1] != "index"]
        files = {(r, n): c.content for r, n, c in entries if isinstance(c.content, FileContent)}
        self._require_room(sum(file.size for (_, name), file in files.items() if name != "index"))
        return RepositoryUpdate(entries, moves_refs, self._check_indexes(files))

    def store(self, update: RepositoryUpdate) -> None:
        """Stores objects, then what names them, then removals. So a crash loses no commit."""
        if not update.entries:
            return
        self.note_change(update.moves_refs)
        folders = {change.path for *_, change in update.entries if change.kind is FileKind.DIR}
        with closing(Root(str(self.data))) as data, closing(Root(str(self._rest))) as rest:
            for _, name, change in sorted(update.entries, key=_storing_order):
                is_data = change.kind in _DATA and bool(_DATA[change.kind].fullmatch(name))
                target, other = (data, rest) if is_data else (rest, data)
                *above, last = change.path.split("/")
                if change.content:
                    with open_or_make_folder(target, above) as folder:
                        store_entry(folder, last, change.content)
                for root in [other] if change.content else [data, rest]:
                    found = FileKind.of(root.lstat([*above, last]))
                    is_merged = found is FileKind.DIR and change.path in folders
                    is_own = root is data and name == "config"
                    if not (found is FileKind.MISSING or is_merged or is_own):
                        with root.folder(above) as folder:
                            remove_entry(folder, last)

    def _find_root(self, path: str) -> str | None:
        return next((root for root in self._roots if f"{path}/".startswith(f"{root}/")), None)

    def _require_room(self, size: int) -> None:
        if size and size + size_of(self.data) + size_of(self._rest) > MAX_REPOSITORY_BYTES:
            message = f"A draft's repository may take {MAX_REPOSITORY_BYTES // 2**20:,} MiB."
            raise HitchError(Code.TOO_LARGE, message, "Leave large files out of git.")

    def _check_indexes(self, files: Mapping[tuple[str, str], FileContent]) -> frozenset[str]:
        """Returns the tracked paths. Git would follow one such as ../x out of the draft."""
        tracked: set[str] = set()
        for root in (root for root, name in files if name == "index"):
            settings = read_settings(self.data / root / "config")
            paths = _list_index(files[root, "index"], settings)
            if paths is None or any({"", ".", "..", ".git"} & {*p.split("/")} for p in paths):
                message = (
                    "The index is damaged, split or sparse, or names a path outside the draft."
                )
                raise HitchError(Code.GIT_FAILED, message, "Use an ordinary index.")
            tracked.update(root.removesuffix(".git") + path for path in paths)
        return frozenset(tracked)


def _list_index(file: FileContent, settings: Sequence[GitSetting]) -> list[str] | None:
    with tempfile.TemporaryDirectory() as empty, open_empty_git(Path(empty), settings, b"") as git:
        with file.open() as source, (git.folder / "index").open("wb") as copy:
            shutil.copyfileobj(source, copy)
        with suppress(HitchError):
            return git.records("ls-files", "--sparse", "-z")
    return None


def _moves_refs(name: str, change: UntrustedChange) -> bool:
    """Returns whether a change could undo another command's. A new object never does."""
    is_new_object = name.startswith("objects/") and change.kind is not FileKind.MISSING
    return not (is_new_object or name == "index" or change.kind is FileKind.DIR)


def _storing_order(entry: tuple[str, str, UntrustedChange]) -> int:
    _, name, change = entry
    if change.kind in (FileKind.DIR, FileKind.MISSING):
        return 0 if change.kind is FileKind.DIR else 4
    return 3 if not name.startswith("objects/") else 1 + name.endswith(".idx")
