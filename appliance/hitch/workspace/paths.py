"""The checked path. Holding one means that policy has passed it and every folder above it.

`resolve_path` makes one from the text that a model wrote.
"""

import errno
import os
import unicodedata
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import BinaryIO, NoReturn, Protocol

from hitch.common.errors import Code, HitchError
from hitch.common.filenames import unescape_bytes
from hitch.policy import folder_config, parsing
from hitch.policy.rules import GIT_FOLDER_MARKS, Rules
from hitch.policy.schema import Tier
from hitch.workspace.root import FOLDER_FLAGS, FileKind, Root, open_regular, stat_entry

MAX_DEPTH = 100
MAX_NAME_BYTES = 255

MAX_PATH_CHARS = 4096
MAX_LINKS = 40


@dataclass(frozen=True)
class ContentVerdict:
    hidden: set[str] = field(default_factory=set)
    # The absolute paths of the files that it depends on. It holds until one of them changes.
    inputs: set[str] = field(default_factory=set)


class ContentCheck(Protocol):
    def judge(self, folder: "WorkspacePath", names: Sequence[str]) -> ContentVerdict:
        """Says which of these entries are hidden, where `Rules.depends_on_content` holds."""

    def hides_version(self, folder: "WorkspacePath", name: str, blob: str | None) -> bool:
        """Says the same of a version that git holds. None stands for all of its versions."""


class DeniedError(HitchError):
    """Names the denied entry in `path`. It may be a folder or a link's target on the way."""

    path: str


@dataclass(frozen=True)
class WorkspacePath:
    """Get one from `Workspace.resolve`, or from another's `child`, `descend` or `children`."""

    root: Root
    parts: tuple[str, ...]
    # What was there at the time of the check.
    kind: FileKind = field(compare=False)
    # For a folder, the rules inside it.
    rules: Rules = field(compare=False, repr=False)
    parent: "WorkspacePath | None" = field(compare=False, repr=False)
    content_check: ContentCheck = field(compare=False, repr=False)

    @classmethod
    def top(cls, root: Root, rules: Rules, content_check: ContentCheck) -> "WorkspacePath":
        with _translate_os_errors("."):
            rules = rules_inside(root.descriptor, "", rules)
        return cls(root, (), FileKind.DIR, rules, None, content_check)

    def __str__(self) -> str:
        return "/".join(self.parts) or "."

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else ""

    @property
    def prefix(self) -> str:
        """Returns what the paths inside this folder start with."""
        return "/".join((*self.parts, ""))

    @property
    def location(self) -> str:
        """Returns the absolute path, for a program such as git that takes no descriptor."""
        return os.path.join(self.root.path, *self.parts)

    def ancestors(self) -> Iterator["WorkspacePath"]:
        """Yields this path, then each folder above it up to the workspace's root."""
        path: WorkspacePath | None = self
        while path:
            yield path
            path = path.parent

    def fenced(self) -> "WorkspacePath":
        """Returns this folder as a root, which no path can leave by `..` or by a symlink."""
        return replace(self, parent=None)

    def child(self, name: str, as_dir: bool = False) -> "WorkspacePath":
        """Returns the entry `name`, without following a symlink. `as_dir` checks it as a folder."""
        if self.kind is not FileKind.DIR:
            entry = self._check_entry(None, name, FileKind.MISSING, as_dir)
        else:
            with self.folder() as folder:
                entry = self._check_entry(folder, name, None, as_dir)
        if not self._without_hidden([entry]):
            raise denied_error(str(entry))
        return entry

    def descend(self, relative: str) -> "WorkspacePath":
        """Returns the entry at a path that a program such as git reported. It need not exist."""
        *folders, last = relative.rstrip("/").split("/")
        path = self
        for name in folders:
            path = path.child(name, as_dir=True)
        return path.child(last, as_dir=relative.endswith("/"))

    def children(self) -> list["WorkspacePath"]:
        """Returns the permitted entries of this folder, in no order."""
        found = []
        with self.folder() as folder, os.scandir(folder) as entries:
            for entry in entries:
                try:
                    found.append(
                        self._check_entry(folder, entry.name, FileKind.of_entry(entry), False)
                    )
                except HitchError as error:
                    if error.code is Code.POLICY_INVALID:
                        raise
        return self._without_hidden(found)

    def has(self, name: str) -> bool:
        """Returns whether this folder has such an entry, permitted or not."""
        return self.kind is FileKind.DIR and self.root.lstat((*self.parts, name)) is not None

    def expect(self, kind: FileKind) -> "WorkspacePath":
        """Returns this path, or raises if it is not of that kind."""
        if self.kind is kind:
            return self
        if self.kind is FileKind.MISSING:
            raise _not_found_error(str(self))
        if kind is FileKind.DIR:
            raise HitchError(Code.NOT_A_DIRECTORY, f"{self} is not a folder.", "Use read_file.")
        raise HitchError(Code.NOT_A_FILE, f"{self} is not a regular file.", "Use list_directory.")

    def require(self, tier: Tier) -> None:
        """Raises unless the mode at this path allows `tier`."""
        if not self.rules.tier.allows(tier):
            place = self if self.parts else "This workspace"
            message = f"{place} is in {self.rules.tier} mode, and this needs {tier}."
            raise HitchError(Code.MODE_DISABLED, message, "Only the owner can change the mode.")

    @contextmanager
    def folder(self) -> Iterator[int]:
        with _translate_os_errors(str(self)), self.root.folder(self.parts) as descriptor:
            yield descriptor

    def open(self) -> BinaryIO:
        with _translate_os_errors(str(self)):
            return self.root.open(self.expect(FileKind.FILE).parts)

    def stat(self) -> os.stat_result | None:
        with _translate_os_errors(str(self)):
            return self.root.lstat(self.parts)

    def link_target(self) -> str:
        with _translate_os_errors(str(self)), self.root.folder(self.parts[:-1]) as folder:
            return os.readlink(self.name, dir_fd=folder)

    def _check_entry(
        self, folder: int | None, name: str, kind: FileKind | None, as_dir: bool
    ) -> "WorkspacePath":
        parts = (*self.parts, name)
        path = "/".join(parts)
        _check_shape(parts)
        kind = kind or FileKind.of(None if folder is None else stat_entry(folder, name))
        if is_denied(self.rules, path, kind, as_dir):
            raise denied_error(path)
        rules = self.rules
        if kind is FileKind.DIR and folder is not None:
            # A folder that cannot be entered has no rules of its own, and nothing to read.
            with _translate_os_errors(path), suppress(PermissionError):
                rules = _enter_folder(folder, name, path, rules)
        return WorkspacePath(self.root, parts, kind, rules, self, self.content_check)

    def _without_hidden(self, entries: list["WorkspacePath"]) -> list["WorkspacePath"]:
        """Returns the entries of this folder, less those that are hidden for their content."""
        rules, prefix = self.rules, self.prefix
        names = [e.name for e in entries if needs_content_check(rules, prefix + e.name, e.kind)]
        hidden = self.content_check.judge(self, names).hidden if names else ()
        return [entry for entry in entries if entry.name not in hidden] if hidden else entries


def resolve_path(top: WorkspacePath, text: str, follow: bool = True) -> WorkspacePath:
    """Follows `text` from the root. With `follow` off, a symlink at the very end is the result."""
    if len(text) > MAX_PATH_CHARS or "\0" in text or not _is_encodable(text):
        message = f"A path is text of at most {MAX_PATH_CHARS} characters, with no NUL."
        raise HitchError(Code.INVALID_PATH, message, "Correct the path.")
    # Policy must see a character as that character, not as surrogates that stand for its bytes.
    text = os.fsdecode(os.fsencode(text))
    normal = _normalize(text)
    # A name may really hold a backslash, or end in a space.
    if normal != text and (exact := walk_path(top, text, follow)).kind is not FileKind.MISSING:
        return exact
    if (unescaped := unescape_bytes(text)) != text:
        path = walk_path(top, _normalize(unescaped), follow)
        # In `src\xdata.py`, the backslash follows a folder, as on Windows.
        if path.kind is not FileKind.MISSING or not _has_folder(top, normal):
            return path
    return top if normal == "/" else walk_path(top, normal, follow)


def walk_path(start: WorkspacePath, text: str, follow: bool = True) -> WorkspacePath:
    """Follows `text` from the folder `start` as the kernel would, and checks every entry."""
    path, names = _start_walk(start, text, text)
    links = 0
    while names:
        name = names.popleft()
        if path.kind not in (FileKind.DIR, FileKind.MISSING):
            path.expect(FileKind.DIR)
        if name == "..":
            path = path.parent or _raise_outside(text)
            continue
        entry = _find_child(path, name, as_dir=bool(names))
        if entry.kind is not FileKind.LINK or not (names or follow):
            path = entry
            continue
        if (links := links + 1) > MAX_LINKS:
            raise HitchError(Code.INVALID_PATH, f"{text} is a symlink loop.", "Use another path.")
        path, first = _start_walk(path, entry.link_target(), text)
        names = first + names
    return path


def is_denied(rules: Rules, path: str, kind: FileKind, as_dir: bool = False) -> bool:
    """Returns whether policy denies an entry by name. The tools and the sandbox both use this."""
    if kind is FileKind.LINK:
        return rules.denies(path, False) or rules.denies(path, True)
    if as_dir and kind is not FileKind.MISSING and rules.denies(path, kind is FileKind.DIR):
        return True
    return rules.denies(path, as_dir or kind is FileKind.DIR)


def needs_content_check(rules: Rules, path: str, kind: FileKind) -> bool:
    if kind is FileKind.FILE:
        return rules.depends_on_content(path)
    # Git's index may hold a version of it, even where the folder has none.
    return rules.allows_as_committed(path)


def is_denied_repository(folder: int, path: str, rules: Rules) -> bool:
    return bool(stat_entry(folder, "HEAD")) and rules.denies_repository(
        path, _find_git_entries(folder)
    )


def rules_inside(folder: int, prefix: str, rules: Rules) -> Rules:
    """Returns `rules`, narrowed by the folder's own `.c2c.json` and `.c2cignore`."""
    config = read_folder_config(folder, prefix, folder_config.CONFIG_FILE)
    return rules.narrowed(
        prefix, config, read_folder_config(folder, prefix, folder_config.DENY_FILE)
    )


def read_folder_config(folder: int, prefix: str, name: str) -> bytes | None:
    if stat_entry(folder, name) is None:
        return None
    try:
        with open_regular(folder, name) as stream:
            return stream.read(parsing.MAX_FILE_BYTES + 1)
    except OSError as error:
        # A symlink's target would be an ordinary file, which the model could edit.
        problem = "must not be a symlink" if error.errno == errno.ELOOP else error.strerror
        raise parsing.policy_error(prefix + name, None, f"cannot be read: {problem}") from error


def denied_error(path: str) -> DeniedError:
    error = DeniedError(
        Code.ACCESS_DENIED_SENSITIVE_FILE,
        f"{path} is denied by policy.",
        "Work without it. Only the owner can allow it.",
    )
    error.path = path
    return error


def _enter_folder(folder: int, name: str, path: str, rules: Rules) -> Rules:
    """Returns the rules inside the subfolder `name`, or raises if it holds git's own data."""
    inner = os.open(name, FOLDER_FLAGS, dir_fd=folder)
    try:
        if is_denied_repository(inner, path, rules):
            raise denied_error(path)
        return rules_inside(inner, f"{path}/", rules)
    finally:
        os.close(inner)


def _find_git_entries(folder: int) -> list[str]:
    return [name for name in GIT_FOLDER_MARKS if stat_entry(folder, name)]


def _check_shape(parts: tuple[str, ...]) -> None:
    name = parts[-1]
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise HitchError(Code.INVALID_PATH, f"{name!r} is not a file name.", "Correct the path.")
    if len(parts) > MAX_DEPTH or len(os.fsencode(name)) > MAX_NAME_BYTES:
        raise HitchError(
            Code.INVALID_PATH,
            f"A path may be {MAX_DEPTH} folders deep, with {MAX_NAME_BYTES} bytes to a name.",
            "Use a shorter path.",
        )


def _not_found_error(path: str) -> HitchError:
    hint = "Paths start at the workspace's root. Find it with list_directory or search_workspace."
    return HitchError(Code.FILE_NOT_FOUND, f"{path} does not exist.", hint)


@contextmanager
def _translate_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        message = f"The file system does not let the owner's account open {path}."
        raise HitchError(Code.PERMISSION_DENIED, message, "Tell the owner.") from error
    except OSError as error:
        # It was removed, or replaced by something else, after the check.
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EISDIR, errno.EINVAL):
            raise _not_found_error(path) from error
        raise


def _normalize(text: str) -> str:
    return text.strip().replace("\\", "/").removeprefix("workspace:/")


def _has_folder(top: WorkspacePath, text: str) -> bool:
    """Returns whether the folder that would hold `text` exists."""
    try:
        return walk_path(top, str(PurePosixPath(text).parent)).kind is FileKind.DIR
    except HitchError:
        return False


def _start_walk(start: WorkspacePath, text: str, asked: str) -> tuple[WorkspacePath, deque[str]]:
    path = PurePosixPath(text)
    if not path.is_absolute():
        return start, deque(path.parts)
    *_, top = start.ancestors()
    if not path.is_relative_to(top.location):
        _raise_outside(asked)
    return top, deque(path.relative_to(top.location).parts)


def _find_child(folder: WorkspacePath, name: str, as_dir: bool) -> WorkspacePath:
    """Finds an entry in either Unicode form: a model writes é as one character, macOS as two."""
    entry = folder.child(name, as_dir)
    if entry.kind is FileKind.MISSING and not name.isascii():
        for spelling in (unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
            if len(os.fsencode(spelling)) <= MAX_NAME_BYTES and folder.has(spelling):
                return folder.child(spelling, as_dir)
    return entry


def _is_encodable(text: str) -> bool:
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return False
    return True


def _raise_outside(text: str) -> NoReturn:
    raise HitchError(
        Code.PATH_OUTSIDE_WORKSPACE,
        f"{text} leads out of the workspace.",
        "Give a path relative to the workspace's root. list_workspaces shows the roots. "
        "In a command's output, /workspace stands for its project.",
    )


def join_path(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def split_path(path: str) -> list[str]:
    return path.split("/") if path else []
