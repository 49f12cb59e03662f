"""Follows the paths that manifests name: a workspace's members, local packages, patches, archives.

Each file that it reads becomes one of the project's manifests. A fetch gets no others, and would
drop a member that it does not find from the lock file.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from hitch.environments.manifests import ManifestFolder
from hitch.reading.source_folder import table
from hitch.workspace.root import FileKind

MAX_PATTERNS = 200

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
_PNPM_PACKAGES = re.compile(r"^packages:(.*(?:\n(?![A-Za-z]).*)*)", re.M)
_GO_PATH = re.compile(r"(?:=>|^[ \t]*+(?:use)?)[ \t]*+(\.[^\s)]*)", re.M)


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

    workspace = table(folder.toml("pyproject.toml"), "tool", "uv", "workspace")
    paths += [*read(folder), *_list_members(folder, workspace.get("members"), "pyproject.toml")]
    found = _follow(map(folder.locate, paths), read)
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

    stated = folder.json("package.json").get("workspaces")
    patterns = table(stated).get("packages", stated)
    if folder.has("pnpm-workspace.yaml"):
        listed = _PNPM_PACKAGES.search(folder.text("pnpm-workspace.yaml"))
        text = re.sub(r"#.*|^[ \t]*- ", "", listed[1] if listed else "", flags=re.M)
        patterns = [item.strip(" \t'\"[]") for item in re.split(r"[\n,]", text)]
    _follow([folder, *map(folder.child, _list_members(folder, patterns, "package.json"))], read)


def watch_cargo_paths(folder: ManifestFolder) -> None:
    def read(each: ManifestFolder) -> Iterator[str]:
        manifest = each.toml("Cargo.toml")
        # The paths of the targets name files.
        tables = {k: v for k, v in manifest.items() if isinstance(v, dict) and k != "lib"}
        yield from _list_paths(tables)

    patterns = table(folder.toml("Cargo.toml"), "workspace").get("members")
    _follow([folder, *map(folder.child, _list_members(folder, patterns, "Cargo.toml"))], read)


def watch_go_paths(folder: ManifestFolder) -> None:
    def read(each: ManifestFolder) -> Iterator[str]:
        each.watch("go.sum", "go.work.sum")
        for name in filter(each.has, ("go.mod", "go.work")):
            yield from _GO_PATH.findall(each.text(name))

    _follow([folder, *(each for each in folder.upwards() if each.has("go.work"))], read)


def _list_members(top: ManifestFolder, patterns: Any, manifest: str) -> Iterator[str]:
    """Yields the paths from `top` of the folders that have the manifest and that a glob matches."""
    if not isinstance(patterns, list) or not patterns:
        return
    stated = [each for each in patterns[:MAX_PATTERNS] if isinstance(each, str) and each]
    signed = [(not each.startswith("!"), each.removeprefix("!")) for each in stated]
    globs = [(is_in, posixpath.normpath(each)) for is_in, each in signed]
    start = posixpath.join(top.path, "")

    def is_member(path: str) -> bool:
        inside = path.removeprefix(start) if path.startswith(start) else ""
        return bool(inside) and {is_in for is_in, glob in globs if _matches(inside, glob)} == {True}

    reader, scan = top.reader, top.reader.scan
    found = (path for path, names in scan.folders.items() if manifest in names and is_member(path))
    yield from (path.removeprefix(start) for path in found)
    for path in scan.denied:
        folder, name = posixpath.split(path)
        if name == manifest:
            reader.hides_member |= is_member(folder)
        elif name != ".git" and (is_member(path) or is_member(f"{path}/*")):
            status = scan.project.root.lstat((*scan.project.parts, *path.split("/")))
            reader.hides_member |= FileKind.of(status) is FileKind.DIR


def _matches(path: str, glob: str) -> bool:
    if "**" not in glob:
        return path.count("/") == glob.count("/") and fnmatchcase(path, glob)
    # `**` may also stand for no folder at all.
    return fnmatchcase(f"/{path}/", f"/{glob}/".replace("**/", "*"))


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
