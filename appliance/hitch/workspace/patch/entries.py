"""What is at a path while a patch is worked out: a file's bytes, or a symlink."""

import hashlib
import os
from dataclasses import dataclass, field, replace
from typing import Self

from hitch.errors import Code, HitchError
from hitch.workspace.changes.changeset import Content, File, Link
from hitch.workspace.patch import limits
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import Kind
from hitch.workspace.text import is_binary, named_encoding


@dataclass(frozen=True)
class Origin:
    """Where an entry was before the patch, and its hash there."""

    path: WorkspacePath
    sha256: str


@dataclass(frozen=True)
class Entry:
    # For a symlink, its target.
    data: bytes
    mode: int = 0o644
    is_link: bool = False
    origin: Origin | None = field(default=None, compare=False)
    # The `encoding` that the patch wrote it in, if it named one.
    codec: str | None = field(default=None, compare=False)

    @property
    def content(self) -> Content:
        return Link(os.fsdecode(self.data)) if self.is_link else File.holding(self.data, self.mode)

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


def load(path: WorkspacePath, allowance: limits.Allowance) -> Entry | None:
    if path.kind is Kind.MISSING:
        return None
    if path.kind is Kind.LINK:
        data, mode = os.fsencode(path.link_target()), 0
    else:
        data, mode = _read(path, allowance)
    return Entry(data, mode, path.kind is Kind.LINK, Origin(path, hashlib.sha256(data).hexdigest()))


def _read(path: WorkspacePath, allowance: limits.Allowance) -> tuple[bytes, int]:
    with path.open() as stream:
        status = os.fstat(stream.fileno())
        if status.st_size > limits.MAX_FILE_BYTES:
            message = f"{path} is larger than {limits.MAX_FILE_BYTES // limits.MIB} MiB."
            raise HitchError(Code.TOO_LARGE, message, "Change it with run_command.")
        allowance.spend(status.st_size)
        # Set-user-ID is dropped, as the kernel drops it from a file that is written to.
        return stream.read(status.st_size), status.st_mode & 0o777
