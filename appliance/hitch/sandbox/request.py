"""A request to run a command, and the refusals that need no sandbox."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from hitch.common.callers import OWNER_IDENTITY, Identity
from hitch.common.errors import Code, HitchError
from hitch.drafts.draft import Draft
from hitch.gate.approvals.proposals import Requester
from hitch.policy.schema import Tier
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import is_home, project_of
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind

_PRIVILEGE = frozenset({"sudo", "su", "doas"})
_GIT_NETWORK = frozenset({"push", "fetch", "pull", "clone", "ls-remote"})
_PROJECTS_NAMED = 30
_NO_NETWORK_HINT = "Ask the owner for what you need. For a push, use request_push."


@dataclass(frozen=True)
class CommandRequest:
    workspace: Workspace
    cwd: WorkspacePath
    argv: tuple[str, ...]
    stdin: str = ""
    timeout_ms: int = 60_000
    keep_changes: bool = True
    # For `git_commit`'s check: a folder with the commit's permitted files, to show in place of the
    # project's and its build output. Nothing that the command changes is kept.
    commit_folder: Path | None = None
    # Whether stdin stays open for more input.
    interactive: bool = False
    # Whose job it is, and in whose name the owner is asked about what is withheld.
    identity: Identity = OWNER_IDENTITY
    # Shown with the job's record.
    notes: str | None = None
    # The id of a running job, whose loopback the command shares. It is not checked yet.
    connect_to: str | None = None

    @property
    def requester(self) -> Requester:
        return Requester(self.identity, "run_command", self.workspace.id)

    @cached_property
    def project(self) -> WorkspacePath:
        return self.workspace.project if isinstance(self.workspace, Draft) else project_of(self.cwd)

    @property
    def cwd_in_project(self) -> str:
        return "/".join(self.cwd.parts[len(self.project.parts) :])

    def check(self) -> None:
        """Raises unless policy lets a command run in this folder, and the command could work."""
        self.cwd.expect(FileKind.DIR).require(Tier.WRITE_EXEC)
        _refuse_hopeless(self.argv)
        if is_home(self.workspace, self.project):
            found = ", ".join(find_repositories(self.project)) or "none was found"
            raise HitchError(
                Code.COMMAND_DENIED,
                "A command sees its whole project, and a home directory is never one.",
                f"Set cwd to a git repository: {found}.",
            )


def _refuse_hopeless(argv: tuple[str, ...]) -> None:
    """Saves the model a confusing failure. This is no boundary: the sandbox is."""
    program = PurePosixPath(argv[0]).name
    if program == "git" and _GIT_NETWORK & set(argv[1:2]):
        message = f"{program} needs a network, and commands have none."
        raise HitchError(Code.COMMAND_DENIED, message, _NO_NETWORK_HINT)
    if program in _PRIVILEGE:
        message = f"{program} cannot work: a command can gain no privilege."
        raise HitchError(Code.COMMAND_DENIED, message, "Run the command without it.")


def find_repositories(top: WorkspacePath, depth: int = 3) -> list[str]:
    found: list[str] = []
    level = [top]
    for _ in range(depth):
        inside = [entry for folder in level[:200] for entry in _list_folders(folder)]
        found += sorted(str(folder) for folder in inside if _is_repository(folder))
        level = [folder for folder in inside if str(folder) not in found]
    return found[:_PROJECTS_NAMED]


def _list_folders(folder: WorkspacePath) -> list[WorkspacePath]:
    try:
        return [entry for entry in folder.children() if entry.kind is FileKind.DIR]
    except HitchError:
        return []


def _is_repository(folder: WorkspacePath) -> bool:
    try:
        return folder.has(".git")
    except PermissionError:
        return False
