"""Chooses among a Python project's extras and groups by the packages that they hold.

It only chooses among what the project declares. No package is installed because a file imports it.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from hitch.common.errors import HitchError
from hitch.environments.manifests import ManifestFolder, decode_manifest
from hitch.environments.parts import NAME
from hitch.reading.source_folder import table
from hitch.workspace import paths
from hitch.workspace.root import FileKind

MAX_TEST_FILES = 500
MAX_TEST_FILE_BYTES = 8 * 1024

NOT_FOR_TESTS = r"(?i)doc|bench|release|publish|gpu|cuda"

_TEST_FILE = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test|conftest)\.py$")
# An indented import is usually tried, or is needed by one test alone.
_IMPORT = re.compile(r"^(?:import|from) ([A-Za-z_]\w{0,60})", re.M | re.ASCII)
_OPTIONAL_IMPORT = re.compile(r"""\bimportorskip\(["'](\w{1,60})""", re.ASCII)
# The packages whose module is not their name without an affix such as `py` or `-binary`.
_MODULES = {
    "attrs": "attr",
    "beautifulsoup4": "bs4",
    "djangorestframework": "rest_framework",
    "grpcio": "grpc",
    "mysqlclient": "mysqldb",
    "pillow": "pil",
    "pymongo": "bson",
    "pysocks": "socks",
    "scikit-learn": "sklearn",
}
# For each service: the names of extras that are meant for it, and its usual drivers.
_CLIENTS = {
    "postgres": ("postgres(ql)?|pg|pgsql", "psycopg2?(-binary)?|asyncpg|pg8000|aiopg"),
    "mysql": ("mysql|mariadb", "pymysql|mysqlclient|mysql-connector-python|aiomysql|asyncmy"),
    "redis": ("redis|valkey", "redis|valkey|aioredis"),
}


class DeclaredPackages:
    """Holds the names of the packages in a pyproject.toml, in lower case."""

    def __init__(self, pyproject: dict[str, Any]) -> None:
        project, poetry = table(pyproject, "project"), table(pyproject, "tool", "poetry")
        groups = {n: list(table(g, "dependencies")) for n, g in table(poetry, "group").items()}
        lists = table(pyproject, "dependency-groups") | groups | table(poetry, "extras")
        lists |= table(project, "optional-dependencies")
        self._extras = {n: list_package_names(v) for n, v in lists.items() if re.fullmatch(NAME, n)}
        listed = table(poetry, "dependencies")
        self._required = list_package_names(project.get("dependencies"))
        self._required += [n.lower() for n in listed if not table(listed, n).get("optional")]
        self._own = list_package_names([project.get("name")])

    def list_installed(self, extras: Collection[str]) -> list[str]:
        return [*self._required, *(name for each in extras for name in self._extras.get(each, ()))]

    def select_for_service(self, service: str, installed: Collection[str]) -> set[str]:
        """Returns the extras that are named for a service, or else the smallest with its driver."""
        if service not in _CLIENTS:
            return set()
        names, drivers = _CLIENTS[service]
        if named := {name for name in self._extras if re.fullmatch(names, name.lower())}:
            return named.difference(installed)
        is_driver = re.compile(drivers).fullmatch
        if any(map(is_driver, self.list_installed(installed))):
            return set()
        return set([n for n in self._by_size() if any(map(is_driver, self._extras[n]))][:1])

    def select_for_imports(self, imported: Iterable[str], installed: Collection[str]) -> set[str]:
        """Returns the smallest extras that bring those of these modules which are not installed."""
        # An extra such as `all` names the project itself.
        present = _list_modules([*self._own, *self.list_installed(installed)])
        missing, chosen = set(map(str.lower, imported)) - present, set()
        for name in self._by_size():
            modules = _list_modules(self._extras[name])
            if modules & missing and not re.search(NOT_FOR_TESTS, name):
                chosen.add(name)
                missing -= modules
        return chosen

    def _by_size(self) -> list[str]:
        return sorted(self._extras, key=lambda name: len(self._extras[name]))


def list_package_names(requirements: object) -> list[str]:
    lines = requirements if isinstance(requirements, list) else []
    found = (re.match(r"[\w.-]+", line.strip()) for line in lines if isinstance(line, str))
    return [each[0].lower().replace("_", "-") for each in found if each]


def _list_modules(packages: Collection[str]) -> set[str]:
    """Returns the names under which these packages may be imported, in lower case."""
    bare = (re.sub(r"^(?:python-|py-?|django-)|-(?:py|python|binary)$", "", n) for n in packages)
    names = {*packages, *bare, *filter(None, map(_MODULES.get, packages))}
    return {name.partition(".")[0].replace("-", "_") for name in names}


def list_test_imports(folder: ManifestFolder) -> Iterator[str]:
    """Yields the modules without which a test file cannot be loaded."""
    reader = folder.reader
    for path in islice(filter(_TEST_FILE.search, reader.scan.below(folder.path)), MAX_TEST_FILES):
        with (
            suppress(HitchError),
            paths.walk_path(reader.top, path).expect(FileKind.FILE).open() as stream,
        ):
            text = decode_manifest(stream.read(MAX_TEST_FILE_BYTES))
            yield from set(_IMPORT.findall(text)).difference(_OPTIONAL_IMPORT.findall(text))
