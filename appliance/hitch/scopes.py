"""What a token may be allowed to do."""

from enum import StrEnum


class Scope(StrEnum):
    READ = "workspace.read"
    SEARCH = "workspace.search"
    GIT = "git.read"
    EXECUTION = "execution.read"
    DISPATCH = "dispatch.execute"
    WRITE = "workspace.write"
    RUN = "exec.run"
