"""Reads the manifests of each ecosystem: Cargo, Go modules, Node and Python."""

import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from hitch.environments.manifests import ManifestFolder, table
from hitch.environments.parts import NAME, BuildChoices, PackageManager, ProjectPart

_CARGO_LOCKS = ("Cargo.lock",)

_GO_LOCKS = ("go.sum",)

_NODE_MANAGERS = {
    "pnpm-lock.yaml": PackageManager.PNPM,
    "yarn.lock": PackageManager.YARN,
    "package-lock.json": PackageManager.NPM,
    "npm-shrinkwrap.json": PackageManager.NPM,
}
_NODE_LOCKS = tuple(_NODE_MANAGERS)

_NODE_NEEDS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
# For a project that names no release: one that reads its lock file, by that file's version.
_PNPM = {"5": "7.33.7", "6": "8.15.9"}
_PNPM_NEWEST = "10.34.10"
_YARN_CLASSIC = "1.22.22"
_YARN_NEWEST = "4.19.0"
_NODE_LTS = {"gallium": "16", "hydrogen": "18", "iron": "20", "jod": "22", "krypton": "24"}

_PYTHON_LOCKS = ("uv.lock", "poetry.lock")

# The extras, groups and requirements files that tests and linters need, by their usual names.
_FOR_TESTS = r"(unit[-_]?)?test(s|ing)?|dev(el|elop|elopment)?|lint(ers?|ing)?|typ(es|ing|echeck)"
_KIND = rf"(base|common|main|{_FOR_TESTS})"
_BESIDE = re.compile(rf"({_KIND}[-_.])?requirements([-_.]{_KIND})?\.txt")
_INSIDE = re.compile(rf"(requirements|{_KIND})\.txt")
_INCLUDE = re.compile(r"^[ \t]*(?:-[rc]|--requirement|--constraint)[ \t=]*(\S+)", re.M)
# A setup.py names its extras only when it runs. The installer skips those that it lacks.
_USUAL_EXTRAS = ("dev", "test", "testing", "tests")


@dataclass(frozen=True)
class Ecosystem:
    lock_files: tuple[str, ...]
    # Whether a file of this name can make its folder a part.
    is_manifest: Callable[[str], bool]
    # Whether the manifests below a folder belong to its part, unless they have a lock file.
    has_members: Callable[[ManifestFolder], bool]
    # Returns None if the folder needs nothing installed.
    read: Callable[[ManifestFolder, BuildChoices], ProjectPart | None]


def _read_cargo(folder: ManifestFolder, choices: BuildChoices) -> ProjectPart | None:
    manifest = folder.toml("Cargo.toml")
    folder.watch(*_CARGO_LOCKS)
    folder.child(".cargo").watch("config.toml", "config")
    package = table(manifest, "workspace", "package") or table(manifest, "package")
    oldest = package.get("rust-version")
    return ProjectPart(
        folder=folder.path,
        manager=PackageManager.CARGO,
        preferred=_find_rust_toolchain(folder),
        required=folder.version("Cargo.toml", oldest if isinstance(oldest, str) else ""),
    )


def _find_rust_toolchain(folder: ManifestFolder) -> str:
    for name in ("rust-toolchain.toml", "rust-toolchain"):
        if folder.has(name):
            is_toml = "[toolchain]" in folder.text(name)
            channel = table(folder.toml(name), "toolchain").get("channel", "") if is_toml else None
            return folder.version(name, folder.first_word(name) if channel is None else channel)
    return ""


def _read_go(folder: ManifestFolder, choices: BuildChoices) -> ProjectPart | None:
    """Names no version, since the `go` command itself fetches the toolchain that a module needs."""
    folder.watch("go.mod", *_GO_LOCKS)
    for each in folder.upwards():
        each.watch("go.work", "go.work.sum")
    return ProjectPart(folder=folder.path, manager=PackageManager.GO)


def _has_node_members(folder: ManifestFolder) -> bool:
    return folder.has("pnpm-workspace.yaml") or "workspaces" in folder.json("package.json")


def _read_node(folder: ManifestFolder, choices: BuildChoices) -> ProjectPart | None:
    package = folder.json("package.json")
    manager, release = _find_node_manager(folder, package)
    preferred = _find_node_version(folder, package)
    has_needs = any(package.get(key) for key in _NODE_NEEDS) or _has_node_members(folder)
    if not (has_needs or preferred or manager is not PackageManager.NPM):
        return None
    folder.watch(
        *_NODE_LOCKS, "pnpm-workspace.yaml", ".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs"
    )
    return ProjectPart(
        folder=folder.path,
        manager=manager,
        release=release,
        preferred=preferred,
        required=folder.version("package.json", table(package, "engines").get("node", "")),
    )


def _find_node_manager(
    folder: ManifestFolder, package: dict[str, Any]
) -> tuple[PackageManager, str]:
    if named := re.match(r"(npm|pnpm|yarn)@([^+]+)", str(package.get("packageManager"))):
        return PackageManager(named[1]), folder.version("package.json", named[2])
    locked = next((manager for lock, manager in _NODE_MANAGERS.items() if folder.has(lock)), None)
    if locked is PackageManager.PNPM or (not locked and folder.has("pnpm-workspace.yaml")):
        found = re.search(r"lockfileVersion: *['\"]?(\d+)", folder.start("pnpm-lock.yaml"))
        return PackageManager.PNPM, _PNPM.get(found[1] if found else "", _PNPM_NEWEST)
    if locked is PackageManager.YARN:
        is_classic = "__metadata:" not in folder.start("yarn.lock")
        return PackageManager.YARN, _YARN_CLASSIC if is_classic else _YARN_NEWEST
    return PackageManager.NPM, ""


def _find_node_version(folder: ManifestFolder, package: dict[str, Any]) -> str:
    files = ((f, name) for f in folder.upwards() for name in (".nvmrc", ".node-version"))
    words = (each.first_word(name) for each, name in files if each.has(name))
    word = next(words, str(table(package, "volta").get("node", ""))).lower()
    # `lts/*`, `node` and `system` name no version in particular.
    found = re.fullmatch(r"v?(\d+(?:\.(?:\d+|x)){0,2})", word)
    return found[1] if found else _NODE_LTS.get(word.removeprefix("lts/"), "")


def _is_python_manifest(name: str) -> bool:
    return name in ("pyproject.toml", "setup.py", "requirements") or bool(_BESIDE.fullmatch(name))


def _has_python_members(folder: ManifestFolder) -> bool:
    return "workspace" in table(folder.toml("pyproject.toml"), "tool", "uv")


def _read_python(folder: ManifestFolder, choices: BuildChoices) -> ProjectPart | None:
    pyproject = folder.toml("pyproject.toml")
    manager, poetry = _find_python_manager(folder, pyproject), table(pyproject, "tool", "poetry")
    project = table(pyproject, "project")
    is_package = bool(project or "build-system" in pyproject or poetry or folder.has("setup.py"))
    extras = [*table(project, "optional-dependencies"), *table(poetry, "extras")]
    if manager is PackageManager.PIP and is_package and _has_unknown_extras(project):
        extras = [*_USUAL_EXTRAS, *choices.extras]
    groups = _select_names(
        [*table(pyproject, "dependency-groups"), *table(poetry, "group")], choices
    )
    requirements = _find_requirements(folder) if manager is PackageManager.PIP else ()
    if manager is PackageManager.PIP and not (is_package or groups or requirements):
        return None
    folder.watch(*_PYTHON_LOCKS, "setup.py", "setup.cfg", "uv.toml", "poetry.toml")
    required = project.get("requires-python") or _convert_poetry_range(
        table(poetry, "dependencies").get("python")
    )
    return ProjectPart(
        folder=folder.path,
        manager=manager,
        preferred=_find_python_version(folder),
        required=folder.version("pyproject.toml", required),
        is_package=is_package,
        extras=_select_names(extras, choices),
        groups=groups,
        requirements=requirements,
    )


def _find_python_manager(folder: ManifestFolder, pyproject: dict[str, Any]) -> PackageManager:
    if pyproject and folder.has("uv.lock"):
        return PackageManager.UV
    if table(pyproject, "tool", "poetry") or (pyproject and folder.has("poetry.lock")):
        return PackageManager.POETRY
    is_uv = table(pyproject, "tool", "uv") and (
        "project" in pyproject or _has_python_members(folder)
    )
    return PackageManager.UV if is_uv else PackageManager.PIP


def _has_unknown_extras(project: dict[str, Any]) -> bool:
    return not project or "optional-dependencies" in str(project.get("dynamic"))


def _select_names(names: Iterable[str], choices: BuildChoices) -> tuple[str, ...]:
    chosen = (n for n in names if n in choices.extras or re.fullmatch(_FOR_TESTS, n.lower()))
    return tuple(sorted({name for name in chosen if re.fullmatch(NAME, name)}))


def _find_requirements(folder: ManifestFolder) -> tuple[str, ...]:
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
    return tuple(sorted(found, key=lambda name: (not re.search(_FOR_TESTS, name), name)))


def _find_python_version(folder: ManifestFolder) -> str:
    pinned = next((each for each in folder.upwards() if each.has(".python-version")), None)
    word = pinned.first_word(".python-version") if pinned else ""
    # pyenv also takes the name of an environment on the owner's machine.
    found = re.match(r"(?:cpython[-@]|python)?((?:pypy)?\d+(?:\.\d+){0,2}t?)(?![\w.])", word)
    return found[1] if found else ""


def _convert_poetry_range(poetry: object) -> object:
    """Converts Poetry's form of a range to the standard one. Alternatives are left to Poetry."""
    if not isinstance(poetry, str):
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


# Python comes last: building a package may take Cargo's crates or Node's tools.
ECOSYSTEMS = (
    # A crate below another, with no lock of its own, is a member or a path dependency.
    Ecosystem(_CARGO_LOCKS, lambda name: name == "Cargo.toml", lambda _: True, _read_cargo),
    Ecosystem(_GO_LOCKS, lambda name: name == "go.mod", lambda _: False, _read_go),
    Ecosystem(_NODE_LOCKS, lambda name: name == "package.json", _has_node_members, _read_node),
    Ecosystem(_PYTHON_LOCKS, _is_python_manifest, _has_python_members, _read_python),
)
