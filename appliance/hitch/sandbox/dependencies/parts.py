"""A part: one folder of a project, and what one package manager installs there."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from hitch.values import Value

MAX_PARTS = 24
# At the top of the layer, for what has no place of its own: interpreters, tools, download caches.
TOOLS = ".hitch-env"
# Build output, for compilers that would otherwise keep their cache in a sandbox's passing home.
CACHES = ".hitch-cache"

# Neither can pass for an option, an address or a path.
NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
VERSION = r"^([A-Za-z0-9<>=!~^*][A-Za-z0-9<>=!~^*|,.+ -]{0,99})?$"
Name = Annotated[str, Field(pattern=NAME)]
Version = Annotated[str, Field(pattern=VERSION)]


class Language(StrEnum):
    PYTHON = "python"
    NODE = "node"
    RUST = "rust"
    GO = "go"


class Manager(StrEnum):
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
            case Manager.UV | Manager.PIP | Manager.POETRY:
                return Language.PYTHON
            case Manager.NPM | Manager.PNPM | Manager.YARN:
                return Language.NODE
        return Language.RUST if self is Manager.CARGO else Language.GO


class Part(Value):
    # Relative to the project, whose own is "".
    folder: str
    manager: Manager
    # The manager's own version, where the project decides it.
    release: Version = ""
    # The interpreter that the project prefers, and the range outside which it cannot work.
    preferred: Version = ""
    required: Version = ""
    # Python's.
    is_package: bool = False
    extras: tuple[Name, ...] = ()
    groups: tuple[Name, ...] = ()
    requirements: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.manager} in {self.folder}" if self.folder else str(self.manager)


class Choices(Value):
    """The owner's, kept from one build to the next."""

    # Folders to leave out, with all below them.
    skip: tuple[str, ...] = Field((), max_length=100)
    # Python extras and groups, beyond those whose names say that they are for tests.
    extras: tuple[Name, ...] = Field((), max_length=100)


def tools_of(number: int) -> str:
    """Where the programs of a project's `number`th part go, relative to the project."""
    return f"{TOOLS}/{number}"
