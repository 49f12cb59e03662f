"""A project's parts, and the variables by which a command finds what was installed for them.

A part is one folder of a project, with what one package manager installs there.
"""

import shlex
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Annotated

from pydantic import Field

from hitch.common.values import Value
from hitch.launcher.containers.sandbox import WORK_DIR
from hitch.workspace.paths import join_path

MAX_PARTS = 24
# At the top of the layer, for what has no place of its own: interpreters, tools, download caches.
TOOLS = ".hitch-env"
# Build output, for compilers that would otherwise keep their cache in a sandbox's temporary home.
CACHES = ".hitch-cache"

# Neither pattern can be taken for an option, an address or a path.
NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
VERSION = r"^([A-Za-z0-9<>=!~^*][A-Za-z0-9<>=!~^*|,.+ -]{0,99})?$"
ExtraName = Annotated[str, Field(pattern=NAME)]
Version = Annotated[str, Field(pattern=VERSION)]


class Language(StrEnum):
    PYTHON = "python"
    NODE = "node"
    RUST = "rust"
    GO = "go"


class PackageManager(StrEnum):
    UV = "uv"
    PIP = "pip"
    POETRY = "poetry"
    NPM = "npm"
    PNPM = "pnpm"
    YARN = "yarn"
    CARGO = "cargo"
    GO = "go"

    @property
    def language(self) -> Language:
        match self:
            case PackageManager.UV | PackageManager.PIP | PackageManager.POETRY:
                return Language.PYTHON
            case PackageManager.NPM | PackageManager.PNPM | PackageManager.YARN:
                return Language.NODE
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
    requirements: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.manager} in {self.folder}" if self.folder else str(self.manager)


class BuildChoices(Value):
    """The owner's options, which are kept from one build to the next."""

    # Folders to leave out, with all below them.
    skip: tuple[str, ...] = Field((), max_length=100)
    # Python extras and groups, beyond those whose names say that they are for tests.
    extras: tuple[ExtraName, ...] = Field((), max_length=100)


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
}
# With these, no tool tries to install, and one that needs a network fails at once.
_OFFLINE = {
    Language.PYTHON: {"UV_NO_SYNC": "1", "UV_OFFLINE": "1", "PIP_RETRIES": "0"},
    Language.NODE: {
        "npm_config_offline": "true",
        "npm_config_update_notifier": "false",
        "npm_config_manage_package_manager_versions": "false",
        "pnpm_config_verify_deps_before_run": "false",
        "YARN_ENABLE_NETWORK": "0",
    },
    Language.RUST: {"CARGO_NET_OFFLINE": "true"},
    Language.GO: {"GOPROXY": "off", "GOCACHE": f"{WORK_DIR}/{CACHES}/go"},
}


def activation_script(parts: Sequence[ProjectPart], cwd: str) -> str:
    """Returns the shell line that sets up a command which starts in `cwd`."""
    variables: dict[str, str] = {}
    programs: list[str] = []
    for number, part in _find_nearest_parts(parts, cwd):
        language, place = (
            part.manager.language,
            f"{WORK_DIR}/{join_path(part.folder, '')}".rstrip("/"),
        )
        variables |= INSTALL_LOCATIONS[language] | _OFFLINE[language]
        if language is Language.PYTHON:
            # Without UV_PYTHON, uv would insist on a `.python-version` that was not available.
            variables |= dict.fromkeys(("VIRTUAL_ENV", "UV_PYTHON"), f"{place}/.venv")
            programs += [f"{place}/.venv/bin", f"{WORK_DIR}/{tools_folder(number)}/bin"]
        elif language is Language.NODE:
            programs += [f"{WORK_DIR}/{tools_folder(number)}/bin", f"{place}/node_modules/.bin"]
    words = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    path = "".join(shlex.quote(f"{folder}:") for folder in programs)
    return f'{_IMAGE_PACKAGES} {" ".join(words)} PATH={path}"$PATH"'


def _find_nearest_parts(
    parts: Sequence[ProjectPart], cwd: str
) -> Iterator[tuple[int, ProjectPart]]:
    """Yields, for each language, the innermost part around `cwd`, or else its first part."""
    for language in Language:
        own = [each for each in enumerate(parts) if each[1].manager.language is language]
        around = [each for each in own if f"{cwd}/".startswith(join_path(each[1].folder, ""))]
        if own:
            yield max(around, key=lambda each: len(each[1].folder), default=own[0])
