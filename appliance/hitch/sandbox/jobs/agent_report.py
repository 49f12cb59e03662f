"""A local agent's own report of what it did. hitch saw none of it run."""

from typing import Literal

from pydantic import Field

from hitch.common.values import Value

MAX_OUTPUT_BYTES = 256 * 1024
NOTES_CHARS = 400
TESTS_CHARS = 300


class AgentReport(Value):
    workspace: str = Field(max_length=4096)
    # From the workspace's root.
    project: str = Field(default=".", max_length=4096)
    agent: str = Field(max_length=32)
    task_id: str = Field(max_length=64)
    iteration: int = Field(ge=0, le=999_999)
    changed_files: int = Field(default=0, ge=0)
    tests: str | None = Field(default=None, max_length=TESTS_CHARS)
    exit_status: Literal["ok", "failed", "blocked", "unknown"] = "unknown"
    exit_code: int | None = Field(default=None, ge=0, le=255)
    notes: str | None = Field(default=None, max_length=NOTES_CHARS)
    command: str = Field(default="", max_length=10_000)
    output: str = Field(default="", max_length=MAX_OUTPUT_BYTES)
    # It is dropped if this iteration has a record since then, in milliseconds since the epoch.
    unless_recorded_since: int | None = None
