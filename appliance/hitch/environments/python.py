"""Reads a Python project's manifests."""

import posixpath
import re
from collections.abc import Collection, Iterable
from typing import Any

from hitch.environments import local_paths
from hitch.environments.choices import BuildChoices
from hitch.environments.manifests import ManifestFolder
from hitch.environments.parts import NAME, PackageManager, ProjectPart, Toolchain
from hitch.environments.python_extras import NOT_FOR_TESTS, DeclaredPackages, list_test_imports
from hitch.environments.python_runners import FOR_TESTS, RunnerSettings
from hitch.environments.versions import find_preferred_version
from hitch.reading.source_folder import table

PYTHON_LOCKS = ("uv.lock", "poetry.lock")

_KIND = rf"(base|common|main|{FOR_TESTS})"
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
    runners = RunnerSettings(folder, pyproject)
    asked = set(runners.list_extras())
    extras = [*table(project, "optional-dependencies"), *table(poetry, "extras")]
    asked.update(extras if runners.wants_all_extras else ())
    if manager is PackageManager.PIP and is_package and _has_unknown_extras(project):
        extras = [*_USUAL_EXTRAS, *choices.extras, *asked]
    all_groups = [*table(pyproject, "dependency-groups"), *table(poetry, "group")]
    wanted = set(_select_names([*extras, *all_groups], choices.extras))
    asked = {name for name in asked if not re.search(NOT_FOR_TESTS, name)}
    if folder.reader.is_for_build:
        imported = list_test_imports(folder)
        asked |= DeclaredPackages(pyproject).select_for_imports(imported, wanted | asked)
    optional = tuple(n for n in _select_names([*extras, *all_groups], asked) if n not in wanted)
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
    lists_tests = any(re.search("test|dev", name) for name in stated)
    # They would replace what a lock file has chosen.
    is_locked = manager is PackageManager.POETRY or (manager is PackageManager.UV and lists_tests)
    for_tests = () if is_locked else runners.list_requirements(included, with_ci=not lists_tests)
    if manager is not PackageManager.POETRY:
        for_tests += runners.list_matrix_packages()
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
        test_requirements=for_tests,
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


def _has_unknown_extras(project: dict[str, Any]) -> bool:
    return not project or "optional-dependencies" in str(project.get("dynamic"))


def _select_names(names: Iterable[str], asked: Collection[str]) -> tuple[str, ...]:
    chosen = (n for n in names if n in asked or re.fullmatch(FOR_TESTS, n.lower()))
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
    found.sort(key=lambda name: (not re.search(FOR_TESTS, name), name))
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
