"""What a model needs to know on arrival, in one reply."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, islice, product

from hitch import replies
from hitch.errors import HitchError
from hitch.policy.schema import Tier
from hitch.values import Omissible, Value
from hitch.workspace import resolve
from hitch.workspace.git.summary import GitSummary, summary
from hitch.workspace.listing import list_folder
from hitch.workspace.manifests import MAX_SCRIPTS, Manifests, is_project
from hitch.workspace.noise import Noise
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.reading import Page, Unread, read_pages
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind

INSTRUCTION_NAMES = ("AGENTS.md", "GPT.md")
MAX_INSTRUCTIONS = 6
INSTRUCTION_CHARS = 10_000
MAX_TREE_ENTRIES = 100
TREE_CHARS = 2500
PROJECT_DEPTH = 3
MAX_PROJECT_FOLDERS = 300
PROJECT_CHARS = 1500
PATH_CHARS = 1000


class Identity(Value):
    workspace_id: str
    workspace_name: str
    root_alias: str = "workspace:/"
    root_path: str
    chatgpt_mode: Tier
    # Why the workspace cannot be used at present.
    problem: Omissible[str] = None


class Roster(Value):
    workspaces: list[Identity]
    note: Omissible[str] = None


class Overview(Identity):
    path: str
    project_type: str
    languages: list[str]
    frameworks: list[str]
    package_manager: str | None
    scripts: dict[str, str]
    test_command: list[str] | None
    git: GitSummary | None
    tree: list[str]
    projects: list[str]
    instructions: list[Page | Unread]
    note: Omissible[str] = None


def roster(workspaces: Iterable[Workspace]) -> Roster:
    every = [_identity(workspace) for workspace in workspaces]
    shown = replies.fitting(every)
    note = f"{len(every) - len(shown)} more are not shown. Ask the owner for the name."
    return Roster(workspaces=shown, note=note if shown != every else None)


def overview(workspace: Workspace, folder: WorkspacePath) -> Overview:
    manifests = Manifests(folder.expect(Kind.DIR))
    notes = [f"{name} could not be parsed." for name in manifests.broken]
    if len(manifests.scripts) == MAX_SCRIPTS:
        notes.append("package.json may have more scripts.")
    noise = Noise(workspace, folder)
    return Overview(
        **dict(_identity(workspace)) | {"chatgpt_mode": folder.rules.tier},
        path=replies.head(str(folder), PATH_CHARS),
        project_type=manifests.project_type,
        languages=manifests.languages,
        frameworks=manifests.frameworks,
        package_manager=manifests.package_manager,
        scripts=manifests.scripts,
        test_command=manifests.test_command,
        git=_git(workspace, folder, notes),
        tree=_tree(noise, notes),
        projects=[] if is_project(folder) else _projects(noise, notes),
        instructions=_instructions(folder),
        note=" ".join(notes) or None,
    )


def instruction_places(path: WorkspacePath) -> Iterator[tuple[WorkspacePath, str]]:
    """Each folder from the root down and each name, so that the nearest come last."""
    folders = [step for step in path.lineage() if step.kind is Kind.DIR]
    return product(reversed(folders), INSTRUCTION_NAMES)


def _identity(workspace: Workspace) -> Identity:
    try:
        tier, problem = workspace.top().rules.tier, None
    except HitchError as error:
        tier, problem = Tier.READONLY, f"{replies.head(error.message, PATH_CHARS)} {error.hint}"
    return Identity(
        workspace_id=workspace.id,
        workspace_name=workspace.name,
        root_path=workspace.root.path,
        chatgpt_mode=tier,
        problem=problem,
    )


def _git(workspace: Workspace, folder: WorkspacePath, notes: list[str]) -> GitSummary | None:
    try:
        return summary(workspace, folder)
    except HitchError:
        notes.append("Git's state could not be read; git_status says why.")
        return None


def _tree(noise: Noise, notes: list[str]) -> list[str]:
    listing = list_folder(noise, depth=1, limit=MAX_TREE_ENTRIES)
    names = [entry.path for entry in listing.entries]
    names = names[: _fitting(names, TREE_CHARS)]
    if len(names) < listing.total:
        notes.append(f"tree has {len(names)} of {listing.total} entries; see list_directory.")
    return names


def _projects(noise: Noise, notes: list[str]) -> list[str]:
    names = [str(project) for project in _projects_below(noise)]
    shown = names[: _fitting(names, PROJECT_CHARS)]
    if names:
        which = "a project" if shown == names else "a project (there are more than these)"
        notes.append(f"Pass {which} as `path` for its own overview.")
    return shown


def _projects_below(noise: Noise) -> Iterator[WorkspacePath]:
    level = [noise.start]
    for _ in range(PROJECT_DEPTH):
        folders = (child for folder in level for child in _subfolders(folder))
        kept, level = noise.without(list(islice(folders, MAX_PROJECT_FOLDERS))), []
        for folder in kept:
            with suppress(PermissionError):
                if is_project(folder):
                    yield folder
                else:
                    level.append(folder)


def _subfolders(folder: WorkspacePath) -> list[WorkspacePath]:
    try:
        return sorted((each for each in folder.children() if each.kind is Kind.DIR), key=str)
    except HitchError:
        return []


def _instructions(folder: WorkspacePath) -> list[Page | Unread]:
    *_, top = folder.lineage()
    files = []
    for step, name in instruction_places(folder):
        with suppress(HitchError):
            files.append(str(resolve.walk(step, name).expect(Kind.FILE)))
    return read_pages(top, files[-MAX_INSTRUCTIONS:], INSTRUCTION_CHARS)


def _fitting(texts: Iterable[str], budget: int) -> int:
    """How many of `texts`, from the first, fit in `budget`."""
    return sum(spent <= budget for spent in accumulate(replies.cost(text) + 1 for text in texts))
