"""Reads a project's Compose files, workflows, devcontainer and scripts for what its tests may need.

The model can write some of these files, so they only yield suggestions. Nothing is read of their
mounts, commands or flags, and no Dockerfile is built.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import json5

from hitch.common.errors import HitchError
from hitch.common.values import Omissible, Value
from hitch.environments.choices import MAX_PACKAGES, BuildChoices, by_name
from hitch.environments.manifests import ManifestFolder, ManifestReader
from hitch.environments.parts import Language, ProjectPart
from hitch.policy.schema import DEBIAN_PACKAGE, IMAGE_NAME
from hitch.reading.source_folder import table
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scan

DEVCONTAINER_CHARS = 16_000
MAX_FILES = 20

_COMPOSE_FILE = re.compile(r"(docker-)?compose[\w.-]*\.ya?ml")
_SERVICE_IMAGES = {
    "postgres": "postgres|postgis|pgvector|timescale",
    "mysql": "mysql|mariadb|percona",
    "redis": "redis|valkey",
}
_POSTGRES_STEPS = {"POSTGRES_USER": "createuser --superuser", "POSTGRES_DB": "createdb"}
_TOOLCHAIN_IMAGE = re.compile(
    r"(?:.*[/-])?(python|node|golang|go|rust|java|temurin):(?:\d-)?(\d\d|\d+(?:\.\d+){1,2})(?:-.*)?"
)
_TOOLCHAIN_NAMES = {"golang": "go", "temurin": "java"}


class Suggestions(Value):
    """Its fields are arguments of `request_build`."""

    packages: Omissible[tuple[str, ...]] = None
    toolchains: Omissible[tuple[str, ...]] = None
    services: Omissible[tuple[str, ...]] = None
    setup: Omissible[tuple[str, ...]] = None

    def as_choices(self) -> BuildChoices:
        return BuildChoices.parse(self.model_dump())


def find_suggestions(
    scan: Scan, parts: tuple[ProjectPart, ...], made: BuildChoices
) -> Suggestions | None:
    """Returns what the project seems to need, beyond the choices that were `made`."""
    top = ManifestFolder(ManifestReader(scan, scan.project), "")
    stacks = "\n".join(_read_stacks(top))
    services = [
        name
        for name, images in _SERVICE_IMAGES.items()
        if re.search(
            rf"^[ \t-]*(image:[^\n#]{{0,80}}[ \"'/]({images})|({images}): *$)", stacks, re.M
        )
    ]
    steps = [*(_list_postgres_steps(stacks) if "postgres" in services else ())]
    steps += _unless_unreadable(lambda: _list_build_steps(top, parts)) or ()
    dockerfile = _unless_unreadable(lambda: _read_devcontainer_dockerfile(top)) or ""
    bases = [devcontainer_image(scan) or "", *re.findall(r"^FROM +(\S+)", dockerfile, re.M | re.I)]
    settled = {*by_name(made.toolchains), *(p.manager.language for p in parts if p.preferred)}
    toolchains = {
        _TOOLCHAIN_NAMES.get(found[1], found[1]): found[2]
        for found in filter(None, map(_TOOLCHAIN_IMAGE.fullmatch, bases))
    }
    packages = [name for name in _list_apt_packages(dockerfile) if name not in made.packages]
    found = Suggestions(
        packages=tuple(packages[:MAX_PACKAGES]) or None,
        toolchains=tuple(f"{n}={v}" for n, v in toolchains.items() if n not in settled) or None,
        services=tuple(name for name in services if name not in by_name(made.services)) or None,
        setup=None if made.setup else tuple(steps) or None,
    )
    return found if found != Suggestions() and _unless_unreadable(found.as_choices) else None


def devcontainer_image(scan: Scan) -> str | None:
    """Returns the image that a devcontainer names. Only the owner chooses one."""
    _, settings = _read_devcontainer(ManifestFolder(ManifestReader(scan, scan.project), ""))
    image = settings.get("image")
    return image if isinstance(image, str) and re.fullmatch(IMAGE_NAME, image) else None


def _unless_unreadable(read: Callable[[], Any]) -> Any:
    with suppress(HitchError):
        return read()


def _read_stacks(top: ManifestFolder) -> Iterator[str]:
    """Yields the text of the files in which a project starts its services."""
    places = [top, *map(top.child, (".devcontainer", "docker", "test", "tests"))]
    files = [
        (each, name) for each in places for name in each.names if _COMPOSE_FILE.fullmatch(name)
    ]
    workflows = top.child(".github/workflows")
    files += [(workflows, name) for name in sorted(workflows.names)]
    for folder, name in files[:MAX_FILES]:
        with suppress(HitchError):
            yield folder.text(name)


def _list_postgres_steps(stacks: str) -> Iterator[str]:
    for variable, command in _POSTGRES_STEPS.items():
        found = re.search(
            rf"\b{variable}(?:=|: +)[\"']?([A-Za-z_]\w{{0,40}})[\"']? *$", stacks, re.M
        )
        if found and found[1] != "postgres":
            yield f"{command} {found[1]}"


def _list_build_steps(top: ManifestFolder, parts: tuple[ProjectPart, ...]) -> list[str]:
    """Suggests a Node workspace's `build` if its members import files that are not there yet."""
    part = next((p for p in parts if p.manager.language is Language.NODE and not p.folder), None)
    scripts = table(top.json("package.json"), "scripts")
    tests = f"{scripts.get('pretest')} {scripts.get('test')}"
    if not part or "build" not in scripts or "build" in tests:
        return []
    folders = sorted(
        path for path, names in top.reader.scan.folders.items() if "package.json" in names
    )
    for folder in map(top.child, filter(None, folders[:MAX_FILES])):
        entry = folder.json("package.json").get("main")
        path = posixpath.normpath(f"{folder.path}/{entry}")
        if isinstance(entry, str) and top.reader.scan.kind(path) is FileKind.MISSING:
            return [f"{part.manager} run build"]
    return []


def _read_devcontainer(top: ManifestFolder) -> tuple[ManifestFolder, dict[str, Any]]:
    places = (top.child(".devcontainer"), "devcontainer.json"), (top, ".devcontainer.json")
    for folder, name in places:
        with suppress(HitchError, ValueError, RecursionError):
            return folder, table(json5.loads(folder.text(name)[:DEVCONTAINER_CHARS]))
    return top, {}


def _read_devcontainer_dockerfile(top: ManifestFolder) -> str:
    folder, settings = _read_devcontainer(top)
    name = table(settings, "build").get("dockerfile") or settings.get("dockerFile")
    return folder.text(name) if isinstance(name, str) else ""


def _list_apt_packages(dockerfile: str) -> list[str]:
    joined = re.sub(r"\\[ \t]*\n", " ", re.sub(r"^[ \t]*#.*\n", "", dockerfile, flags=re.M))
    lists = re.findall(r"\bapt(?:-get)? +(?:-\S+ +){0,5}install\b([^&;|\n]*)", joined)
    return sorted({w for each in lists for w in each.split() if re.fullmatch(DEBIAN_PACKAGE, w)})
