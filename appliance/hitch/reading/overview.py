"""Describes a workspace in one reply: its project type, git state, tree and instruction files."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, product

from hitch.common import replies
from hitch.common.errors import HitchError
from hitch.common.values import Omissible, Value
from hitch.git.status import GitSummary, summarize_repository
from hitch.policy.schema import Tier
from hitch.reading.commands.python import PYTHON_MANIFESTS
from hitch.reading.commands.search import find_commands
from hitch.reading.commands.suggestion import CommandPurpose, SuggestedCommand
from hitch.reading.files import FilePage, UnreadFile, read_pages
from hitch.reading.listing import NoiseFilter, list_folder
from hitch.reading.source_folder import C_BUILD_FILES, ReadAllowance, SourceFolder, table
from hitch.workspace import paths
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind

MAX_SCRIPTS = 30
SCRIPT_CHARS = 100

# The kind of project, its language, and the files that mark it.
_KINDS = (
    ("python", "Python", PYTHON_MANIFESTS),
    ("rust", "Rust", ("Cargo.toml",)),
    ("go", "Go", ("go.mod",)),
    ("java", "Java", ("pom.xml", "build.gradle", "build.gradle.kts")),
    ("ruby", "Ruby", ("Gemfile",)),
    ("php", "PHP", ("composer.json",)),
    ("swift", "Swift", ("Package.swift",)),
    ("node", "TypeScript", ("tsconfig.json",)),
    ("node", "JavaScript", ("package.json",)),
    ("c", "C/C++", C_BUILD_FILES),
)
_INSTALLERS = {
    "uv.lock": "uv",
    "poetry.lock": "poetry",
    "pdm.lock": "pdm",
    "Pipfile": "pipenv",
    **dict.fromkeys(("pyproject.toml", "setup.py", "requirements.txt"), "pip"),
    "Cargo.toml": "cargo",
    "go.mod": "go",
    "pom.xml": "maven",
    **dict.fromkeys(("build.gradle", "build.gradle.kts"), "gradle"),
    "Gemfile": "bundler",
    "composer.json": "composer",
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package.json": "npm",
}
_FRAMEWORKS = {
    "@angular/core": "Angular",
    "@nestjs/core": "NestJS",
    "django": "Django",
    "express": "Express",
    "fastapi": "FastAPI",
    "fastify": "Fastify",
    "flask": "Flask",
    "jest": "Jest",
    "next": "Next.js",
    "pytest": "pytest",
    "react": "React",
    "svelte": "Svelte",
    "vite": "Vite",
    "vitest": "Vitest",
    "vue": "Vue",
}

INSTRUCTION_NAMES = ("AGENTS.md", "GPT.md")
MAX_INSTRUCTIONS = 6
INSTRUCTION_CHARS = 10_000
MAX_TREE_ENTRIES = 100
TREE_CHARS = 2500
PROJECT_DEPTH = 3
MAX_PROJECT_FOLDERS = 300
PROJECT_CHARS = 1500
COMMAND_CHARS = 2500
PATH_CHARS = 1000


class WorkspaceSummary(Value):
    workspace_id: str
    workspace_name: str
    root_alias: str = "workspace:/"
    root_path: str
    chatgpt_mode: Tier
    # Why the workspace cannot be used at present.
    problem: Omissible[str] = None


class WorkspaceList(Value):
    workspaces: list[WorkspaceSummary]
    note: Omissible[str] = None


class Overview(WorkspaceSummary):
    path: str
    project_type: str
    languages: list[str]
    frameworks: list[str]
    package_manager: str | None
    scripts: dict[str, str]
    test_command: list[str] | None
    commands: list[SuggestedCommand]
    git: GitSummary | None
    tree: list[str]
    projects: list[str]
    instructions: list[FilePage | UnreadFile]
    note: Omissible[str] = None


def summarize_workspaces(workspaces: Iterable[Workspace]) -> WorkspaceList:
    every = [_summarize(workspace) for workspace in workspaces]
    shown = replies.fit_items(every)
    note = f"{len(every) - len(shown)} more are not shown. Ask the owner for the name."
    return WorkspaceList(workspaces=shown, note=note if shown != every else None)


def build_overview(workspace: Workspace, folder: WorkspacePath) -> Overview:
    source = SourceFolder(folder.expect(FileKind.DIR), ReadAllowance())
    manifests = ProjectManifests(source)
    notes = [f"{name} could not be parsed." for name in manifests.broken]
    if len(manifests.scripts) == MAX_SCRIPTS:
        notes.append("package.json may have more scripts.")
    noise = NoiseFilter(workspace, folder)
    found = find_commands(source, noise)
    commands = replies.fit_items(found.commands, COMMAND_CHARS)
    if commands != found.commands or (commands and not found.is_complete):
        notes.append("There may be more commands; pass a folder as `path` for its own.")
    own_tests = (
        each.command
        for each in found.commands
        if each.purpose is CommandPurpose.TEST and each.cwd == str(folder)
    )
    return Overview(
        **dict(_summarize(workspace)) | {"chatgpt_mode": folder.rules.tier},
        path=replies.head(str(folder), PATH_CHARS),
        project_type=manifests.project_type,
        languages=manifests.languages,
        frameworks=manifests.frameworks,
        package_manager=manifests.package_manager,
        scripts=manifests.scripts,
        test_command=next(own_tests, None),
        commands=commands,
        git=_read_git(workspace, folder, notes),
        tree=_list_tree(noise, notes),
        projects=[] if is_project(folder) else _list_projects(noise, notes),
        instructions=_read_instructions(folder),
        note=" ".join(notes) or None,
    )


def instruction_places(path: WorkspacePath) -> Iterator[tuple[WorkspacePath, str]]:
    """Yields each folder from the root down with each file name, so that the nearest come last."""
    folders = [step for step in path.ancestors() if step.kind is FileKind.DIR]
    return product(reversed(folders), INSTRUCTION_NAMES)


def is_project(folder: WorkspacePath) -> bool:
    return folder.has(".git") or any(folder.has(name) for *_, names in _KINDS for name in names)


def _summarize(workspace: Workspace) -> WorkspaceSummary:
    try:
        tier, problem = workspace.top().rules.tier, None
    except HitchError as error:
        tier, problem = Tier.READONLY, f"{replies.head(error.message, PATH_CHARS)} {error.hint}"
    return WorkspaceSummary(
        workspace_id=workspace.id,
        workspace_name=workspace.name,
        root_path=workspace.host_root,
        chatgpt_mode=tier,
        problem=problem,
    )


def _read_git(workspace: Workspace, folder: WorkspacePath, notes: list[str]) -> GitSummary | None:
    try:
        return summarize_repository(workspace, folder)
    except HitchError:
        notes.append("Git's state could not be read; git_status says why.")
        return None


def _list_tree(noise: NoiseFilter, notes: list[str]) -> list[str]:
    listing = list_folder(noise, depth=1, limit=MAX_TREE_ENTRIES)
    names = [entry.path for entry in listing.entries]
    names = replies.fit_texts(names, TREE_CHARS)
    if len(names) < listing.total:
        notes.append(f"tree has {len(names)} of {listing.total} entries; see list_directory.")
    return names


def _list_projects(noise: NoiseFilter, notes: list[str]) -> list[str]:
    names = [str(project) for project in _projects_below(noise)]
    shown = replies.fit_texts(names, PROJECT_CHARS)
    if names:
        which = "a project" if shown == names else "a project (there are more than these)"
        notes.append(f"Pass {which} as `path` for its own overview.")
    return shown


def _projects_below(noise: NoiseFilter) -> Iterator[WorkspacePath]:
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
        return sorted((each for each in folder.children() if each.kind is FileKind.DIR), key=str)
    except HitchError:
        return []


def _read_instructions(folder: WorkspacePath) -> list[FilePage | UnreadFile]:
    *_, top = folder.ancestors()
    files = []
    for step, name in instruction_places(folder):
        with suppress(HitchError):
            files.append(str(paths.walk_path(step, name).expect(FileKind.FILE)))
    return read_pages(top, files[-MAX_INSTRUCTIONS:], INSTRUCTION_CHARS)


class ProjectManifests:
    """Guesses what a project is made of from the files at its top. A broken one is skipped."""

    def __init__(self, folder: SourceFolder) -> None:
        self._folder = folder

    @property
    def project_type(self) -> str:
        return next((kind for kind, _, names in _KINDS if self._folder.has(*names)), "unknown")

    @property
    def languages(self) -> list[str]:
        return [language for _, language, names in _KINDS if self._folder.has(*names)]

    @property
    def frameworks(self) -> list[str]:
        dependencies = self._folder.node_dependencies | self._folder.python_dependencies
        return [title for name, title in _FRAMEWORKS.items() if name in dependencies]

    @property
    def package_manager(self) -> str | None:
        return next((tool for name, tool in _INSTALLERS.items() if self._folder.has(name)), None)

    @property
    def scripts(self) -> dict[str, str]:
        scripts = table(self._folder.package, "scripts").items()
        return {
            replies.head(name, SCRIPT_CHARS // 2): replies.head(command, SCRIPT_CHARS)
            for name, command in islice(scripts, MAX_SCRIPTS)
            if isinstance(command, str)
        }

    @property
    def broken(self) -> list[str]:
        parsed = {"package.json": self._folder.package, "pyproject.toml": self._folder.pyproject}
        return [name for name, value in parsed.items() if self._folder.has(name) and value is None]
