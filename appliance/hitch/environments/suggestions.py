"""Reads a project's Compose files, workflows, devcontainer and scripts for what its tests may need.

The model can write some of these files, so they only yield suggestions. Nothing is read of their
mounts, commands or flags, and no Dockerfile is built.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import json5

from hitch.common.errors import HitchError
from hitch.common.values import Omissible, Value
from hitch.environments.choices import MAX_PACKAGES, BuildChoices, by_name
from hitch.environments.manifests import ManifestFolder, ManifestReader, read_workflows
from hitch.environments.parts import NAME, Language, ProjectPart
from hitch.environments.python_extras import DeclaredPackages, list_package_names
from hitch.launcher.containers.sandbox import USER
from hitch.policy.schema import DEBIAN_PACKAGE, IMAGE_NAME
from hitch.reading.source_folder import table
from hitch.reading.workflows import list_test_jobs
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scan

DEVCONTAINER_CHARS = 16_000
MAX_FILES = 20
MAX_EXTRAS = 10
MAX_DATABASE_STEPS = 6

_COMPOSE_FILE = re.compile(r"(docker-)?compose[\w.-]*\.ya?ml")
_SERVICE_IMAGES = {
    "postgres": "postgres|postgis|pgvector|timescale",
    "mysql": "mysql|mariadb|percona",
    "redis": "redis|valkey",
}
_SERVICE_VARIABLES = {
    "postgres": r"POSTGRES(QL)?_\w{1,40}|PG_?(HOST|PORT|USER|PASSWORD|DATABASE|DATA|VERSION)",
    "mysql": r"(MYSQL|MARIADB)_\w{1,40}",
    "redis": r"REDIS_\w{1,40}",
}
# Python packages that have no wheel for Linux, and the Debian packages with which they compile.
_HEADER_PACKAGES = {
    "gssapi": "libkrb5-dev",
    "pycairo": "libcairo2-dev",
    "pygraphviz": "libgraphviz-dev",
    "pylibmc": "libmemcached-dev zlib1g-dev",
    "python-ldap": "libldap-dev libsasl2-dev",
}
# Libraries as CMake and Meson name them, in lower case, and their Debian packages.
_TEST_LIBRARIES = {
    "catch2": "libcatch2-dev",
    "check": "check",
    "cmocka": "libcmocka-dev",
    "cunit": "libcunit1-dev",
    "doctest": "doctest-dev",
    "gmock": "libgmock-dev",
    "gtest": "libgmock-dev",
}
_LIBRARIES = _TEST_LIBRARIES | {
    "boost": "libboost-dev",
    "bzip2": "libbz2-dev",
    "curl": "libcurl4-openssl-dev",
    "curses": "libncurses-dev",
    "jpeg": "libjpeg-dev",
    "libxml2": "libxml2-dev",
    "png": "libpng-dev",
    "sqlite3": "libsqlite3-dev",
}
_OTHER_CI_FILES = (".circleci/config.yml", ".gitlab-ci.yml", ".travis.yml")
_VALUE = r"(?:=|: +)[\"']?([A-Za-z_][\w-]{0,40})[\"']? *$"
_POSTGRES_URL = r"\bpostgres(?:ql)?(?:\+\w{1,20})?://"
_ON_LOOPBACK = r"(?:localhost|127\.0\.0\.1)(?::\d{1,5})?"
# These come with Debian's PostgreSQL.
_EXTENSIONS = "btree_gin|btree_gist|citext|hstore|intarray|ltree|pg_trgm|pgcrypto|unaccent"
# For each service: what names an extension, a user or a database, and the step that creates it.
_DATABASE_STEPS = (
    # First, since a new database is a copy of template1.
    (
        "postgres",
        rf"(?i)\bcreate extension (?:if not exists )?({_EXTENSIONS})\b",
        "for db in template1 postgres; do psql $db -c 'create extension if not exists {}'; done",
    ),
    ("postgres", rf"\bPOSTGRES_USER{_VALUE}", "createuser --superuser {}"),
    (
        "postgres",
        rf"{_POSTGRES_URL}([A-Za-z_]\w{{0,40}})(?::\w{{0,40}})?@{_ON_LOOPBACK}",
        "createuser --superuser {}",
    ),
    ("postgres", rf"\bPOSTGRES_DB{_VALUE}", "createdb {}"),
    (
        "postgres",
        rf"{_POSTGRES_URL}(?:[\w:]{{1,80}}@)?{_ON_LOOPBACK}/([A-Za-z_][\w-]{{0,40}})",
        "createdb {}",
    ),
    (
        "postgres",
        r"(?i)(?:\bcreatedb|\bpsql .{0,99}create database) ([a-z_][\w-]{0,40})",
        "createdb {}",
    ),
    ("mysql", rf"\b(?:MYSQL|MARIADB)_DATABASE{_VALUE}", "mysqladmin create {}"),
)
_LIBRARY_PACKAGE = re.compile(r"lib[a-z]+[a-z-]*\d?-dev")
_TOOLCHAIN_IMAGE = re.compile(
    r"(?:.*[/-])?(python|node|golang|go|rust|java|temurin):(?:\d-)?(\d\d|\d+(?:\.\d+){1,2})(?:-.*)?"
)
_TOOLCHAIN_NAMES = {"golang": "go", "temurin": "java"}


class Suggestions(Value):
    """Its fields are arguments of `request_build`."""

    packages: Omissible[tuple[str, ...]] = None
    toolchains: Omissible[tuple[str, ...]] = None
    services: Omissible[tuple[str, ...]] = None
    extras: Omissible[tuple[str, ...]] = None
    setup: Omissible[tuple[str, ...]] = None

    def as_choices(self) -> BuildChoices:
        return BuildChoices.parse(self.model_dump())


def find_suggestions(
    scan: Scan, parts: tuple[ProjectPart, ...], made: BuildChoices
) -> Suggestions | None:
    """Returns what the project seems to need, beyond the choices that were `made`."""
    top = ManifestFolder(ManifestReader(scan, scan.project), "")
    workflows = "\n".join(texts := list(read_workflows(top.reader)))
    other_ci = "\n".join(_unless_unreadable(partial(top.text, n)) or "" for n in _OTHER_CI_FILES)
    tasks = (_unless_unreadable(partial(top.text, n)) or "" for n in ("package.json", "Makefile"))
    runs = [line for text in tasks for line in text.split("\n") if "docker run " in line]
    stacks = "\n".join([*_read_compose_files(top), workflows, other_ci, *runs])
    services = list(_find_services(stacks, workflows))
    extras = _list_client_extras(top, parts, {*services, *by_name(made.services)})
    steps = list(dict.fromkeys(_list_database_steps(stacks, services)))[:MAX_DATABASE_STEPS]
    steps += _list_migrations(scan) if {"postgres", "mysql"}.intersection(services) else ()
    steps += _unless_unreadable(lambda: _list_build_steps(top, parts)) or ()
    dockerfile = _unless_unreadable(lambda: _read_devcontainer_dockerfile(top)) or ""
    bases = [devcontainer_image(scan) or "", *re.findall(r"^FROM +(\S+)", dockerfile, re.M | re.I)]
    settled = {*by_name(made.toolchains), *(p.manager.language for p in parts if p.preferred)}
    toolchains = {
        _TOOLCHAIN_NAMES.get(found[1], found[1]): found[2]
        for found in filter(None, map(_TOOLCHAIN_IMAGE.fullmatch, bases))
    }
    for part in parts:
        # A devcontainer is often left behind when a project moves on.
        version = _read_number(toolchains.get(part.manager.language, ""))
        if version < _read_number(part.required)[: len(version)]:
            settled.add(part.manager.language)
    # CI's other packages are mostly compilers and checkers, often under Ubuntu's names.
    in_ci = _list_apt_packages("\n".join([*list_test_jobs(texts), other_ci]))
    named = {*_list_apt_packages(dockerfile), *filter(_LIBRARY_PACKAGE.fullmatch, in_ci)}
    named.update(_unless_unreadable(lambda: list(_list_header_packages(top, parts))) or ())
    named.update(_unless_unreadable(lambda: _list_test_libraries(top)) or ())
    named.update(["locales-all"] if re.search("language-pack-|locale-gen", workflows) else ())
    packages = sorted(named - set(made.packages))
    found = Suggestions(
        packages=tuple(packages[:MAX_PACKAGES]) or None,
        toolchains=tuple(f"{n}={v}" for n, v in toolchains.items() if n not in settled) or None,
        services=tuple(name for name in services if name not in by_name(made.services)) or None,
        extras=tuple(name for name in extras if name not in made.extras) or None,
        setup=None if made.setup else tuple(steps) or None,
    )
    return found if found != Suggestions() and _unless_unreadable(found.as_choices) else None


def find_extras(
    scan: Scan, parts: tuple[ProjectPart, ...], untrusted_modules: Collection[str]
) -> list[str]:
    """Returns the Python extras and groups that would bring these modules."""
    top = ManifestFolder(ManifestReader(scan, scan.project), "")
    found = (
        declared.select_for_imports(untrusted_modules, part.extras + part.groups)
        for part, declared in _read_python_parts(top, parts)
    )
    return sorted(set[str]().union(*found))[:MAX_EXTRAS]


def list_library_packages(untrusted_names: Iterable[str]) -> list[str]:
    return sorted(
        {_LIBRARIES[name] for name in map(str.lower, untrusted_names) if name in _LIBRARIES}
    )


def devcontainer_image(scan: Scan) -> str | None:
    """Returns the image that a devcontainer names. Only the owner chooses one."""
    _, settings = _read_devcontainer(ManifestFolder(ManifestReader(scan, scan.project), ""))
    image = settings.get("image")
    return image if isinstance(image, str) and re.fullmatch(IMAGE_NAME, image) else None


def _read_number(text: str) -> list[int]:
    """Returns the first version in `text`, which in a range is usually the oldest."""
    found = re.search(r"\d+(\.\d+)*", text)
    return list(map(int, found[0].split("."))) if found else []


def _unless_unreadable(read: Callable[[], Any]) -> Any:
    with suppress(HitchError):
        return read()


def _read_compose_files(top: ManifestFolder) -> Iterator[str]:
    places = [top, *map(top.child, (".devcontainer", "docker", "test", "tests"))]
    files = [
        (each, name) for each in places for name in each.names if _COMPOSE_FILE.fullmatch(name)
    ]
    for folder, name in files[:MAX_FILES]:
        with suppress(HitchError):
            yield folder.text(name)


def _find_services(stacks: str, workflows: str) -> Iterator[str]:
    """Yields the services that an image or an action starts, or whose variables CI sets."""
    # A variable that is set from a secret is for a deployment's server.
    lines = (line.partition("#")[0] for line in workflows.split("\n") if "secrets." not in line)
    settings = "\n".join(lines)
    for name, images in _SERVICE_IMAGES.items():
        started = rf"^[ \t-]*(image:[^\n#]{{0,80}}[ \"'/]({images})|({images})(:|ql|-server) *$)"
        assigned = rf"\b({_SERVICE_VARIABLES[name]})[\"']?[:=]"
        short = "|pg|postgresql" if name == "postgres" else ""
        action = rf"\buses: *[\w./-]{{1,120}}({images})|\b({images}{short})[-_]versions?:"
        started += rf"|\bdocker run [^\n#&;|]{{0,200}}[ /]({images})(?![\w-])"
        started += rf"|\bapt(-get)? [^\n#&;|]{{0,200}} (({images})-server|({images})ql)(?!\S)"
        if re.search(started, stacks, re.M) or re.search(f"{assigned}|{action}", settings):
            yield name


def _list_client_extras(
    top: ManifestFolder, parts: tuple[ProjectPart, ...], services: Collection[str]
) -> list[str]:
    """Returns the Python extras and groups that bring the clients of these services."""
    found = (
        declared.select_for_service(service, part.extras + part.groups)
        for part, declared in _read_python_parts(top, parts if services else ())
        for service in services
    )
    return sorted(set[str]().union(*found))[:MAX_EXTRAS]


def _read_python_parts(
    top: ManifestFolder, parts: tuple[ProjectPart, ...]
) -> Iterator[tuple[ProjectPart, DeclaredPackages]]:
    for part in (each for each in parts if each.manager.language is Language.PYTHON):
        with suppress(HitchError):
            yield part, DeclaredPackages(top.child(part.folder).toml("pyproject.toml"))


def _list_header_packages(top: ManifestFolder, parts: tuple[ProjectPart, ...]) -> Iterator[str]:
    for part, declared in _read_python_parts(top, parts):
        names = declared.list_installed(part.extras + part.groups)
        for file in part.requirements:
            names += list_package_names(top.child(part.folder).text(file).splitlines())
        yield from (each for name in names for each in _HEADER_PACKAGES.get(name, "").split())


def _list_test_libraries(top: ManifestFolder) -> list[str]:
    """Returns the packages of the test frameworks that CMake or Meson looks for."""
    folders = (top, top.child("test"), top.child("tests"))
    text = "\n".join(f.text(name) for f in folders for name in ("CMakeLists.txt", "meson.build"))
    sought = re.findall(r"^[^#\n]{0,80}(?:find_package|dependency) ?\('?(\w+)", text, re.M | re.I)
    return list_library_packages(name for name in sought if name.lower() in _TEST_LIBRARIES)


def _list_database_steps(stacks: str, services: Collection[str]) -> Iterator[str]:
    for service, pattern, step in _DATABASE_STEPS:
        names = re.findall(pattern, stacks, re.M | re.ASCII) if service in services else []
        existing = ["postgres"] if service == "postgres" else ["mysql", "test"]
        existing += [USER] if step.startswith("createuser") else []
        yield from (step.format(name) for name in names if name not in existing)


def _list_migrations(scan: Scan) -> list[str]:
    """Suggests Alembic's, for the top folder or one that is directly in it."""
    for folder in sorted(each for each in scan.folders if not each or re.fullmatch(NAME, each)):
        if "alembic.ini" in scan.folders[folder]:
            return [f"{f'cd {folder} && ' if folder else ''}alembic upgrade head"]
    return []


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
