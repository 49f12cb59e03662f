"""What a project is made of, guessed from the files at its top. A broken one tells nothing."""

import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from hitch import replies
from hitch.errors import HitchError
from hitch.workspace import resolve
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.text import encoding_of

MAX_BYTES = 256 * 1024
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


def is_project(folder: WorkspacePath) -> bool:
    return folder.has(".git") or any(folder.has(name) for *_, names in _KINDS for name in names)


class Manifests:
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
        if target := re.search(r"^(test|check) *:(?!=)", self._text("Makefile"), re.M):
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
            self._text("requirements.txt").splitlines(),
            _table(self._pyproject, "project").get("dependencies"),
            *_table(self._pyproject, "project", "optional-dependencies").values(),
            *_table(self._pyproject, "dependency-groups").values(),
        )
        required = (str(line) for each in lists if isinstance(each, list) for line in each)
        names = [re.split(r"[^\w.-]", line.strip())[0] for line in required]
        return {name.lower() for each in (names, *tables) for name in each}

    @cached_property
    def _package(self) -> Any:
        return self._parsed("package.json", json.loads)

    @cached_property
    def _pyproject(self) -> Any:
        return self._parsed("pyproject.toml", tomllib.loads)

    def _has(self, names: Iterable[str]) -> bool:
        return not self._names.isdisjoint(names)

    def _parsed(self, name: str, parse: Callable[[str], Any]) -> Any:
        text = self._text(name)
        # tomllib's memory grows with the square of the length of a dotted key.
        if name.endswith(".toml") and any(line.count(".") > MAX_DOTS for line in text.split("\n")):
            return None
        try:
            return parse(text)
        except (ValueError, RecursionError):
            return None

    def _text(self, name: str) -> str:
        try:
            with resolve.walk(self._folder, name).open() as stream:
                data = stream.read(MAX_BYTES)
        except HitchError:
            return ""
        encoding = encoding_of(data)
        return data.removeprefix(encoding.bom).decode(encoding.codec, errors="replace")


def _table(value: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
