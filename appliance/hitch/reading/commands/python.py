"""Suggests Python's commands: the tools themselves, since tox and pre-commit need a network."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, pairwise, takewhile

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
MAX_PACKAGES = 20

_TEST_FOLDERS = ("tests", "test", "testing")
_TEST_FILE = re.compile(r"(?:test_.*|.*_test|tests|conftest)\.py")
_RUNNER_SCRIPT = re.compile(r"run_?tests\.py")
_MODULE = r"[A-Za-z_]\w{0,40}(?:\.\w{1,40}){0,4}"
_MODE_BEFORE_PYTEST = re.compile(
    r"\b([A-Z]{1,20}_ENV=[a-z]{1,20}) [\w -]{0,40}\bpytest\b", re.ASCII
)
# A top folder, or a package's tests. Any other folder further down is only a part of the tests.
_WHOLE_TESTS = re.compile(r"[^/]+(?:/tests?)?/?")
_TAKES_VALUE = re.compile(r"-[cikmnopW]|--(?:cov|ignore|deselect|rootdir|basetemp|[\w-]+-config)")
_TOX_SYNTAX = re.compile(r"""\{(?:toxinidir|tox_root)\}/|\{posargs:?|["'}]|(?<!\S)\./""")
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
    """Returns whether the folder has test files, or it or a package has a folder of them."""
    named = islice(folder.subfolders(str.isidentifier), MAX_PACKAGES)
    places = [folder, *(each for each in named if each.has("__init__.py"))]
    for tests in chain.from_iterable(p.subfolders(_TEST_FOLDERS.__contains__) for p in places):
        inner = islice(tests.subfolders(lambda _: True), MAX_FILES_OF_A_KIND)
        if any(any(each.files(_TEST_FILE.fullmatch)) for each in (tests, *inner)):
            return True
    return any(folder.files(_TEST_FILE.fullmatch))


def _select_labels(words: Sequence[str]) -> list[str]:
    """Returns the tests that Django's runner is given, up to an option that may take a value."""
    rest = (word for word in words if not re.fullmatch(r"-v\d|--[\w-]+=.*", word))
    return list(takewhile(re.compile(_MODULE, re.ASCII).fullmatch, rest))


def _list_strings(value: object, depth: int = 6) -> list[str]:
    """Returns the strings in a TOML value. A list of single words is one command."""
    if isinstance(value, str):
        return [value]
    if not depth or not isinstance(value, dict | list):
        return []
    items = value.values() if isinstance(value, dict) else value
    found = [text for each in items for text in _list_strings(each, depth - 1)]
    return [" ".join(found)] if found == value and " " not in "".join(found) else found


class _PythonProject:
    def __init__(self, folder: SourceFolder) -> None:
        self._folder = folder

    def suggest_tests(self) -> Iterator[SuggestedCommand]:
        if words := self._choose_test_command():
            yield suggest(self._folder, CommandPurpose.TEST, *words)

    def _choose_test_command(self) -> Sequence[str] | None:
        """Prefers the runner that the project's own tasks use, and else takes pytest."""
        folder = self._folder
        is_django = "django" in self._declared or "django" in folder.text("manage.py").lower()
        is_site = is_django and folder.has("manage.py")
        has_pytest_config = self._is_configured("pytest")
        if not (has_pytest_config or self._has_pytest_django):
            # pytest cannot run Django's tests unless something sets Django up.
            if is_site:
                return "python", "manage.py", "test"
            if not self._is_run("pytest") and (own := self._find_own_runner()):
                return "python", *own
            if not self._uses("pytest") and self._list_arguments("-m unittest"):
                return "python", "-m", "unittest", "discover", *self._find_unittest_options()
        if has_pytest_config or is_site or has_python_tests(folder):
            mode = _MODE_BEFORE_PYTEST.search(self._tasks)
            return *(("env", mode[1]) if mode else ()), *PYTEST, *self._find_pytest_arguments()
        return None

    def _find_own_runner(self) -> list[str]:
        """Returns Python's arguments for Django's runner, or for a script that runs the tests."""
        folder = self._folder
        for place in (folder, *folder.subfolders(_TEST_FOLDERS.__contains__)):
            prefix = "" if place is folder else f"{place.path.name}/"
            for name in place.files(_RUNNER_SCRIPT.fullmatch):
                if place is folder or prefix + name in self._tasks:
                    return [prefix + name]
        for words in self._list_arguments(r"(?:-m django|django-admin(?:\.py)?) test"):
            if settings := self._find_django_settings(" ".join(words)):
                return ["-m", "django", "test", *_select_labels(words), f"--settings={settings}"]
        sites = re.findall(r"\b(test\w{0,20}/manage\.py) test\b", self._tasks)
        for script in sites[:MAX_INVOCATIONS]:
            if self._is_target(script):
                words = next(iter(self._list_arguments(f"{script} test")), [])
                return [script, "test", *_select_labels(words)]
        return []

    def _find_django_settings(self, arguments: str) -> str | None:
        """Returns the module that these arguments name, or else a task's variable."""
        found = re.search(rf"--(?:settings|ds)[= ]({_MODULE})", arguments) or re.search(
            rf"\bDJANGO_SETTINGS_MODULE *[=:] *[\"']?({_MODULE})", self._tasks
        )
        path = found[1].replace(".", "/") if found else ""
        return found[1] if found and any(map(self._is_target, (path, f"{path}.py"))) else None

    def _find_unittest_options(self) -> list[str]:
        words = next(iter(self._list_arguments("-m unittest discover")), [])
        # The first bare word is the folder to start in.
        given = dict(pairwise(["-s", *words]))
        options = {k: v for k in ("-s", "-t") if self._is_target(v := given.get(k, ""))}
        if re.fullmatch(r"[\w*]{1,30}\.py", pattern := given.get("-p", ""), re.ASCII):
            options["-p"] = pattern
        tests = next(self._folder.subfolders(_TEST_FOLDERS.__contains__), None)
        # Discovery enters only packages.
        if tests and not tests.has("__init__.py"):
            options.setdefault("-s", tests.path.name)
        return [word for option in options.items() for word in option]

    def _find_pytest_arguments(self) -> list[str]:
        """Returns what the project's tasks pass to pytest, where its settings do not say it."""
        folder = self._folder
        shared = f"{folder.text('tox.ini')}\n{folder.text('setup.cfg')}".replace("[tool:", "[")
        settings = str(table(folder.pyproject, "tool", "pytest")) + folder.text("pytest.ini")
        settings += shared.partition("[pytest]")[2].partition("\n[")[0]
        runs = self._list_arguments(r"(?:-m |(?:^|=|: |run )[ \t]*)py\.?test")
        first = runs[0] if runs else self._find_tests_among_strays()
        arguments = [word for word in first if word == "--asyncio-mode=auto"]
        lacks_settings = not re.search("DJANGO_SETTINGS_MODULE|--ds", settings)
        if self._has_pytest_django and lacks_settings:
            module = self._find_django_settings(" ".join(first))
            arguments += [f"--ds={module}"] if module else []
        # The word after an option may be its value.
        paths = [word for last, word in pairwise(["", *first]) if not _TAKES_VALUE.fullmatch(last)]
        paths = list(filter(self._is_target, paths))
        is_whole = "testpaths" not in settings and all(map(_WHOLE_TESTS.fullmatch, paths))
        return [*arguments, *paths] if is_whole else arguments

    def _find_tests_among_strays(self) -> list[str]:
        """Returns the folder of tests, if pytest would also collect from one that is no package."""
        folders = list(islice(self._folder.subfolders(str.isidentifier), MAX_PACKAGES))
        names = [
            each.path.name
            for each in folders
            if any(each.files(_TEST_FILE.fullmatch))
            if each.path.name in _TEST_FOLDERS or not each.has("__init__.py")
        ]
        own = [name for name in names if "test" in name]
        return own if own != names else []

    def _list_arguments(self, command: str) -> list[list[str]]:
        """Returns the words that follow `command`, which is a pattern, in each task that has it."""
        pattern = rf"{command}(?![\w.,<>=!~\[-])([^\n;&|]{{0,200}})"
        found = re.finditer(pattern, self._tasks_without_deps, re.M)
        texts = (re.sub(_TOX_SYNTAX, "", each[1]) for each in islice(found, MAX_INVOCATIONS))
        return [text.split()[:MAX_ARGUMENTS] for text in texts]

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
        # Pyright's settings alone ask for no command, since they may only serve an editor.
        for tool in ("basedpyright", "pyright"):
            if tool in self._declared or self._is_run(tool):
                yield self._suggest(lint, tool, self._find_targets(tool, default=None))
                break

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

    def _find_targets(self, command: str, default: str | None = ".") -> list[str]:
        """Returns the paths that the project's own tasks pass to a command."""
        invocations = re.finditer(rf"\b{command} ([^\n;&|]{{1,200}})", self._tasks)
        for found in islice(invocations, MAX_INVOCATIONS):
            arguments = re.sub(r"--(?:config|exclude|extend|cache)[\w-]* +\S+", "", found[1])
            words = arguments.split()[:MAX_ARGUMENTS]
            if "." in words:
                return ["."]
            if targets := list(filter(self._is_target, words)):
                return targets
        return [default] if default else []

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
    def _has_pytest_django(self) -> bool:
        """A build also installs what only tox or a workflow lists."""
        return "pytest-django" in self._declared or self._is_run("pytest-django")

    @cached_property
    def _declared(self) -> set[str]:
        quoted = re.findall(r"""["']([\w-]{1,40})["'<>=~!\[ ;]""", self._folder.text("setup.py"))
        indented = re.findall(r"^[ \t]+([\w-]+)", self._folder.text("setup.cfg"), re.M)
        return self._folder.python_dependencies | {name.lower() for name in quoted + indented}

    @cached_property
    def _tasks_without_deps(self) -> str:
        """A tool's name in tox's list of packages would pass for a run with no arguments."""
        return re.sub(r"^deps *=.*(?:\n[ \t].*)*", "", self._tasks, flags=re.M)

    @cached_property
    def _tasks(self) -> str:
        """Returns the text of the files that say what the project runs, without comments."""
        folder = self._folder
        texts = [folder.text(name) for name in _TASK_FILES]
        tool = table(folder.pyproject, "tool")
        hatch = [table(each, "scripts") for each in table(tool, "hatch", "envs").values()]
        texts += _list_strings([*hatch, table(tool, "tox"), table(tool, "pdm", "scripts")])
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
        return re.sub(r"#.*", "", "\n".join(texts)).replace("\\\n", " ")
