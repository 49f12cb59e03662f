"""What an owner adds to a project's environment, beyond what its manifests ask for."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationError

from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.environments.parts import ExtraName, Toolchain
from hitch.launcher.containers.databases import KNOWN_SERVICES
from hitch.policy.ceiling import is_listed
from hitch.policy.schema import DEBIAN_PACKAGE, IMAGE_NAME, SandboxPolicy

MAX_PACKAGES = 100
MAX_SERVICES = 5
MAX_STEPS = 10
MAX_STEP_CHARS = 2000


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{ascii(text)[:80]} is not {expected}")
        return text

    return AfterValidator(check)


_NAME, _KNOWN = "[a-z][a-z0-9_-]{0,30}", "|".join(KNOWN_SERVICES)
_Package = Annotated[str, _matching(DEBIAN_PACKAGE, "the name of a Debian package")]
_Toolchain = Annotated[
    str,
    _matching(
        rf"({'|'.join(Toolchain)})(=\d{{1,4}}(\.\d{{1,4}}){{0,2}})?",
        f"NAME or NAME=VERSION, with a name from {', '.join(Toolchain)}",
    ),
]
_Service = Annotated[
    str,
    _matching(f"{_KNOWN}|{_NAME}={IMAGE_NAME[1:-1]}", f"{', '.join(KNOWN_SERVICES)} or NAME=IMAGE"),
]
_Step = Annotated[
    str,
    _matching(
        rf"[^\0\ud800-\udfff]{{1,{MAX_STEP_CHARS}}}",
        f"a command of up to {MAX_STEP_CHARS:,} characters",
    ),
]
_Index = Annotated[
    str,
    _matching(
        r"([\w-]{1,60}=)?https?://([\w.-]{1,253}|\[[\da-fA-F:]+\])(:\d{1,5})?(/[!-~]{0,500})?",
        "URL or NAME=URL, with no login in it",
    ),
]


class BuildChoices(Value):
    """The owner's options, which are kept from one build to the next."""

    # Folders to leave out, with all below them.
    skip: tuple[str, ...] = Field((), max_length=100)
    # Python extras and groups, beyond those whose names say that they are for tests.
    extras: tuple[ExtraName, ...] = Field((), max_length=100)
    packages: tuple[_Package, ...] = Field((), max_length=MAX_PACKAGES)
    toolchains: tuple[_Toolchain, ...] = Field((), max_length=len(Toolchain))
    services: tuple[_Service, ...] = Field((), max_length=MAX_SERVICES)
    # Shell commands that run at the end of a build, in the project's top folder.
    setup: tuple[_Step, ...] = Field((), max_length=MAX_STEPS)
    # In place of the instance's.
    image: Annotated[str, _matching(f"{IMAGE_NAME}|", "the name of an image")] = ""
    # Addresses that a fetch may reach although they are local, and that get the owner's login.
    indexes: tuple[_Index, ...] = Field((), max_length=20)

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            message = f"{first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}."
            raise HitchError(Code.INVALID_ARGUMENTS, message, "Correct it.") from error

    def extend(self, more: "BuildChoices") -> Self:
        """Adds to these choices. Set-up steps have an order, so new ones replace the old."""
        return self.parse(
            {
                "skip": tuple(dict.fromkeys(self.skip + more.skip)),
                "extras": tuple(dict.fromkeys(self.extras + more.extras)),
                "packages": tuple(dict.fromkeys(self.packages + more.packages)),
                "toolchains": _keep_last(self.toolchains + more.toolchains),
                "services": _keep_last(self.services + more.services),
                "setup": more.setup or self.setup,
                "image": more.image or self.image,
                "indexes": _keep_last(self.indexes + more.indexes),
            }
        )

    def without(self, names: Collection[str]) -> Self:
        """Drops the choices that are called so, or are spelled so in full."""
        lists = {key: value for key, value in self if isinstance(value, tuple)}
        dropped = {
            name: {
                each
                for items in lists.values()
                for each in items
                if name in (each, each.partition("=")[0])
            }
            for name in names
        }
        for name in (name for name, found in dropped.items() if not found):
            message = f"The project's environment has no {name}."
            raise HitchError(Code.NOT_FOUND, message, "`hitch env show` lists what it has.")
        gone = set().union(*dropped.values())
        kept = {key: tuple(e for e in items if e not in gone) for key, items in lists.items()}
        return self.model_copy(update=kept)

    @property
    def asks_for_anything(self) -> bool:
        return any((self.packages, self.toolchains, self.services, self.setup, self.image))

    def describe(self) -> Iterator[tuple[str, str]]:
        """Yields a label and a text for each choice that is made."""
        lists = {
            "Extras": self.extras,
            "Packages": self.packages,
            "Toolchains": self.toolchains,
            "Services": self.services,
            "Image": (self.image,),
            "Indexes": self.indexes,
        }
        yield from ((label, ", ".join(items)) for label, items in lists.items() if any(items))
        yield from (("Set-up", step) for step in self.setup)

    def require_permitted(self, policy: SandboxPolicy, toolchains: Iterable[str] = ()) -> None:
        """Raises if policy does not list one of these choices, or one of `toolchains`."""
        services = by_name(self.services)
        asked = {
            "allowed_packages": self.packages,
            "allowed_toolchains": (*by_name(self.toolchains), *toolchains),
            "allowed_services": tuple(services),
            "images": tuple(filter(None, (self.image, *services.values()))),
        }
        for key, names in asked.items():
            for name in names:
                if not is_listed(name, getattr(policy, key)):
                    message = f"The policy's sandbox.{key} does not list {name}."
                    hint = "The owner can list it, or build the project's environment without it."
                    raise HitchError(Code.COMMAND_DENIED, message, hint)


def by_name(items: Iterable[str]) -> dict[str, str]:
    """Returns the value of each `NAME=VALUE` by its name. A bare name has an empty one."""
    return {name: value for name, _, value in (item.partition("=") for item in items)}


def _keep_last(items: Iterable[str]) -> tuple[str, ...]:
    return tuple({item.partition("=")[0]: item for item in items}.values())
