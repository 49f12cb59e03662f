"""Python: uv, Poetry, and whatever pip would install."""

import posixpath
import re
from collections.abc import Iterable
from typing import Any

from hitch.environments.manifests import ManifestFolder, table
from hitch.environments.parts import NAME, BuildChoices, PackageManager, ProjectPart

LOCKS = ("uv.lock", "poetry.lock")

# The extras, groups and requirements files that tests and linters need, by their usual names.
_FOR_TESTS = r"(unit[-_]?)?test(s|ing)?|dev(el|elop|elopment)?|lint(ers?|ing)?|typ(es|ing|echeck)"
_KIND = rf"(base|common|main|{_FOR_TESTS})"
_BESIDE = re.compile(rf"({_KIND}[-_.])?requirements([-_.]{_KIND})?\.txt")
_INSIDE = re.compile(rf"(requirements|{_KIND})\.txt")
_INCLUDE = re.compile(r"^[ \t]*(?:-[rc]|--requirement|--constraint)[ \t=]*(\S+)", re.M)
# A setup.py names its extras only when it runs. The installer passes over those that it lacks.
_USUAL_EXTRAS = ("dev", "test", "testing", "tests")


def is_manifest(name: str) -> bool:
    return name in ("pyproject.toml", "setup.py", "requirements") or bool(_BESIDE.fullmatch(name))


def has_members(folder: ManifestFolder) -> bool:
    return "workspace" in table(folder.toml("pyproject.toml"), "tool", "uv")


def read(folder: ManifestFolder, choices: BuildChoices) -> ProjectPart | None:
    pyproject = folder.toml("pyproject.toml")
    manager, poetry = _manager(folder, pyproject), table(pyproject, "tool", "poetry")
    project = table(pyproject, "project")
    is_package = bool(project or "build-system" in pyproject or poetry or folder.has("setup.py"))
    extras = [*table(project, "optional-dependencies"), *table(poetry, "extras")]
    if manager is PackageManager.PIP and is_package and _has_unknown_extras(project):
        extras = [*_USUAL_EXTRAS, *choices.extras]
    groups = _wanted([*table(pyproject, "dependency-groups"), *table(poetry, "group")], choices)
    requirements = _requirements(folder) if manager is PackageManager.PIP else ()
    if manager is PackageManager.PIP and not (is_package or groups or requirements):
        return None
    folder.watch(*LOCKS, "setup.py", "setup.cfg", "uv.toml", "poetry.toml")
    required = project.get("requires-python") or _range(table(poetry, "dependencies").get("python"))
    return ProjectPart(
        folder=folder.path,
        manager=manager,
        preferred=_preferred(folder),
        required=folder.version("pyproject.toml", required),
        is_package=is_package,
        extras=_wanted(extras, choices),
        groups=groups,
        requirements=requirements,
    )


def _manager(folder: ManifestFolder, pyproject: dict[str, Any]) -> PackageManager:
    if pyproject and folder.has("uv.lock"):
        return PackageManager.UV
    if table(pyproject, "tool", "poetry") or (pyproject and folder.has("poetry.lock")):
        return PackageManager.POETRY
    is_uv = table(pyproject, "tool", "uv") and ("project" in pyproject or has_members(folder))
    return PackageManager.UV if is_uv else PackageManager.PIP


def _has_unknown_extras(project: dict[str, Any]) -> bool:
    return not project or "optional-dependencies" in str(project.get("dynamic"))


def _wanted(names: Iterable[str], choices: BuildChoices) -> tuple[str, ...]:
    chosen = (n for n in names if n in choices.extras or re.fullmatch(_FOR_TESTS, n.lower()))
    return tuple(sorted({name for name in chosen if re.fullmatch(NAME, name)}))


def _requirements(folder: ManifestFolder) -> tuple[str, ...]:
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
    # The project's own pins are installed last, so that they stand.
    return tuple(sorted(found, key=lambda name: (not re.search(_FOR_TESTS, name), name)))


def _preferred(folder: ManifestFolder) -> str:
    pinned = next((each for each in folder.upwards() if each.has(".python-version")), None)
    word = pinned.first_word(".python-version") if pinned else ""
    # pyenv also takes the name of an environment on the owner's machine.
    found = re.match(r"(?:cpython[-@]|python)?((?:pypy)?\d+(?:\.\d+){0,2}t?)(?![\w.])", word)
    return found[1] if found else ""


def _range(poetry: object) -> object:
    """Poetry's way to write a range, in the standard one. Alternatives are left to Poetry."""
    if not isinstance(poetry, str):
        return poetry or ""
    if "|" in poetry or poetry.strip() == "*":
        return ""
    clauses = re.findall(r"([<>=!~^]*) *(\d[\w.*]*)", poetry)
    return ",".join(_clause(sign, version) for sign, version in clauses)


def _clause(sign: str, version: str) -> str:
    major, *rest = version.split(".")
    if sign == "^":
        return f">={version},=={major}.*"
    if sign == "~":
        return f">={version},=={'.'.join([major, *rest[:1]])}.*"
    return f"{sign}{version}" if sign else f"=={version.removesuffix('.*')}.*"
