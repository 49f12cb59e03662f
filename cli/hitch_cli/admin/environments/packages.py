"""Lists the packages and the sources that a project's manifests and lock files name.

The owner is shown those that no earlier build of the project had.
"""

import ast
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from hitch.common.errors import HitchError
from hitch.environments.ecosystems import LOCK_FILES
from hitch.environments.local_paths import NODE_NEEDS
from hitch.reading.source_folder import table
from hitch_cli.admin.environments.stubs import (
    Manifests,
    list_gradle_coordinates,
    make_pom_stub,
    read_requirements,
    select_npm_settings,
)

# In a lock file, `simple-git@3.1.0:` and `git@npm:2` are packages, and no hosts.
_SSH_HOST = r"git@(?!(?:npm|workspace|patch):)(?=[\w.-]{1,253}[:/][^\s\"'])"
_URL = re.compile(
    rf"\b(?:[a-z][a-z+]{{1,20}}://|(?:git\+)?https?:|{_SSH_HOST})[^\s\"'<>]{{1,2000}}", re.I
)
_PYTHON_NAME = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:$|[\[(<>=!~;@ ])")
_PYTHON_FILE = re.compile(r"(https?://[^/]+)/[^?]*\.(?:whl|gz|zip|bz2)")
_NPM_FILE = re.compile(r"(https?://.+?)/((?:@[^/]+/)?[^/@]+)/-/[^?]+\.tgz(?:#\w+)?")
_NPM_NAME = re.compile(r"/?((?:@[\w.~-]+/)?[\w.~-]+)[@/]")
_NPM_ALIAS = re.compile(r"(?:^|@)npm:((?:@[\w.~-]+/)?(?![\d.x]+(?:$|[ -]))\w[\w.~-]*)")
_NPM_REPOSITORY = re.compile(r"(?:github|gitlab|bitbucket|gist):\S+|\w[\w.-]*/[\w.-]+(?:#.*)?")
_REQUIREMENT_KEYS = re.compile(r".*(dependencies|requires(-dist)?|dependency-groups)")


@dataclass
class NamedPackages:
    # Each as "ecosystem name".
    packages: set[str] = field(default_factory=set)
    # Indexes, and the addresses of what comes from none.
    sources: set[str] = field(default_factory=set)

    def add(self, ecosystem: str, names: Iterable[object]) -> None:
        self.packages.update(f"{ecosystem} {name}" for name in names if name)

    def add_requirements(self, lines: Iterable[object]) -> None:
        for line in map(str, lines):
            if found := _PYTHON_NAME.match(line):
                self.add("Python", [re.sub(r"[-_.]+", "-", found[1]).lower()])
            self.add_addresses(line)

    def add_addresses(self, text: str, in_lock: bool = False) -> None:
        """A lock file has an address for each file of an index. Those count as the index's."""
        for address in _URL.findall(text):
            if in_lock and (found := _NPM_FILE.fullmatch(unquote(address))):
                self.add("npm", [found[2]])
                address = found[1]
            elif in_lock and (found := _PYTHON_FILE.fullmatch(address)):
                address = found[1]
            # The terminal and the model's log must not get a password.
            self.sources.add(re.sub(r"//[^/@]*:[^/@]*@", "//", address))


def list_packages(manifests: Manifests) -> NamedPackages:
    found = NamedPackages()
    for path in manifests.list_requirements_files():
        found.add_requirements(read_requirements(manifests.text(path)))
    found.add(
        "Maven",
        (name.rsplit(":", name.count(":") - 1)[0] for name in list_gradle_coordinates(manifests)),
    )
    for path in manifests.files:
        if read := _READERS.get(posixpath.basename(path)):
            try:
                read(found, manifests, path)
            except HitchError:
                # A sample's manifest may be broken, and then gets no stub. A lock goes in as it is.
                if posixpath.basename(path) in LOCK_FILES:
                    raise
    return found


def list_versions(lock: bytes) -> set[bytes]:
    """Returns the versions in a lock file of any format, but not those of the format itself."""
    return set(re.findall(rb"(?:\bversion\W{1,4}|@| v)(\d+\.[\w.+-]+)", lock))


def list_locked(path: str, data: bytes) -> NamedPackages:
    return list_packages(Manifests({path: data}))


def _read_pyproject(found: NamedPackages, manifests: Manifests, path: str) -> None:
    parsed = manifests.parse(path)
    tools = {name: table(parsed, "tool", name) for name in ("uv", "poetry")}
    for keys, text in _walk({**parsed, "tool": tools}):
        if keys[:2] != ("tool", "poetry") and any(map(_REQUIREMENT_KEYS.fullmatch, keys)):
            if (keys[0], keys[2:]) != ("dependency-groups", ("include-group",)):
                found.add_requirements([text])
        elif "tool" in keys or path.endswith("uv.toml"):
            found.add_addresses(text)
    poetry = tools["poetry"]
    for group in (poetry, *table(poetry, "group").values()):
        names = table(group, "dependencies") | table(group, "dev-dependencies")
        found.add_requirements(names.keys() - {"python"})


def _read_setup_py(found: NamedPackages, manifests: Manifests, path: str) -> None:
    """Reads the lists that are written out in it. A build asks about others as it meets them."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        for node in ast.walk(ast.parse(manifests.text(path)[:200_000])):
            if isinstance(node, ast.keyword | ast.Assign):
                name = node.arg if isinstance(node, ast.keyword) else ast.unparse(node.targets[0])
                lists = ast.walk(node.value) if "require" in str(name).lower() else ()
                items = (
                    each for inner in lists if isinstance(inner, ast.List) for each in inner.elts
                )
                found.add_requirements(e.value for e in items if isinstance(e, ast.Constant))


def _read_setup_cfg(found: NamedPackages, manifests: Manifests, path: str) -> None:
    lists = re.findall(r"^\w+_requires *=(.*(?:\n[ \t].*)*)", manifests.text(path), re.M)
    found.add_requirements("\n".join(lists).splitlines())


def _read_toml_lock(found: NamedPackages, manifests: Manifests, path: str) -> None:
    packages = manifests.parse(path).get("package")
    for package in map(table, packages if isinstance(packages, list) else ()):
        if path.endswith("Cargo.lock"):
            found.add("Cargo", [package.get("name")] if "source" in package else [])
        elif table(package, "source").keys().isdisjoint({"editable", "virtual", "directory"}):
            found.add_requirements([package.get("name")])
        for keys, text in _walk(package):
            found.add_addresses(text, in_lock=keys[0] in ("sdist", "wheels"))


def _read_package(found: NamedPackages, manifests: Manifests, path: str) -> None:
    """Reads package.json, or the settings of pnpm or Yarn."""
    for keys, text in _walk(manifests.parse(path)):
        is_need = len(keys) > 1 and keys[-2] in NODE_NEEDS
        if is_need and not text.startswith(("workspace:", "file:", "link:")):
            found.add("npm", [keys[-1]])
        if is_need or re.search("verride|resolution|catalog|egistry", " ".join(keys)):
            _add_npm_range(found, text)


def _read_node_lock(found: NamedPackages, manifests: Manifests, path: str) -> None:
    text = manifests.text(path)
    if path.endswith("yarn.lock") and "__metadata:" not in text[:1024]:
        found.add("npm", re.findall(r'^"?((?:@[^/\s]+/)?[^@\s"]+)@', text, re.M))
        found.add_addresses(text.replace("\\/", "/"), in_lock=True)
        return
    parsed = manifests.parse(path)
    for key, entry in ((parsed.get("packages") and table(parsed, "packages")) or parsed).items():
        if "node_modules/" in str(key):
            found.add("npm", [table(entry).get("name") or key.rpartition("node_modules/")[2]])
        elif (
            (name := _NPM_NAME.match(str(key)))
            and not path.endswith(".json")
            and "@workspace:" not in key
        ):
            found.add("npm", [name[1]])
    found.add("npm", table(parsed, "dependencies") if path.endswith(".json") else ())
    for keys, value in _walk(parsed):
        if keys[-1] in ("resolved", "resolution", "tarball", "repo", "version"):
            _add_npm_range(found, value, in_lock=True)
        # Yarn fetches what this names, whatever the entry is called.
        if keys[-1] == "resolution" and "@npm:" in value and (name := _NPM_NAME.match(value)):
            found.add("npm", [name[1]])


def _add_npm_range(found: NamedPackages, text: str, in_lock: bool = False) -> None:
    found.add("npm", _NPM_ALIAS.findall(text))
    found.add_addresses(text, in_lock)
    if _NPM_REPOSITORY.fullmatch(text) and not in_lock:
        found.sources.add(text)


def _read_crate(found: NamedPackages, manifests: Manifests, path: str) -> None:
    for keys, text in _walk(manifests.parse(path)):
        at = next((n for n, key in enumerate(keys[:-1]) if key.endswith("dependencies")), None)
        if at is not None and keys[-1] != "path":
            found.add("Cargo", [text if keys[-1] == "package" else keys[at + 1]])
        if keys[-1] in ("git", "registry-index", "index"):
            found.add_addresses(text)


def _read_go(found: NamedPackages, manifests: Manifests, path: str) -> None:
    found.add(
        "Go",
        re.findall(
            r"(?<![\w./~-])([\w~-]++\.[\w./~-]++)[\"`]?[ \t]++[\"`]?v\d", manifests.text(path)
        ),
    )


def _read_pom(found: NamedPackages, manifests: Manifests, path: str) -> None:
    stub = make_pom_stub(manifests, path)
    for element in stub.iter():
        if element is not stub and (name := element.findtext("artifactId")):
            found.add("Maven", [f"{element.findtext('groupId', '')}:{name}"])
        elif element is not stub:
            found.add_addresses(element.findtext("url", ""))


def _read_npmrc(found: NamedPackages, manifests: Manifests, path: str) -> None:
    found.add_addresses(" ".join(select_npm_settings(manifests.text(path))))


def _walk(parsed: Any) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yields each text in a parsed file, with the keys that lead to it."""
    pending: list[tuple[tuple[str, ...], Any]] = [((), parsed)]
    while pending:
        keys, value = pending.pop()
        if isinstance(value, dict):
            pending += [((*keys, str(key)), each) for key, each in value.items()]
        elif isinstance(value, list):
            pending += [(keys, each) for each in value]
        elif isinstance(value, str):
            yield keys, value


_READERS = {
    **dict.fromkeys(("pyproject.toml", "uv.toml"), _read_pyproject),
    "setup.py": _read_setup_py,
    "setup.cfg": _read_setup_cfg,
    **dict.fromkeys(("uv.lock", "poetry.lock", "Cargo.lock"), _read_toml_lock),
    **dict.fromkeys(("package.json", "pnpm-workspace.yaml", ".yarnrc.yml"), _read_package),
    **dict.fromkeys(("package-lock.json", "npm-shrinkwrap.json"), _read_node_lock),
    **dict.fromkeys(("pnpm-lock.yaml", "yarn.lock"), _read_node_lock),
    ".npmrc": _read_npmrc,
    **dict.fromkeys(("Cargo.toml", "config.toml"), _read_crate),
    **dict.fromkeys(("go.mod", "go.sum", "go.work"), _read_go),
    "pom.xml": _read_pom,
}
