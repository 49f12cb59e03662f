"""What a build runs. The bridge only names the parts: the programs are chosen here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hitch.containers.sandbox import VIEW
from hitch.sandbox.dependencies.activation import PLACES
from hitch.sandbox.dependencies.parts import CACHES, TOOLS, Language, Manager, Part, tools_of
from hitch_cli.dependencies.access import Access

_SCRIPTS = Path(__file__).parent / "scripts"
_PINS = {
    "UV_PIN": "uv==0.13.15",
    "POETRY_PIN": "poetry==2.5.3",
    "NPM_PIN": "npm@10.9.11",
    "OLD_NPM_PIN": "npm@8.19.4",
}
# Debian's packages. They would treble the time that the sandbox image takes to build.
TOOLCHAINS = {Language.RUST: ("cargo", "rust-clippy", "rustfmt"), Language.GO: ("golang-go",)}


@dataclass(frozen=True)
class Step:
    # None for what comes before or after all the parts.
    part: Part | None
    argv: tuple[str, ...]
    environment: Mapping[str, str] = field(repr=False)

    @property
    def folder(self) -> str:
        return f"{VIEW}/{self.part.folder}" if self.part else VIEW


def steps(parts: Sequence[Part], access: Access) -> Iterator[Step]:
    own = {"TOOLS": f"{VIEW}/{TOOLS}"}
    yield Step(None, _script("begin"), own | {"NETRC": access.netrc, "NPMRC": access.npmrc})
    places = {
        name: place for part in parts for name, place in PLACES[part.manager.language].items()
    }
    for number, part in enumerate(parts):
        argv = (*_script(part.manager.language), part.manager, *part.requirements)
        yield Step(part, argv, {**access.environment, **places, **_variables(number, part)})
    yield Step(None, _script("end"), own | {"SECRETS": "\n".join(access.secrets)})


def _script(name: str) -> tuple[str, ...]:
    text = "".join((_SCRIPTS / f"{each}.sh").read_text() for each in ("common", name))
    return ("/bin/sh", "-c", text, name)


def _variables(number: int, part: Part) -> dict[str, str]:
    return _PINS | {
        "TOOLS": f"{VIEW}/{tools_of(number)}",
        "CACHES": f"{VIEW}/{CACHES}",
        "RELEASE": part.release,
        "PREFERRED": part.preferred,
        "REQUIRED": part.required,
        "IS_PACKAGE": "yes" if part.is_package else "",
        "EXTRAS": ",".join(part.extras),
        "SELECTION": " ".join(_selection(part)),
    }


def _selection(part: Part) -> Iterator[str]:
    is_poetry = part.manager is Manager.POETRY
    yield from (f"--{'with' if is_poetry else 'group'}={name}" for name in part.groups)
    if part.manager is not Manager.PIP:
        yield from (f"--{'extras' if is_poetry else 'extra'}={name}" for name in part.extras)
