"""Reads and writes the files in .ai-bridge/: the plan, the state of its run, and the results.

No symlink to the folder or to one of its files is followed, whoever planted it.
"""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import BinaryIO, Literal, Self

from pydantic import Field

from hitch.common.errors import Code, HitchError
from hitch.common.filetypes import encoding_of
from hitch.common.values import Value
from hitch.gate.apply import Gate
from hitch.gate.journal import JournalRecord
from hitch.gate.review import ProtectedPaths
from hitch.workspace.changeset import Change, FileContent, Override
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind

HANDOFF_FOLDER = ".ai-bridge"

MAX_PLAN_BYTES = 100 * 1024

MAX_ITERATIONS = 50
MAX_STATE_BYTES = 8192


class HandoffFile(StrEnum):
    PLAN = "current-plan.md"
    CONTEXT = "pro-context.md"
    STATE = "handoff-run-state.json"
    STATUS = "agent-status.md"
    DIFF = "implementation-diff.patch"
    LOG = "execution-log.jsonl"


@dataclass(frozen=True)
class HandoffPlan:
    """A plan that a model wrote for a local agent. Its hash identifies it."""

    text: str

    @classmethod
    def of(cls, text: str) -> Self | None:
        """Returns None for blank text. Normalises line endings, which editors change."""
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip()
        data = text.encode(errors="replace")
        if len(data) >= MAX_PLAN_BYTES:
            raise _too_large_error()
        if "\0" in text:
            raise _not_text_error()
        return cls(data.decode() + "\n") if text else None

    @classmethod
    def read(cls, stream: BinaryIO) -> Self | None:
        data = stream.read(MAX_PLAN_BYTES + 1)
        if len(data) > MAX_PLAN_BYTES:
            raise _too_large_error()
        try:
            return cls.of(data.decode(encoding_of(data).codec))
        except UnicodeDecodeError as error:
            raise _not_text_error() from error

    @classmethod
    def current(cls, project: WorkspacePath) -> Self | None:
        if (path := handoff_file(project, HandoffFile.PLAN)).kind is FileKind.MISSING:
            return None
        with path.open() as stream:
            return cls.read(stream)

    @property
    def sha256(self) -> str:
        """Ignores spaces at the ends of lines, so that trimming them makes no new plan."""
        lines = (line.rstrip(" \t") for line in self.text.split("\n"))
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()


class HandoffStopReason(StrEnum):
    """Why a run ended."""

    FINISHED = auto()
    PASSED = auto()
    MAX_ITERS = auto()
    NO_VERDICT = auto()
    NO_NEW_PLAN = auto()
    SAME_DIFF = auto()
    NO_FILES_CHANGED = auto()
    AGENT_FAILED = auto()
    TESTS_FAILED = auto()
    REVIEWER_FAILED = auto()
    DECLINED = auto()
    INTERRUPTED = auto()
    ERROR = auto()

    @property
    def is_success(self) -> bool:
        return self in (HandoffStopReason.FINISHED, HandoffStopReason.PASSED)


class HandoffRunState(Value):
    """The state of the latest run. The host writes it, and the tools read it."""

    version: Literal[1] = 1
    run_id: str
    state: Literal["running", "completed", "failed"] = "running"
    agent: str
    # The hash of the first plan, and then of each plan that a reviewer wrote.
    plan_hashes: tuple[str, ...] = Field(max_length=MAX_ITERATIONS)
    iteration: int = 1
    # How the agent exited in the latest iteration.
    exit_code: int | None = None
    timed_out: bool = False
    stop_reason: HandoffStopReason | None = None
    # Seconds since the epoch.
    started_at: int
    ended_at: int | None = None
    # The current step ends by this time, unless hitch itself was killed.
    due_at: int | None = None

    @classmethod
    def current(cls, project: WorkspacePath) -> Self | None:
        if (path := find_handoff_file(project, HandoffFile.STATE)) is None:
            return None
        with path.open() as stream:
            data = stream.read(MAX_STATE_BYTES)
        try:
            return cls.model_validate_json(data)
        except ValueError as error:
            message = f"{path} is damaged, or was written by another program or a newer hitch."
            hint = "The next run replaces it, or the owner can remove it."
            raise HitchError(Code.STATE_UNREADABLE, message, hint) from error

    @property
    def is_lost(self) -> bool:
        return self.state == "running" and self.due_at is not None and time.time() > self.due_at


def handoff_folder(project: WorkspacePath) -> WorkspacePath:
    """Returns the path of the project's handoff folder, which need not exist."""
    return _require_plain(project.child(HANDOFF_FOLDER, as_dir=True), FileKind.DIR)


def find_handoff_file(project: WorkspacePath, name: HandoffFile) -> WorkspacePath | None:
    path = handoff_folder(project).child(name.value)
    return path if path.kind is FileKind.FILE else None


def handoff_file(project: WorkspacePath, name: HandoffFile) -> WorkspacePath:
    """Returns the path of a handoff file, which need not exist."""
    return _require_plain(handoff_folder(project).child(name.value), FileKind.FILE)


def write_handoff_files(
    gate: Gate,
    workspace: Workspace,
    project: WorkspacePath,
    files: Mapping[HandoffFile, bytes | None],
    summary: str,
) -> JournalRecord | None:
    """Writes the files through the gate, and removes those whose content is None.

    The folder is protected, and this is the only way for a model to write there.
    """
    # The override covers only the handoff folder, not a protected folder around it.
    if ProtectedPaths(workspace).covers(project.child(HandoffFile.PLAN.value), FileKind.FILE):
        hint = "Give another project as `path`."
        raise HitchError(Code.PROTECTED_PATH, f"{project} is protected as a whole.", hint)
    with gate.exclusive():
        changes = []
        for name, data in files.items():
            path = handoff_file(project, name)
            after = None if data is None else FileContent.replacing(path, data)
            changes.append(Change(path, after, waived=Override.PROTECTION))
        return gate.apply(workspace, changes, summary)


def _require_plain(path: WorkspacePath, kind: FileKind) -> WorkspacePath:
    if path.kind not in (kind, FileKind.MISSING):
        message = f"{path} is a {path.kind}, where a handoff needs a plain {kind}."
        raise HitchError(Code.HANDOFF_FAILED, message, "The owner has to remove it.")
    return path


def _too_large_error() -> HitchError:
    message = f"A plan may have {MAX_PLAN_BYTES // 1024} KiB."
    return HitchError(Code.TOO_LARGE, message, "Shorten it, or hand it over in parts.")


def _not_text_error() -> HitchError:
    return HitchError(Code.INVALID_TASK, "The plan is not UTF-8 text.", "Save it as UTF-8.")
