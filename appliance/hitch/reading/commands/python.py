"""Suggests Python's commands: the tools themselves, since tox and pre-commit need a network."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from hitch.reading.commands.suggestion import CommandPurpose, SuggestedCommand, suggest
from hitch.reading.source_folder import MAX_FILES_OF_A_KIND, SourceFolder, table

PYTHON_MANIFESTS = (
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "requirements.txt",
    "Pipfile",
    "pytest.ini",
)
PYTEST = ("python", "-m", "pytest")
MAX_INVOCATIONS = 6
MAX_ARGUMENTS = 10

_TEST_FOLDERS = ("tests", "test", "testing")
_TEST_FILE = re.compile(r"(?:test_.*|.*_test|tests|conftest)\.py")
_TASK_FILES = ("tox.ini", "noxfile.py", "Makefile", "justfile", "Justfile")
_WORKFLOW = r".*(?:ci|test|lint|check|main|python|style|format|typ|ruff|mypy|flake8|black).*"
# The files that configure a tool, besides its section in a shared file.
_OWN_CONFIG = {
    "pytest": ("pytest.ini", ".pytest.ini", "pytest.toml", "conftest.py"),
    "ruff": ("ruff.toml", ".ruff.toml"),
    "flake8": (".flake8",),
    "mypy": ("mypy.ini", ".mypy.ini"),
    "black": (),
}
# It cannot be taken for an option, or lead out of the folder.
_PLAIN_PATH = re.compile(r"\w[\w-]{0,40}(?:[./]\w[\w-]{0,40}){0,4}/?", re.ASCII)


def suggest_python(folder: SourceFolder) -> Iterator[SuggestedCommand]:
    if folder.has(*PYTHON_MANIFESTS, "manage.py", "tox.ini"):
        project = _PythonProject(folder)
        yield from project.suggest_tests()
        yield from project.suggest_linters()
        yield from project.suggest_formatter()


def has_python_tests(folder: SourceFolder) -> bool:
    """Returns whether the folder has test files, or a folder of tests with Python in it."""
    for tests in folder.subfolders(_TEST_FOLDERS.__contains__):
        inner = islice(tests.subfolders(lambda _: True), MAX_FILES_OF_A_KIND)
        if any(any(each.files(_TEST_FILE.fullmatch)) for each in (tests, *inner)):
            return True
    return any(folder.files(_TEST_FILE.fullmatch))


class _PythonProject:
    def __init__(self, folder: SourceFolder) -> None:
        self._folder = folder

    def suggest_tests(self) -> Iterator[SuggestedCommand]:
        folder, test = self._folder, CommandPurpose.TEST
        is_django = "django" in self._declared or "django" in folder.text("manage.py").lower()
        # pytest cannot run Django's tests unless something sets Django up.
        sets_up_django = "pytest-django" in self._declared or folder.has("conftest.py")
        has_pytest_config = self._is_configured("pytest")
        if folder.has("manage.py") and is_django and not (sets_up_django or has_pytest_config):
            yield suggest(folder, test, "python", "manage.py", "test")
        elif has_pytest_config or (folder.has("manage.py") and is_django):
            yield suggest(folder, test, *PYTEST)
        elif has_python_tests(folder):
            is_unittest = not self._uses("pytest") and re.search(r"-m +unittest", self._tasks)
            yield suggest(folder, test, *(self._unittest() if is_unittest else PYTEST))

    def suggest_linters(self) -> Iterator[SuggestedCommand]:
        lint = CommandPurpose.LINT
        if self._uses("ruff"):
            # A project can set `fix = true`.
            yield self._suggest(lint, "ruff check --no-fix", self._find_targets("ruff check"))
        # A `[flake8]` section often outlives the move to ruff.
        if self._uses("flake8") and (self._is_run("flake8") or not self._uses("ruff")):
            yield self._suggest(lint, "flake8", self._find_targets("flake8"))
        if self._uses("mypy"):
            yield self._suggest(lint, "mypy", self._find_mypy_targets())

    def suggest_formatter(self) -> Iterator[SuggestedCommand]:
        names_ruff = re.search(r"ruff[-\"', ]{1,4}format", self._tasks)
        has_ruff_style = table(self._folder.pyproject, "tool", "ruff", "format")
        if names_ruff or (has_ruff_style and not self._is_run("black")):
            tool = "ruff format"
        elif self._uses("black"):
            tool = "black"
        elif self._uses("ruff") and not self._is_run("ruff"):
            tool = "ruff format"
        else:
            return  # A project that runs ruff only to lint does not want its files formatted.
        targets = self._find_targets(tool)
        yield self._suggest(CommandPurpose.FORMAT_CHECK, f"{tool} --check", targets)
        yield self._suggest(CommandPurpose.FORMAT_WRITE, tool, targets)

    def _suggest(self, purpose: CommandPurpose, start: str, targets: list[str]) -> SuggestedCommand:
        tool, *options = start.split()
        is_installed = tool in self._declared or any(
            tool in each.python_dependencies for each in self._folder.upwards()
        )
        note = None if is_installed else f"{tool} may be missing: no dependency list has it."
        return suggest(self._folder, purpose, tool, *options, *targets, note=note)

    def _unittest(self) -> list[str]:
        tests = next(self._folder.subfolders(_TEST_FOLDERS.__contains__), None)
        # Discovery enters only packages.
        start = ["-s", tests.path.name] if tests and not tests.has("__init__.py") else []
        return ["python", "-m", "unittest", "discover", *start]

    def _find_mypy_targets(self) -> list[str]:
        folder, keys = self._folder, ("files", "packages", "modules")
        if any(key in table(folder.pyproject, "tool", "mypy") for key in keys):
            return []
        for name in ("mypy.ini", ".mypy.ini", "setup.cfg"):
            section = folder.text(name).partition("[mypy]")[2].partition("\n[")[0]
            if re.search(rf"^(?:{'|'.join(keys)}) *[=:]", section, re.M | re.I):
                return []
        project = table(folder.pyproject, "project").get("name")
        package = project.replace("-", "_") if isinstance(project, str) else ""
        default = next((each for each in ("src", package) if self._is_target(each)), ".")
        return self._find_targets("mypy", default)

    def _find_targets(self, command: str, default: str = ".") -> list[str]:
        """Returns the paths that the project's own tasks pass to a command."""
        invocations = re.finditer(rf"\b{command} ([^\n;&|]{{1,200}})", self._tasks)
        for found in islice(invocations, MAX_INVOCATIONS):
            arguments = re.sub(r"--(?:config|exclude|extend|cache)[\w-]* +\S+", "", found[1])
            words = arguments.split()[:MAX_ARGUMENTS]
            if "." in words:
                return ["."]
            if targets := list(filter(self._is_target, words)):
                return targets
        return [default]

    def _is_target(self, untrusted_word: str) -> bool:
        is_source = "." not in untrusted_word or untrusted_word.endswith(".py")
        is_plain = is_source and _PLAIN_PATH.fullmatch(untrusted_word)
        return bool(is_plain) and self._folder.has_path(untrusted_word)

    def _uses(self, tool: str) -> bool:
        return tool in self._declared or self._is_configured(tool) or self._is_run(tool)

    def _is_run(self, tool: str) -> bool:
        return bool(re.search(rf"(?<![\w.\[-]){tool}(?:-check|-format)?(?![\w.\]-])", self._tasks))

    def _is_configured(self, tool: str) -> bool:
        shared = f"\n{self._folder.text('setup.cfg')}\n{self._folder.text('tox.ini')}"
        return (
            tool in table(self._folder.pyproject, "tool")
            or self._folder.has(*_OWN_CONFIG[tool])
            or any(f"\n[{prefix}{tool}]" in shared for prefix in ("", "tool:"))
        )

    @cached_property
    def _declared(self) -> set[str]:
        quoted = re.findall(r"""["']([\w-]{1,40})["'<>=~!\[ ;]""", self._folder.text("setup.py"))
        indented = re.findall(r"^[ \t]+([\w-]+)", self._folder.text("setup.cfg"), re.M)
        return self._folder.python_dependencies | {name.lower() for name in quoted + indented}

    @cached_property
    def _tasks(self) -> str:
        """Returns the text of the files that say what the project runs, without comments."""
        folder = self._folder
        texts = [folder.text(name) for name in _TASK_FILES]
        github = folder.subfolder(".github")
        for place, pattern in (
            (folder.subfolder("scripts"), r"(?:lint|check|format|test)\w*(?:\.sh)?"),
            (github and github.subfolder("workflows"), _WORKFLOW),
        ):
            if place:
                names = place.files(re.compile(pattern).fullmatch)
                texts += map(place.text, islice(names, MAX_FILES_OF_A_KIND))
        hooks = folder.text(".pre-commit-config.yaml")
        texts += re.findall(r"""^[ -]{0,20}id: *["']?([\w-]+)""", hooks, re.M)
        return re.sub(r"#.*", "", "\n".join(texts))
