"""A project's parts, and the variables by which a command finds what was installed for them.

A part is one folder of a project, with what one package manager installs there.
"""

import shlex
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Annotated, TypeVar

from pydantic import Field

from hitch.common.values import Value
from hitch.launcher.containers.environment import TOOLCHAINS
from hitch.launcher.containers.sandbox import WORK_DIR
from hitch.workspace.paths import join_path

MAX_PARTS = 24
# At the top of the layer, for what has no place of its own: interpreters, tools, download caches.
TOOLS = ".hitch-env"
# Build output, for compilers that would otherwise keep their cache in a sandbox's temporary home.
CACHES = ".hitch-cache"
# Copies of the packages beside the project that it depends on. `/NAME` is a link to each.
SIBLINGS = f"{TOOLS}/siblings"

# None of these can be taken for an option, an address or a path.
NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
VERSION = r"^([A-Za-z0-9<>=!~^*][A-Za-z0-9<>=!~^*|,.+ -]{0,99})?$"
REQUIREMENT = r"^[A-Za-z0-9][A-Za-z0-9._\[\],<>=!~*;()'\" -]{0,199}$"
ExtraName = Annotated[str, Field(pattern=NAME)]
Version = Annotated[str, Field(pattern=VERSION)]


class Language(StrEnum):
    PYTHON = "python"
    NODE = "node"
    RUST = "rust"
    GO = "go"
    JAVA = "java"


class Toolchain(StrEnum):
    PYTHON = "python"
    NODE = "node"
    RUST = "rust"
    GO = "go"
    JAVA = "java"
    MAVEN = "maven"
    GRADLE = "gradle"


class PackageManager(StrEnum):
    UV = "uv"
    PIP = "pip"
    POETRY = "poetry"
    NPM = "npm"
    PNPM = "pnpm"
    YARN = "yarn"
    CARGO = "cargo"
    GO = "go"
    MAVEN = "maven"
    GRADLE = "gradle"

    @property
    def language(self) -> Language:
        match self:
            case PackageManager.UV | PackageManager.PIP | PackageManager.POETRY:
                return Language.PYTHON
            case PackageManager.NPM | PackageManager.PNPM | PackageManager.YARN:
                return Language.NODE
            case PackageManager.MAVEN | PackageManager.GRADLE:
                return Language.JAVA
        return Language.RUST if self is PackageManager.CARGO else Language.GO


class ProjectPart(Value):
    # Relative to the project, and empty for its top folder.
    folder: str
    manager: PackageManager
    # The manager's own version, where the project decides it.
    release: Version = ""
    # The interpreter that the project prefers, and the range outside which it cannot work.
    preferred: Version = ""
    required: Version = ""
    # The rest is only for Python.
    is_package: bool = False
    extras: tuple[ExtraName, ...] = ()
    groups: tuple[ExtraName, ...] = ()
    # Those of the extras and groups that only tox or CI asks for. A build can do without them.
    optional: tuple[ExtraName, ...] = ()
    requirements: tuple[str, ...] = ()
    # What only a task runner's settings or CI list for the tests.
    test_requirements: tuple[Annotated[str, Field(pattern=REQUIREMENT)], ...] = ()
    # The folders of the packages that are built from source, its own among them.
    local_packages: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.manager} in {self.folder}" if self.folder else str(self.manager)


class InstalledToolchain(Value):
    name: Toolchain
    # Empty where the image's own is used.
    version: str = Field(pattern=r"^[0-9.]{0,30}$")
    # The part that it serves.
    folder: str = ""

    @property
    def prefix(self) -> str:
        return f"{TOOLCHAINS}/{self.name}-{self.version}"


_InFolder = TypeVar("_InFolder", ProjectPart, InstalledToolchain)


def tools_folder(number: int) -> str:
    """Returns the folder for the programs of a project's `number`th part."""
    return f"{TOOLS}/{number}"


# Node, unlike Python, does not look by itself where an image's own packages are.
_IMAGE_PACKAGES = 'export NODE_PATH="${NODE_PATH:-/usr/local/lib/node_modules}"'

# A build and a command get the same values, so that the command finds what the build installed.
INSTALL_LOCATIONS = {
    Language.PYTHON: {"UV_PYTHON_INSTALL_DIR": f"{WORK_DIR}/{TOOLS}/python"},
    # With Yarn's own linker, only a program that Yarn starts would find a package.
    Language.NODE: {"YARN_NODE_LINKER": "node-modules", "YARN_ENABLE_TELEMETRY": "0"},
    Language.RUST: {"CARGO_HOME": f"{WORK_DIR}/{TOOLS}/cargo"},
    Language.GO: {"GOMODCACHE": f"{WORK_DIR}/{TOOLS}/go", "GOTOOLCHAIN": "auto"},
    Language.JAVA: {"GRADLE_USER_HOME": f"{WORK_DIR}/{TOOLS}/gradle"},
}
# With these, no tool tries to install, and one that needs a network fails at once.
_OFFLINE = {
    Language.PYTHON: {"UV_NO_SYNC": "1", "UV_OFFLINE": "1", "PIP_RETRIES": "0"},
    Language.NODE: {
        "npm_config_offline": "true",
        "npm_config_update_notifier": "false",
        "pnpm_config_verify_deps_before_run": "false",
        "YARN_ENABLE_NETWORK": "0",
    },
    Language.RUST: {"CARGO_NET_OFFLINE": "true"},
    Language.GO: {"GOPROXY": "off", "GOCACHE": f"{WORK_DIR}/{CACHES}/go"},
    Language.JAVA: {"MAVEN_ARGS": f"--offline -Dmaven.repo.local={WORK_DIR}/{TOOLS}/maven"},
}


def activation_script(
    parts: Sequence[ProjectPart], toolchains: Sequence[InstalledToolchain], cwd: str
) -> str:
    """Returns the shell line that sets up a command which starts in `cwd`."""
    variables: dict[str, str] = {}
    programs: list[str] = []
    for language in Language:
        own = [part for part in parts if part.manager.language is language]
        if not (part := _find_nearest(own, cwd)):
            continue
        place = f"{WORK_DIR}/{part.folder}".rstrip("/")
        tools = f"{WORK_DIR}/{tools_folder(parts.index(part))}/bin"
        variables |= INSTALL_LOCATIONS[language] | _OFFLINE[language]
        if language is Language.PYTHON:
            # Without UV_PYTHON, uv would insist on a `.python-version` that was not available.
            variables |= dict.fromkeys(("VIRTUAL_ENV", "UV_PYTHON"), f"{place}/.venv")
            programs += [f"{place}/.venv/bin", tools]
        elif language is Language.NODE:
            programs += [tools, f"{place}/node_modules/.bin"]
        if any(each.manager is PackageManager.PNPM for each in own):
            # Or pnpm would download another release of itself. npm warns of this variable.
            variables["npm_config_manage_package_manager_versions"] = "false"
    path = "".join(shlex.quote(f"{folder}:") for folder in programs)
    own_exports = f'{_IMAGE_PACKAGES} {_assign(variables)} PATH={path}"$PATH"'
    return f"{toolchain_script(toolchains, cwd)}; {own_exports}"


def toolchain_script(toolchains: Sequence[InstalledToolchain], cwd: str) -> str:
    """Returns the shell line that selects the toolchains for `cwd`."""
    nearest = (_find_nearest([t for t in toolchains if t.name is n], cwd) for n in Toolchain)
    prefixes = {each.name: each.prefix for each in nearest if each and each.version}
    variables = {}
    if java := prefixes.get(Toolchain.JAVA):
        variables["JAVA_HOME"] = f"{java}/lib/jvm"
    if Toolchain.GO in prefixes:
        # conda-forge's Go would look for conda-forge's C compiler.
        variables |= {"CGO_ENABLED": "1", "CC": "gcc", "CXX": "g++"}
    path = "".join(f"{prefix}/bin:" for prefix in prefixes.values())
    return f'export {_assign(variables)} PATH={path}"$PATH"'


def _assign(variables: Mapping[str, str]) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())


def _find_nearest(items: Sequence[_InFolder], cwd: str) -> _InFolder | None:
    """Returns the item whose folder is the innermost around `cwd`, or else the first one."""
    around = [each for each in items if f"{cwd}/".startswith(join_path(each.folder, ""))]
    return max(around, key=lambda each: len(each.folder), default=items[0] if items else None)
