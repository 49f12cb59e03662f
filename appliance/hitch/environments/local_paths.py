"""Follows the paths that manifests name: local packages, patches and archives.

Each file that it reads becomes one of the project's manifests.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from hitch.environments.manifests import ManifestFolder, table

NODE_NEEDS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
NODE_ARCHIVES = (".tgz", ".tar.gz")

_REQUIRED_PATH = re.compile(
    r"^[ \t]*(?:(?:-e|--editable)[ \t=]*)?(?:[\w.,\[\]-]+ *@ *)?(?:file:(?://)?)?"
    r"(\.[^\s\[;#]*|(?:\w[\w.-]*/)+[\w.-]*)",
    re.M,
)
_EDITABLE_NAME = re.compile(r"^[ \t]*(?:-e|--editable)[ \t=]+([\w-]+)(?=[\s\[]|$)", re.M)
_NODE_PATH = re.compile(r"(?:file|link|portal):(.+)|(\.\.?/.*)")
_PATCH = re.compile(r"(?<![\w./@+-])[\w./@+-]{1,300}\.patch\b")
_GO_PATH = re.compile(r"(?:=>|^[ \t]*(?:use)?)[ \t]*(\.[^\s)]*)", re.M)


def find_python_packages(folder: ManifestFolder, requirements: Iterable[str]) -> list[str]:
    """Returns the folders of the local packages that a folder and its requirements files need."""
    texts = [folder.text(name) for name in requirements]
    paths = [
        p for text in texts for each in (_REQUIRED_PATH, _EDITABLE_NAME) for p in each.findall(text)
    ]

    def read(each: ManifestFolder) -> Iterator[str]:
        each.watch("setup.py", "setup.cfg")
        yield from _list_paths(table(each.toml("pyproject.toml"), "tool", "uv", "sources"))
        yield from _list_paths(table(each.toml("pyproject.toml"), "tool", "poetry"))

    found = _follow([*map(folder.locate, paths), *map(folder.locate, read(folder))], read)
    return [each.path for each in found if each.has("pyproject.toml", "setup.py")]


def watch_node_paths(folder: ManifestFolder) -> None:
    def read(each: ManifestFolder) -> Iterator[str]:
        package = each.json("package.json")
        for key in (*NODE_NEEDS, "resolutions"):
            for found in map(_NODE_PATH.fullmatch, map(str, table(package, key).values())):
                if found and (path := found[1] or found[2]).endswith(NODE_ARCHIVES):
                    each.locate(posixpath.dirname(path)).watch(posixpath.basename(path))
                elif found:
                    yield path
        for name in filter(each.has, ("package.json", "pnpm-workspace.yaml")):
            for patch in _PATCH.findall(each.text(name)):
                # Yarn writes `~/` for the top of its workspace.
                start = folder if patch.startswith("/") else each
                start.reader.read(posixpath.normpath(f"./{start.path}/{patch}"))

    _follow([folder], read)


def watch_cargo_paths(folder: ManifestFolder) -> None:
    def read(each: ManifestFolder) -> Iterator[str]:
        manifest = each.toml("Cargo.toml")
        # The paths of the targets name files.
        return _list_paths(
            {k: v for k, v in manifest.items() if isinstance(v, dict) and k != "lib"}
        )

    _follow([folder], read)


def watch_go_paths(folder: ManifestFolder) -> None:
    def read(each: ManifestFolder) -> Iterator[str]:
        each.watch("go.sum", "go.work.sum")
        for name in filter(each.has, ("go.mod", "go.work")):
            yield from _GO_PATH.findall(each.text(name))

    _follow([folder, *(each for each in folder.upwards() if each.has("go.work"))], read)


def _follow(
    start: Iterable[ManifestFolder], read: Callable[[ManifestFolder], Iterable[str]]
) -> list[ManifestFolder]:
    """Returns these folders, and all that `read` leads to from them."""
    pending, found = list(start), {}
    while pending:
        if (folder := pending.pop()).path not in found:
            found[folder.path] = folder
            pending += map(folder.locate, read(folder))
    return list(found.values())


def _list_paths(parsed: Any) -> Iterator[str]:
    """Yields the value of each key `path`, at any depth."""
    pending = [parsed]
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += value
        elif isinstance(value, dict):
            pending += (each for key, each in value.items() if key not in ("include", "packages"))
            if isinstance(path := value.get("path"), str):
                yield path
