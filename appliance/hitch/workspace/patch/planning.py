"""Carrying out operations in memory, each on what the ones before it left."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import assert_never

from hitch.errors import Code, HitchError
from hitch.filenames import unescape_bytes
from hitch.workspace.changes.changeset import Change
from hitch.workspace.patch import encoding, limits, mismatch
from hitch.workspace.patch import operations as op
from hitch.workspace.patch.entries import Entry, load
from hitch.workspace.patch.revising import BOM, revised
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.resolve import MAX_LINKS, resolve, walk
from hitch.workspace.root import Kind

# Preparing a text for loose matching takes about as long as this many searches.
_PREPARATION = 8


@dataclass(frozen=True)
class Draft:
    path: WorkspacePath
    before: Entry | None
    after: Entry | None

    @property
    def change(self) -> Change:
        basis = self.before.origin.sha256 if self.before and self.before.origin else None
        source = self.after.origin.path if self.after and self.after.origin else None
        content = self.after.content if self.after else None
        return Change(self.path, content, basis, moved_from=source)


class Plan:
    def __init__(self, top: WorkspacePath, codec: str | None) -> None:
        self._top = top
        self._codec = codec
        self._drafts: dict[WorkspacePath, Draft] = {}
        self._loading = limits.Allowance(limits.MAX_LOADED_BYTES, "load")
        self._searching = limits.Allowance(limits.MAX_SEARCHED_BYTES, "search")

    @property
    def drafts(self) -> list[Draft]:
        """Those that change something."""
        return [draft for draft in self._drafts.values() if draft.before != draft.after]

    def add(self, operation: op.Operation) -> None:
        path = self._locate(operation.path)
        match operation:
            case op.Create(text=text):
                self._create(path, text)
            case op.Update(revision=revision):
                self._update(path, revision)
            case op.Delete(removal=removal):
                self._delete(path, removal)
            case op.Move(new_path=new_path):
                self._move(path, new_path)
            case op.SetExecutable(executable=executable):
                path, entry = self._followed(path)
                self._put(path, entry.with_executable(executable))
            case op.Expect(sha256=sha256):
                self._expect(path, sha256)
            case _:
                assert_never(operation)

    def has_line(self, name: str, line: str) -> bool:
        """Tells whether a file holds `line`. One that cannot be read may, once it is created."""
        try:
            entry = self._followed(self._locate(name))[1]
            self._searching.spend(len(entry.data))
            text = entry.text(self._codec) or ""
        except HitchError:
            return True
        return bool(re.search(rf"(?m)^\ufeff?[ \t]*{re.escape(line)}[ \t\r]*$", text))

    def _create(self, path: WorkspacePath, text: str) -> None:
        self._require_free(path)
        replaced = self._draft(path).before
        # Deleting and creating is the way to rewrite a file, and keeps its mode and encoding.
        model = replaced if replaced and not replaced.is_link else Entry(b"")
        data = encoding.encode_new(text, model.data, self._codec)
        self._put(path, Entry(data, model.mode, codec=self._codec))

    def _update(self, path: WorkspacePath, revision: op.Revision) -> None:
        path, entry = self._followed(path)
        old, new = self._revise(entry, revision)
        if encoding.has_invalid_bytes(old):
            self._searching.spend(len(entry.data) * _PREPARATION)
        data = encoding.encode_edit(old, new, entry.data, self._codec)
        self._put(path, replace(entry, data=data, codec=self._codec))

    def _delete(self, path: WorkspacePath, removal: op.Revision | None) -> None:
        self._existing(path)
        if removal is not None and self._remainder(path, removal).removeprefix(BOM).strip():
            hint = "Deleting removes the whole file. To remove a part of it, update it."
            raise mismatch.refusal("the file holds more than the text given for it.", hint)
        self._put(path, None)

    def _remainder(self, path: WorkspacePath, removal: op.Revision) -> str:
        return self._revise(self._followed(path)[1], removal)[1]

    def _move(self, path: WorkspacePath, destination: str) -> None:
        entry = self._existing(path)
        self._put(path, None)
        # Only now, since it may lie in a folder that takes the file's name.
        new_path = self._locate(destination)
        self._require_free(new_path)
        self._put(new_path, entry)

    def _expect(self, path: WorkspacePath, sha256: str) -> None:
        origin = self._followed(path)[1].origin
        if origin is None or origin.sha256 != sha256.strip().lower():
            hint = "Read the file again, and work from what it holds now."
            raise mismatch.refusal("expectedSha256 is not the file's hash before this patch.", hint)

    def _revise(self, entry: Entry, revision: op.Revision) -> tuple[str, str]:
        """Returns the entry's text before and after the revision."""
        self._searching.spend(len(entry.data) * _searches(revision))
        text = encoding.decode(entry.data, self._codec)
        try:
            return text, revised(text, revision, self._searching) if revision else text
        except HitchError as error:
            if error.code is Code.BASELINE_MISMATCH and encoding.has_invalid_bytes(text):
                hint = f"{error.hint} The file is not UTF-8. {encoding.NAME_IT}"
                raise mismatch.refusal(error.message, hint) from error
            raise

    def _locate(self, text: str) -> WorkspacePath:
        """The entry that `text` names, not followed if it is a symlink."""
        if not text.strip() or text.endswith("/"):
            message = f"{text!r} is not the path of a file."
            raise HitchError(Code.INVALID_PATH, message, "Name a file. Its folders are made.")
        # A file or a symlink that is gone by now may come back as a folder.
        # `resolve` explains a name that cannot be encoded.
        with suppress(UnicodeEncodeError):
            relative = unescape_bytes(text.removeprefix("./"))
            for draft in self.drafts:
                if draft.after is None and relative.startswith(draft.path.prefix):
                    return draft.path.descend(relative.removeprefix(draft.path.prefix))
        return resolve(self._top, text, follow=False)

    def _followed(self, path: WorkspacePath) -> tuple[WorkspacePath, Entry]:
        """The file at the end of any symlinks, as the patch has left them so far."""
        for _ in range(MAX_LINKS):
            entry = self._existing(path)
            if not entry.is_link:
                return path, entry
            path = walk(path.parent or self._top, os.fsdecode(entry.data), follow=False)
        raise HitchError(Code.INVALID_PATH, "it is a symlink loop.", "Use another path.")

    def _existing(self, path: WorkspacePath) -> Entry:
        if entry := self._draft(path).after:
            return entry
        hint = "Paths start at the workspace's root, and earlier edits count."
        raise HitchError(Code.FILE_NOT_FOUND, f"{path} does not exist.", hint)

    def _require_free(self, path: WorkspacePath) -> None:
        draft = self._drafts.get(path)
        if draft.after if draft else path.kind is not Kind.MISSING:
            hint = "Update it, or delete it earlier in the same patch."
            raise HitchError(Code.FILE_EXISTS, f"{path} exists already.", hint)

    def _draft(self, path: WorkspacePath) -> Draft:
        if path not in self._drafts:
            entry = load(path, self._loading)
            self._drafts[path] = Draft(path, entry, entry)
        return self._drafts[path]

    def _put(self, path: WorkspacePath, entry: Entry | None) -> None:
        self._drafts[path] = replace(self._draft(path), after=entry)


def _searches(revision: op.Revision) -> int:
    if isinstance(revision, op.Replacement):
        return 1
    return _PREPARATION + sum(1 + len(hunk.anchors) for hunk in revision)
