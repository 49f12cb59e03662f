"""A plan: a model's words, known by their hash."""

import hashlib
from dataclasses import dataclass
from typing import BinaryIO, Self

from hitch.errors import Code, HitchError
from hitch.handoff.folder import Name, file_of
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import Kind
from hitch.workspace.text import encoding_of

MAX_PLAN_BYTES = 100 * 1024


@dataclass(frozen=True)
class Plan:
    text: str

    @classmethod
    def of(cls, text: str) -> Self | None:
        """None for a blank one. An editor's line endings do not make it another plan."""
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip()
        data = text.encode(errors="replace")
        if len(data) >= MAX_PLAN_BYTES:
            raise _too_large()
        if "\0" in text:
            raise _not_text()
        return cls(data.decode() + "\n") if text else None

    @classmethod
    def read(cls, stream: BinaryIO) -> Self | None:
        data = stream.read(MAX_PLAN_BYTES + 1)
        if len(data) > MAX_PLAN_BYTES:
            raise _too_large()
        try:
            return cls.of(data.decode(encoding_of(data).codec))
        except UnicodeDecodeError as error:
            raise _not_text() from error

    @classmethod
    def current(cls, project: WorkspacePath) -> Self | None:
        if (path := file_of(project, Name.PLAN)).kind is Kind.MISSING:
            return None
        with path.open() as stream:
            return cls.read(stream)

    @property
    def sha256(self) -> str:
        """Spaces at the ends of lines are kept in the text, but do not make it another plan."""
        lines = (line.rstrip(" \t") for line in self.text.split("\n"))
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def _too_large() -> HitchError:
    message = f"A plan may have {MAX_PLAN_BYTES // 1024} KiB."
    return HitchError(Code.TOO_LARGE, message, "Shorten it, or hand it over in parts.")


def _not_text() -> HitchError:
    return HitchError(Code.INVALID_TASK, "The plan is not UTF-8 text.", "Save it as UTF-8.")
