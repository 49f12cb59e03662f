"""Applies a patch's operations in memory, each to the result of the ones before it."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self, assert_never

from hitch.common.errors import Code, HitchError
from hitch.common.filenames import unescape_bytes
from hitch.common.filetypes import is_binary, named_encoding
from hitch.patch import encoding, limits, matching, operations
from hitch.patch.editing import BOM, revise_text
from hitch.workspace.changeset import Change, Content, FileContent, LinkContent
from hitch.workspace.letter_case import find_aliases
from hitch.workspace.paths import MAX_LINKS, WorkspacePath, resolve_path, walk_path
from hitch.workspace.root import FileKind

# Preparing a text for loose matching takes about as long as this many searches.
_PREPARATION_SEARCHES = 8


@dataclass(frozen=True)
class FileOrigin:
    """Where a file was before the patch, and its hash there."""

    path: WorkspacePath
    sha256: str


@dataclass(frozen=True)
class PatchedFile:
    """A file's bytes or a symlink's target, while a patch is planned."""

    # For a symlink, its target.
    data: bytes
    mode: int = 0o644
    is_link: bool = False
    origin: FileOrigin | None = field(default=None, compare=False)
    # The `encoding` that the patch wrote it in, if it named one.
    codec: str | None = field(default=None, compare=False)

    @property
    def content(self) -> Content:
        return (
            LinkContent(os.fsdecode(self.data))
            if self.is_link
            else FileContent.holding(self.data, self.mode)
        )

    def text(self, codec: str | None) -> str | None:
        """Returns the text to show in a diff, or None for a symlink or a binary file."""
        if self.is_link or is_binary(self.data, codec):
            return None
        return self.data.decode(named_encoding(self.data, codec).codec, errors="replace")

    def with_executable(self, executable: bool) -> Self:
        if executable == bool(self.mode & 0o100):
            return self
        # Whoever may read it may run it.
        runners = (self.mode & 0o444) >> 2 if executable else 0
        return replace(self, mode=self.mode & ~0o111 | runners)


@dataclass(frozen=True)
class PlannedChange:
    """One path, before and after the patch."""

    path: WorkspacePath
    before: PatchedFile | None
    after: PatchedFile | None

    @property
    def change(self) -> Change:
        basis = self.before.origin.sha256 if self.before and self.before.origin else None
        source = self.after.origin.path if self.after and self.after.origin else None
        content = self.after.content if self.after else None
        return Change(self.path, content, basis, moved_from=source)


class PatchPlan:
    """Holds the files that a patch touches, and applies its operations to them."""

    def __init__(self, top: WorkspacePath, codec: str | None) -> None:
        self._top = top
        self._codec = codec
        self._planned: dict[WorkspacePath, PlannedChange] = {}
        self._load_budget = limits.ByteBudget(limits.MAX_LOADED_BYTES, "load")
        self._search_budget = limits.ByteBudget(limits.MAX_SEARCHED_BYTES, "search")

    @property
    def changes(self) -> list[PlannedChange]:
        """Returns the paths whose content the patch changes."""
        return [planned for planned in self._planned.values() if planned.before != planned.after]

    def add(self, operation: operations.Operation) -> None:
        path = self._locate(operation.path)
        match operation:
            case operations.CreateFile(text=text):
                self._create(path, text)
            case operations.UpdateFile(revision=revision):
                self._update(path, revision)
            case operations.DeleteFile(removal=removal):
                self._delete(path, removal)
            case operations.MoveFile(new_path=new_path):
                self._move(path, new_path)
            case operations.SetExecutable(executable=executable):
                path, entry = self._follow_links(path)
                self._put(path, entry.with_executable(executable))
            case operations.ExpectHash(sha256=sha256):
                self._expect(path, sha256)
            case _:
                assert_never(operation)

    def has_line(self, name: str, line: str) -> bool:
        """Returns whether a file has `line`. An unreadable one might, once the patch creates it."""
        try:
            entry = self._follow_links(self._locate(name))[1]
            self._search_budget.spend(len(entry.data))
            text = entry.text(self._codec) or ""
        except HitchError:
            return True
        return bool(re.search(rf"(?m)^\ufeff?[ \t]*{re.escape(line)}[ \t\r]*$", text))

    def _create(self, path: WorkspacePath, text: str) -> None:
        self._require_free(path)
        replaced = self._load(path).before
        # Deleting and creating is the way to rewrite a file, and keeps its mode and encoding.
        template = replaced if replaced and not replaced.is_link else PatchedFile(b"")
        data = encoding.encode_new(text, template.data, self._codec)
        self._put(path, PatchedFile(data, template.mode, codec=self._codec))

    def _update(self, path: WorkspacePath, revision: operations.Revision) -> None:
        path, entry = self._follow_links(path)
        old, new = self._revise(entry, revision)
        if encoding.has_invalid_bytes(old):
            self._search_budget.spend(len(entry.data) * _PREPARATION_SEARCHES)
        data = encoding.encode_edit(old, new, entry.data, self._codec)
        self._put(path, replace(entry, data=data, codec=self._codec))

    def _delete(self, path: WorkspacePath, removal: operations.Revision | None) -> None:
        self._require_file(path)
        if removal is not None:
            _, entry = self._follow_links(path)
            _, remainder = self._revise(entry, removal)
            if remainder.removeprefix(BOM).strip():
                message = "the file holds more than the text given for it."
                hint = "Deleting removes the whole file. To remove a part of it, update it."
                raise matching.mismatch_error(message, hint)
        self._put(path, None)

    def _move(self, path: WorkspacePath, destination: str) -> None:
        entry = self._require_file(path)
        self._put(path, None)
        # Only now, since it may lie in a folder that takes the file's name.
        new_path = self._locate(destination)
        self._require_free(new_path)
        self._put(new_path, entry)

    def _expect(self, path: WorkspacePath, sha256: str) -> None:
        origin = self._follow_links(path)[1].origin
        if origin is None or origin.sha256 != sha256.strip().lower():
            hint = "Read the file again, and work from what it holds now."
            raise matching.mismatch_error(
                "expectedSha256 is not the file's hash before this patch.", hint
            )

    def _revise(self, entry: PatchedFile, revision: operations.Revision) -> tuple[str, str]:
        """Returns the entry's text before and after the revision."""
        self._search_budget.spend(len(entry.data) * _count_searches(revision))
        text = encoding.decode(entry.data, self._codec)
        try:
            return text, revise_text(text, revision, self._search_budget) if revision else text
        except HitchError as error:
            if error.code is Code.BASELINE_MISMATCH and encoding.has_invalid_bytes(text):
                hint = f"{error.hint} The file is not UTF-8. {encoding.ENCODING_HINT}"
                raise matching.mismatch_error(error.message, hint) from error
            raise

    def _locate(self, text: str) -> WorkspacePath:
        """Returns the entry that `text` names, without following a final symlink."""
        if not text.strip() or text.endswith("/"):
            message = f"{text!r} is not the path of a file."
            raise HitchError(Code.INVALID_PATH, message, "Name a file. Its folders are made.")
        # A file or a symlink that is gone by now may come back as a folder.
        # `resolve` explains a name that cannot be encoded.
        with suppress(UnicodeEncodeError):
            relative = unescape_bytes(text.removeprefix("./"))
            for planned in self.changes:
                if planned.after is None and relative.startswith(planned.path.prefix):
                    return planned.path.descend(relative.removeprefix(planned.path.prefix))
        path = resolve_path(self._top, text, follow=False)
        # Where case is ignored, a file that is gone by now is still on the disk in every spelling.
        gone = (each.path.parts for each in self._planned.values() if each.after is None)
        is_alias = path.parts in find_aliases(path.root, [path.parts, *gone])
        return replace(path, kind=FileKind.MISSING) if is_alias else path

    def _follow_links(self, path: WorkspacePath) -> tuple[WorkspacePath, PatchedFile]:
        """Returns the file at the end of any symlinks, as the patch has left them so far."""
        for _ in range(MAX_LINKS):
            entry = self._require_file(path)
            if not entry.is_link:
                return path, entry
            path = walk_path(path.parent or self._top, os.fsdecode(entry.data), follow=False)
        raise HitchError(Code.INVALID_PATH, "it is a symlink loop.", "Use another path.")

    def _require_file(self, path: WorkspacePath) -> PatchedFile:
        if entry := self._load(path).after:
            return entry
        hint = "Paths start at the workspace's root, and earlier edits count."
        raise HitchError(Code.FILE_NOT_FOUND, f"{path} does not exist.", hint)

    def _require_free(self, path: WorkspacePath) -> None:
        planned = self._planned.get(path)
        if planned.after if planned else path.kind is not FileKind.MISSING:
            hint = "Update it, or delete it earlier in the same patch."
            raise HitchError(Code.FILE_EXISTS, f"{path} exists already.", hint)

    def _load(self, path: WorkspacePath) -> PlannedChange:
        if path not in self._planned:
            entry = _load_file(path, self._load_budget)
            self._planned[path] = PlannedChange(path, entry, entry)
        return self._planned[path]

    def _put(self, path: WorkspacePath, entry: PatchedFile | None) -> None:
        self._planned[path] = replace(self._load(path), after=entry)


def _load_file(path: WorkspacePath, budget: limits.ByteBudget) -> PatchedFile | None:
    if path.kind is FileKind.MISSING:
        return None
    if path.kind is FileKind.LINK:
        data, mode = os.fsencode(path.link_target()), 0
    else:
        data, mode = _read(path, budget)
    return PatchedFile(
        data, mode, path.kind is FileKind.LINK, FileOrigin(path, hashlib.sha256(data).hexdigest())
    )


def _read(path: WorkspacePath, budget: limits.ByteBudget) -> tuple[bytes, int]:
    with path.open() as stream:
        status = os.fstat(stream.fileno())
        if status.st_size > limits.MAX_FILE_BYTES:
            message = f"{path} is larger than {limits.MAX_FILE_BYTES // limits.MIB} MiB."
            raise HitchError(Code.TOO_LARGE, message, "Change it with run_command.")
        budget.spend(status.st_size)
        # Set-user-ID is dropped, as the kernel drops it from a file that is written to.
        return stream.read(status.st_size), status.st_mode & 0o777


def _count_searches(revision: operations.Revision) -> int:
    if isinstance(revision, operations.TextReplacement):
        return 1
    return _PREPARATION_SEARCHES + sum(1 + len(hunk.anchors) for hunk in revision)
