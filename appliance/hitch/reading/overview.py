"""Describes a workspace in one reply: its project type, git state, tree and instruction files."""

import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice, product
from typing import Any

from hitch.common import replies
from hitch.common.errors import HitchError
from hitch.common.filetypes import encoding_of
from hitch.common.values import Omissible, Value
from hitch.git.status import GitSummary, summarize_repository
from hitch.policy.schema import Tier
from hitch.reading.files import FilePage, UnreadFile, read_pages
from hitch.reading.listing import NoiseFilter, list_folder
from hitch.workspace import paths
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind

MAX_MANIFEST_BYTES = 256 * 1024
MAX_DOTS = 200
MAX_SCRIPTS = 30
SCRIPT_CHARS = 100

_PYTHON = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile", "pytest.ini")
# The kind of project, its language, and the files that mark it.
_KINDS = (
    ("python", "Python", _PYTHON),
    ("rust", "Rust", ("Cargo.toml",)),
    ("go", "Go", ("go.mod",)),
    ("java", "Java", ("pom.xml", "build.gradle", "build.gradle.kts")),
    ("ruby", "Ruby", ("Gemfile",)),
    ("php", "PHP", ("composer.json",)),
    ("swift", "Swift", ("Package.swift",)),
    ("node", "TypeScript", ("tsconfig.json",)),
    ("node", "JavaScript", ("package.json",)),
    ("c", "C/C++", ("CMakeLists.txt", "meson.build", "configure.ac")),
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
_TEST_COMMANDS = {
    "manage.py": ["python", "manage.py", "test"],
    **{name: ["python", "-m", "pytest"] for name in _PYTHON},
    "Cargo.toml": ["cargo", "test"],
    "go.mod": ["go", "test", "./..."],
    "pom.xml": ["mvn", "test"],
    "gradlew": ["./gradlew", "test"],
    "Package.swift": ["swift", "test"],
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
    manifests = ProjectManifests(folder.expect(FileKind.DIR))
    notes = [f"{name} could not be parsed." for name in manifests.broken]
    if len(manifests.scripts) == MAX_SCRIPTS:
        notes.append("package.json may have more scripts.")
    noise = NoiseFilter(workspace, folder)
    return Overview(
        **dict(_summarize(workspace)) | {"chatgpt_mode": folder.rules.tier},
        path=replies.head(str(folder), PATH_CHARS),
        project_type=manifests.project_type,
        languages=manifests.languages,
        frameworks=manifests.frameworks,
        package_manager=manifests.package_manager,
        scripts=manifests.scripts,
        test_command=manifests.test_command,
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
        root_path=workspace.root.path,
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

    def __init__(self, folder: WorkspacePath) -> None:
        self._folder = folder
        self._names = {child.name for child in folder.children()}

    @property
    def project_type(self) -> str:
        return next((kind for kind, _, names in _KINDS if self._has(names)), "unknown")

    @property
    def languages(self) -> list[str]:
        return [language for _, language, names in _KINDS if self._has(names)]

    @property
    def frameworks(self) -> list[str]:
        return [title for name, title in _FRAMEWORKS.items() if name in self._dependencies]

    @property
    def package_manager(self) -> str | None:
        return next((tool for name, tool in _INSTALLERS.items() if name in self._names), None)

    @property
    def scripts(self) -> dict[str, str]:
        scripts = _table(self._package, "scripts").items()
        return {
            replies.head(name, SCRIPT_CHARS // 2): replies.head(command, SCRIPT_CHARS)
            for name, command in islice(scripts, MAX_SCRIPTS)
            if isinstance(command, str)
        }

    @property
    def test_command(self) -> list[str] | None:
        return next(self._test_commands(), None)

    def _test_commands(self) -> Iterator[list[str]]:
        if "pytest" in self._dependencies or _table(self._pyproject, "tool", "pytest"):
            yield ["python", "-m", "pytest"]
        yield from (argv for name, argv in _TEST_COMMANDS.items() if name in self._names)
        script = _table(self._package, "scripts").get("test")
        # `npm init` writes a script that only fails.
        if isinstance(script, str) and "no test specified" not in script:
            yield ["npm", "test"]
        if target := re.search(r"^(test|check) *:(?!=)", self._read_text("Makefile"), re.M):
            yield ["make", target[1]]
        if any(name.startswith("test_") and name.endswith(".py") for name in self._names):
            yield ["python", "-m", "pytest"]

    @property
    def broken(self) -> list[str]:
        parsed = {"package.json": self._package, "pyproject.toml": self._pyproject}
        return [name for name, value in parsed.items() if name in self._names and value is None]

    @cached_property
    def _dependencies(self) -> set[str]:
        tables = (
            _table(self._package, "dependencies"),
            _table(self._package, "devDependencies"),
            _table(self._pyproject, "tool", "poetry", "dependencies"),
        )
        lists = (
            self._read_text("requirements.txt").splitlines(),
            _table(self._pyproject, "project").get("dependencies"),
            *_table(self._pyproject, "project", "optional-dependencies").values(),
            *_table(self._pyproject, "dependency-groups").values(),
        )
        required = (str(line) for each in lists if isinstance(each, list) for line in each)
        names = [re.split(r"[^\w.-]", line.strip())[0] for line in required]
        return {name.lower() for each in (names, *tables) for name in each}

    @cached_property
    def _package(self) -> Any:
        return self._parse("package.json", json.loads)

    @cached_property
    def _pyproject(self) -> Any:
        return self._parse("pyproject.toml", tomllib.loads)

    def _has(self, names: Iterable[str]) -> bool:
        return not self._names.isdisjoint(names)

    def _parse(self, name: str, parse: Callable[[str], Any]) -> Any:
        text = self._read_text(name)
        # tomllib's memory grows with the square of the length of a dotted key.
        if name.endswith(".toml") and any(line.count(".") > MAX_DOTS for line in text.split("\n")):
            return None
        try:
            return parse(text)
        except (ValueError, RecursionError):
            return None

    def _read_text(self, name: str) -> str:
        try:
            with paths.walk_path(self._folder, name).open() as stream:
                data = stream.read(MAX_MANIFEST_BYTES)
        except HitchError:
            return ""
        encoding = encoding_of(data)
        return data.removeprefix(encoding.bom).decode(encoding.codec, errors="replace")


def _table(value: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
