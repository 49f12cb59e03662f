"""Reads a Python project's manifests."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

from hitch.environments import local_paths
from hitch.environments.choices import BuildChoices
from hitch.environments.manifests import ManifestFolder, read_workflows
from hitch.environments.parts import NAME, REQUIREMENT, PackageManager, ProjectPart, Toolchain
from hitch.environments.versions import find_preferred_version
from hitch.reading.source_folder import table
from hitch.reading.workflows import list_test_jobs

PYTHON_LOCKS = ("uv.lock", "poetry.lock")
MAX_ASKED = 50
MAX_INCLUDED_SECTIONS = 5

# The extras, groups and requirements files that tests and linters need, by their usual names.
_FOR_TESTS = r"(unit[-_]?)?test(s|ing)?|dev(el|elop|elopment)?|lint(ers?|ing)?|typ(es|ing|echeck)"
_NOT_FOR_TESTS = r"(?i)doc|bench|release|publish|gpu|cuda"
_INSTALL_LINE = re.compile(r"\b(?:pip3? install|uv (?:sync|run)|poetry install) [^\n;&|]{1,500}")
# These serve CI itself, or are files.
_CI_TOOL = re.compile(
    r"(pip|uv|tox|nox|poetry|hatch|pdm|twine|codecov|coveralls)\b|.*\.(whl|gz|txt)"
)
_KIND = rf"(base|common|main|{_FOR_TESTS})"
_BESIDE = re.compile(rf"({_KIND}[-_.])?requirements([-_.]{_KIND})?\.txt")
_INSIDE = re.compile(rf"(requirements|{_KIND})\.txt")
_INCLUDE = re.compile(r"^[ \t]*(?:-[rc]|--requirement|--constraint)[ \t=]*(\S+)", re.M)
# A setup.py names its extras only when it runs. The installer skips those that it lacks.
_USUAL_EXTRAS = ("dev", "test", "testing", "tests")


def is_python_manifest(name: str) -> bool:
    return name in ("pyproject.toml", "setup.py", "requirements") or bool(_BESIDE.fullmatch(name))


def has_python_members(folder: ManifestFolder) -> bool:
    return "workspace" in table(folder.toml("pyproject.toml"), "tool", "uv")


def read_python(folder: ManifestFolder, choices: BuildChoices) -> ProjectPart | None:
    pyproject = folder.toml("pyproject.toml")
    manager, poetry = _find_python_manager(folder, pyproject), table(pyproject, "tool", "poetry")
    project = table(pyproject, "project")
    is_package = bool(project or "build-system" in pyproject or poetry or folder.has("setup.py"))
    runners = _read_test_runners(folder, pyproject)
    asked = set(_list_asked_extras(runners))
    extras = [*table(project, "optional-dependencies"), *table(poetry, "extras")]
    asked.update(extras if "--all-extras" in runners else ())
    if manager is PackageManager.PIP and is_package and _has_unknown_extras(project):
        extras = [*_USUAL_EXTRAS, *choices.extras, *asked]
    all_groups = [*table(pyproject, "dependency-groups"), *table(poetry, "group")]
    wanted = set(_select_names([*extras, *all_groups], choices.extras))
    optional = _select_names([*extras, *all_groups], asked)
    optional = tuple(n for n in optional if n not in wanted and not re.search(_NOT_FOR_TESTS, n))
    groups = _select_names(all_groups, (*choices.extras, *optional))
    requirements, included = (
        _find_requirements(folder) if manager is PackageManager.PIP else ((), ())
    )
    if manager is PackageManager.PIP and not (is_package or groups or requirements):
        return None
    folder.watch(*PYTHON_LOCKS, "setup.py", "setup.cfg", "uv.toml", "poetry.toml")
    required = project.get("requires-python") or _convert_poetry_range(
        table(poetry, "dependencies").get("python")
    )
    own = [folder.path] if is_package else []
    # A setup.py may have extras for tests, but that cannot be told without running it.
    stated = [*table(project, "optional-dependencies"), *groups, *requirements]
    lists_tests = manager is not PackageManager.PIP or any(re.search("test|dev", n) for n in stated)
    for_tests = () if lists_tests else _list_runner_requirements(runners, pyproject)
    return ProjectPart(
        folder=folder.path,
        manager=manager,
        preferred=find_preferred_version(folder, Toolchain.PYTHON),
        required=folder.version("pyproject.toml", required),
        is_package=is_package,
        extras=_select_names(extras, (*choices.extras, *optional)),
        groups=groups,
        optional=optional,
        requirements=requirements,
        test_requirements=tuple(
            dict.fromkeys(r for r in for_tests if re.fullmatch(REQUIREMENT, r))
        ),
        local_packages=tuple(
            dict.fromkeys([*own, *local_paths.find_python_packages(folder, included)])
        ),
    )


def _find_python_manager(folder: ManifestFolder, pyproject: dict[str, Any]) -> PackageManager:
    if pyproject and folder.has("uv.lock"):
        return PackageManager.UV
    if table(pyproject, "tool", "poetry") or (pyproject and folder.has("poetry.lock")):
        return PackageManager.POETRY
    is_uv = table(pyproject, "tool", "uv") and (
        "project" in pyproject or has_python_members(folder)
    )
    return PackageManager.UV if is_uv else PackageManager.PIP


def _read_test_runners(folder: ManifestFolder, pyproject: dict[str, Any]) -> str:
    """Returns tox's section for tests, and the lines with which CI's test jobs install."""
    texts = [folder.text(name) for name in ("tox.ini", "setup.cfg") if folder.has(name)]
    texts.append(str(table(pyproject, "tool", "tox").get("legacy_tox_ini", "")))
    sections = [_read_tox_section(each, "testenv") for each in texts]
    # A section can take in another's list, as with `{[base]deps}`.
    for text, section in zip(texts, sections[:], strict=True):
        included = re.findall(r"\{\[([\w:-]{1,40})\]deps\}", section)[:MAX_INCLUDED_SECTIONS]
        sections += (_read_tox_section(text, name) for name in included)
    jobs = [] if folder.path else list_test_jobs(read_workflows(folder.reader))
    installs = _INSTALL_LINE.findall("\n".join(jobs))
    return "\n".join([*sections, *installs])


def _read_tox_section(text: str, name: str) -> str:
    found = re.search(rf"^\[{name}\](.*?)(?:^\[|\Z)", text, re.M | re.S)
    return found[1] if found else ""


def _list_tox_lines(runners: str, key: str) -> Iterator[str]:
    for value in re.findall(rf"^(?:{key}) *=(.*(?:\n(?:[ \t].*)?)*)", runners, re.M):
        yield from (line.partition("#")[0].strip() for line in value.splitlines())


def _list_asked_extras(runners: str) -> Iterator[str]:
    """Yields the extras and groups that tox or CI installs for the tests."""
    lists = [
        line for line in _list_tox_lines(runners, "extras|dependency_groups") if ":" not in line
    ]
    lists += re.findall(r"\.\[([\w, .-]{1,200})\]", runners)
    lists += re.findall(r" (?:--extras?|--group|--with|-E)[ =][\"']?([\w,.-]{1,200})", runners)
    return islice(re.findall(r"[\w.-]+", " ".join(lists)), MAX_ASKED)


def _list_runner_requirements(runners: str, pyproject: dict[str, Any]) -> Iterator[str]:
    """Yields what tox, CI, Hatch or PDM would install for the tests. Some lines have conditions."""
    tool = table(pyproject, "tool")
    yield from _list_tox_lines(runners, "deps")
    for line in re.findall(r"^pip3? install (.*)", runners, re.M)[:MAX_ASKED]:
        # Other options may take a value, and an expression's words are no packages.
        line = re.sub(r"(?<!\S)(?:-[Uq]|--(?:upgrade|quiet|user|system))(?!\S)", "", line)
        words = re.split(r"(?<!\S)-|\S{0,99}\$", line)[0].replace("'", "").replace('"', "").split()
        yield from (word for word in words[:MAX_ASKED] if not _CI_TOOL.match(word))
    hatch = (table(tool, "hatch", "envs", name) for name in ("default", "test", "hatch-test"))
    lists = [each.get(key) for each in hatch for key in ("dependencies", "extra-dependencies")]
    lists += [table(tool, "tox", "env_run_base").get("deps")]
    lists += [
        v for k, v in table(tool, "pdm", "dev-dependencies").items() if re.fullmatch(_FOR_TESTS, k)
    ]
    yield from (str(line) for each in lists if isinstance(each, list) for line in each)


def _has_unknown_extras(project: dict[str, Any]) -> bool:
    return not project or "optional-dependencies" in str(project.get("dynamic"))


def _select_names(names: Iterable[str], asked: Collection[str]) -> tuple[str, ...]:
    chosen = (n for n in names if n in asked or re.fullmatch(_FOR_TESTS, n.lower()))
    return tuple(sorted({name for name in chosen if re.fullmatch(NAME, name)}))


def _find_requirements(folder: ManifestFolder) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the requirements files to install, and those with all that they include."""
    found = [name for name in folder.names if _BESIDE.fullmatch(name)]
    for inner in ("requirements", "tests", "test"):
        pattern = _INSIDE if inner == "requirements" else _BESIDE
        found += [f"{inner}/{n}" for n in folder.child(inner).names if pattern.fullmatch(n)]
    seen, pending = set(), list(found)
    while pending:
        if (name := posixpath.normpath(pending.pop())) not in seen:
            seen.add(name)
            included = _INCLUDE.findall(folder.text(name))
            pending += [posixpath.join(posixpath.dirname(name), each) for each in included]
    # The project's own pins are installed last, so that they win.
    found.sort(key=lambda name: (not re.search(_FOR_TESTS, name), name))
    return tuple(found), tuple(sorted(seen))


def _convert_poetry_range(poetry: object) -> object:
    """Converts Poetry's form of a range to the standard one. Alternatives are left to Poetry."""
    if not isinstance(poetry, str) or len(poetry) > 100:
        return poetry or ""
    if "|" in poetry or poetry.strip() == "*":
        return ""
    clauses = re.findall(r"([<>=!~^]*) *(\d[\w.*]*)", poetry)
    return ",".join(_convert_clause(sign, version) for sign, version in clauses)


def _convert_clause(sign: str, version: str) -> str:
    major, *rest = version.split(".")
    if sign == "^":
        return f">={version},=={major}.*"
    if sign == "~":
        return f">={version},=={'.'.join([major, *rest[:1]])}.*"
    return f"{sign}{version}" if sign else f"=={version.removesuffix('.*')}.*"
