"""Makes the stubs of a project's manifests, which are all that a fetch gets of the project.

The model can write a manifest, and many of their keys name a program: a script, a build back end, a
plugin, a hook. So each stub is written anew, from the keys that are listed here. A file under any
other name is left out, since an installer might take it for code.
"""

import json
import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

import tomlkit
import yaml

from hitch.common.errors import Code, HitchError
from hitch.environments.local_paths import NODE_ARCHIVES, NODE_NEEDS
from hitch.environments.manifests import MAX_PARSED_MB, decode_manifest, parse_toml
from hitch.environments.parts import SIBLINGS, PackageManager, ProjectPart
from hitch.launcher.containers.spec import MB
from hitch.reading.source_folder import table
from hitch_cli.admin.environments.indexes import parse_npmrc

SCRIPTS = Path(__file__).parent / "scripts"

_PROJECT_KEYS = "name version dynamic requires-python dependencies optional-dependencies"
_UV_KEYS = """
    build-constraint-dependencies conflicts constraint-dependencies default-groups dependency-groups
    dependency-metadata dev-dependencies environments exclude-dependencies exclude-newer
    exclude-newer-package extra-build-dependencies extra-index-url find-links fork-strategy index
    index-strategy index-url managed no-binary no-binary-package no-build no-build-package
    no-sources override-dependencies package prerelease required-environments resolution sources
    workspace
"""
_POETRY_KEYS = """
    name version description authors package-mode dependencies dev-dependencies group extras source
"""
_REQUIREMENTS_FILE = re.compile(r"(\.(txt|in|pip)|(requirements|constraints)[\w-]{0,50}(\.lock)?)$")
_IMPORTED_FROM = re.compile(r"(\.hitch-env|\.venv|-info|\.egg)/", re.I)
_REQUIREMENT_OPTION = re.compile(
    r"-[rceif]|--(requirement|constraint|editable|(extra-)?index-url|find-links|no-index|pre|hash"
    r"|(no|only)-binary|trusted-host)"
)
_PACKAGE_KEYS = f"""
    {" ".join(NODE_NEEDS)} name version private license funding engines os cpu libc bin workspaces
    bundleDependencies bundledDependencies peerDependenciesMeta overrides resolutions
"""
_PNPM_KEYS = """
    packages catalog catalogs catalogMode overrides packageExtensions peerDependencyRules
    patchedDependencies supportedArchitectures ignoredOptionalDependencies allowedDeprecatedVersions
    linkWorkspacePackages resolutionMode minimumReleaseAgeExclude trustPolicy trustPolicyExclude
"""
_YARN_KEYS = """
    compressionLevel packageExtensions supportedArchitectures npmRegistryServer npmScopes catalog
    catalogs checksumBehavior unsafeHttpWhitelist npmMinimalAgeGate npmPreapprovedPackages
    approvedGitRepositories
"""
_NPMRC_LINE = re.compile(
    r"[a-z-]+=(true|false|\d{1,4})|(@[\w.-]+:)?registry=https?://[\w.:/-]+"
    r"|(node-linker|install-strategy|resolution-mode|link-workspace-packages)=[a-z-]+"
    r"|(public-)?hoist-pattern\[\]=[\w*@/!.-]*"
)
# Each is a syntax error in JavaScript.
_PATCH_STARTS = (b"diff --git ", b"--- a/")
_CARGO_KEYS = """
    package workspace dependencies dev-dependencies build-dependencies target features patch replace
"""
_POM_ELEMENTS = """
    project modelVersion parent relativePath groupId artifactId version packaging modules module
    dependencyManagement dependencies dependency type classifier scope optional exclusions exclusion
    repositories repository pluginRepositories pluginRepository id url build pluginManagement
    plugins plugin properties
"""
_COORDINATES = re.compile(r"(?<![\w.:/-])[\w.-]{1,99}:[\w.-]{1,99}(?::[\w.+-]{1,99})?(?=[\"'=])")
_GRADLE_PLUGIN = re.compile(r"\bid[ (]+[\"']([\w.-]+)[\"'][ )]+version[ (]+[\"']([\w.+-]+)[\"']")


@dataclass
class LocalPackage:
    """What a local Python package's build back end has said of it, with no network."""

    build_needs: list[str] = field(default_factory=list)
    # The lines of its core metadata.
    metadata: list[str] = field(default_factory=list)


class Manifests:
    """A project's manifests, as they were when the build was prepared."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = files

    def named(self, *names: str) -> list[str]:
        return [path for path in self.files if posixpath.basename(path) in names]

    def text(self, path: str) -> str:
        return decode_manifest(self.files.get(path, b""))

    def parse(self, path: str) -> dict[str, Any]:
        """Returns a JSON, YAML or TOML file's table. One that is missing has an empty one."""
        if path not in self.files:
            return {}
        is_lock = "lock" in (name := posixpath.basename(path)) or "shrinkwrap" in name
        if not is_lock and len(self.files[path]) > MAX_PARSED_MB * MB:
            raise _invalid_error(path, f"it is over {MAX_PARSED_MB} MiB")
        parsers: dict[str, Callable[[str], Any]] = {".json": json.loads, ".yml": _parse_yaml}
        suffix = ".yml" if name.endswith((".yaml", "yarn.lock")) else posixpath.splitext(name)[1]
        try:
            return table(parsers.get(suffix, parse_toml)(self.text(path)))
        except (ValueError, RecursionError, yaml.YAMLError) as error:
            raise _invalid_error(path, " ".join(str(error).split())[:200]) from error

    def list_requirements_files(self) -> list[str]:
        """Returns the files that can be nothing but lists of requirements, by their names."""
        return [
            path
            for path in self.files
            if _REQUIREMENTS_FILE.search(path) and not path.endswith("vendor/modules.txt")
            if not _IMPORTED_FROM.search(path.removeprefix(f"{SIBLINGS}/"))
        ]


def make_python_stubs(
    manifests: Manifests, packages: Mapping[str, LocalPackage]
) -> dict[str, bytes]:
    """Returns the stubs by their paths. `packages` has each local package, by its folder.

    A local package gets hitch's build back end, which only repeats the metadata that it is given.
    """
    stubs = {path: manifests.files[path] for path in manifests.named("uv.lock", "poetry.lock")}
    for path in manifests.list_requirements_files():
        stubs[path] = "".join(
            f"{line}\n" for line in read_requirements(manifests.text(path))
        ).encode()
    for path in manifests.named("uv.toml"):
        stubs[path] = _render_toml(_select(manifests.parse(path), _UV_KEYS))
    folders = {posixpath.dirname(path) for path in manifests.named("pyproject.toml")}
    for folder in folders | packages.keys():
        place = posixpath.join(folder, "")
        try:
            real = manifests.parse(f"{place}pyproject.toml")
        except HitchError:
            continue  # A sample's. Discovery has parsed each one that is needed.
        stub = {
            "project": _select(table(real, "project"), _PROJECT_KEYS),
            "dependency-groups": table(real, "dependency-groups"),
            "tool": {
                "uv": _select(table(real, "tool", "uv"), _UV_KEYS),
                "poetry": _select(table(real, "tool", "poetry"), _POETRY_KEYS),
            },
        }
        stub["tool"] = _drop_empty(stub["tool"])
        if "build-system" in real or f"{place}setup.py" in manifests.files:
            package = packages.get(folder, LocalPackage())
            backend = {"build-backend": "hitch_stub", "backend-path": ["."]}
            stub["build-system"] = {"requires": package.build_needs, **backend}
            name = (stub["project"] or table(real, "tool", "poetry")).get("name", "unknown")
            version = stub["project"].get("version", "0")
            lines = package.metadata or [f"Name: {name}", f"Version: {version}"]
            stubs[f"{place}hitch_stub.txt"] = "\n".join(
                ["Metadata-Version: 2.1", *lines, ""]
            ).encode()
            stubs[f"{place}hitch_stub.py"] = (SCRIPTS / "stub_backend.py").read_bytes()
        stubs[f"{place}pyproject.toml"] = _render_toml(_drop_empty(stub))
    return stubs


def read_requirements(text: str) -> list[str]:
    """Returns the lines of a requirements file that have only options from the list."""
    joined = re.sub(r"\\\r?\n", " ", text)
    lines = (" ".join(re.sub(r"(^|\s)#.*", "", line).split()) for line in joined.splitlines())
    return [
        line
        for line in lines
        if line and line.isprintable()
        if all(map(_REQUIREMENT_OPTION.fullmatch, re.findall(r"(?:^| )(--[\w-]+|-\w)", line)))
    ]


def make_other_stubs(manifests: Manifests, parts: Collection[ProjectPart]) -> dict[str, bytes]:
    """Returns the stubs for all but Python."""
    data = ("package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "yarn.lock", "Cargo.lock")
    names = (*data, "go.mod", "go.sum", "go.work", "go.work.sum")
    stubs = {path: manifests.files[path] for path in manifests.named(*names)}
    makers: dict[str, Callable[[Manifests, str], bytes]] = {
        "package.json": _stub_package,
        "pnpm-workspace.yaml": lambda m, path: _render_json(
            _select_settings(m.parse(path), _PNPM_KEYS)
        ),
        ".yarnrc.yml": _stub_yarn_settings,
        "Cargo.toml": _stub_crate,
        "pom.xml": lambda m, path: ElementTree.tostring(make_pom_stub(m, path)),
    }
    own = {part.folder for part in parts}
    for path in manifests.named(*makers):
        folder, name = posixpath.split(path)
        try:
            stubs[path] = makers[name](manifests, path)
        except HitchError:
            if folder in own:
                raise
        if name == "Cargo.toml":
            stubs[posixpath.join(folder, "src/lib.rs")] = b""
    if any(map(_is_modern_yarn, parts)):
        _refuse_exec_protocol(manifests, stubs)
    return stubs


def select_node_files(manifests: Manifests, parts: Collection[ProjectPart]) -> dict[str, bytes]:
    """Returns the patches and archives that Node's installers need. Others might run them."""
    # Modern Yarn would obey an `exec:` inside an archive.
    archives = () if any(map(_is_modern_yarn, parts)) else NODE_ARCHIVES
    return {
        path: data
        for path, data in manifests.files.items()
        if path.endswith(archives) or (path.endswith(".patch") and data.startswith(_PATCH_STARTS))
    }


def select_npm_settings(text: str) -> list[str]:
    """Returns the lines of a project's .npmrc that name no program and can hold no secret."""
    settings = (parse_npmrc(line).popitem() for line in text.splitlines() if line)
    lines = (
        f"{k}={v}".lower() if v.lower() in ("true", "false") else f"{k}={v}" for k, v in settings
    )
    return list(filter(_NPMRC_LINE.fullmatch, lines))


def list_gradle_coordinates(manifests: Manifests) -> list[str]:
    """Returns what Gradle's files name in plain text. They are programs, so no fetch runs them."""
    found: set[str] = set()
    for path in manifests.files:
        if path.endswith((".gradle", ".gradle.kts", "gradle.lockfile")):
            found.update(_COORDINATES.findall(text := manifests.text(path)))
            found.update(f"{n}:{n}.gradle.plugin:{v}" for n, v in _GRADLE_PLUGIN.findall(text))
    for catalog in map(manifests.parse, manifests.named("libs.versions.toml")):
        for entry in (*table(catalog, "libraries").values(), *table(catalog, "plugins").values()):
            found.update(_COORDINATES.findall(f'"{_spell_catalog_entry(catalog, entry)}"'))
    return sorted(found)


def _spell_catalog_entry(catalog: dict[str, Any], entry: Any) -> str:
    if not isinstance(entry, dict):
        return str(entry)
    name = entry.get("module") or f"{entry.get('group')}:{entry.get('name')}"
    name = f"{entry['id']}:{entry['id']}.gradle.plugin" if "id" in entry else name
    reference = table(entry, "version").get("ref")
    version = table(catalog, "versions").get(str(reference), entry.get("version"))
    return f"{name}:{version}" if isinstance(version, str) else str(name)


def _stub_package(manifests: Manifests, path: str) -> bytes:
    real = manifests.parse(path)
    # A lock file records whether a package has an install script.
    scripts = {name: ":" for name in table(real, "scripts") if name.endswith("install")}
    added = {"scripts": scripts, "pnpm": _select(table(real, "pnpm"), _PNPM_KEYS)}
    return _render_json(_select(real, _PACKAGE_KEYS) | _drop_empty(added))


def _stub_yarn_settings(manifests: Manifests, path: str) -> bytes:
    kept = _select_settings(manifests.parse(path), _YARN_KEYS)
    scopes = table(kept, "npmScopes").items()
    kept["npmScopes"] = {name: _select(table(each), "npmRegistryServer") for name, each in scopes}
    # Yarn fills in `${NAME:-default}`, which could spell anything.
    return _render_json({k: v for k, v in kept.items() if b"${" not in _render_json({k: v})})


def _stub_crate(manifests: Manifests, path: str) -> bytes:
    stub = _select(manifests.parse(path), _CARGO_KEYS)
    if package := table(stub, "package"):
        stub["package"] = _select(package, "name version edition rust-version resolver workspace")
    return _render_toml(stub)


def make_pom_stub(manifests: Manifests, path: str) -> ElementTree.Element:
    def copy(element: ElementTree.Element) -> ElementTree.Element:
        made = ElementTree.Element(element.tag.rpartition("}")[2])
        made.text = element.text
        for child in element:
            name = child.tag.rpartition("}")[2]
            # Other properties are settings of plugins, and some of those name a program.
            is_version = made.tag == "properties" and "version" in name.lower() and not len(child)
            if is_version or name in _POM_ELEMENTS.split():
                made.append(copy(child))
        return made

    try:
        return copy(ElementTree.fromstring(manifests.text(path)))
    except (ElementTree.ParseError, RecursionError) as error:
        raise _invalid_error(path, str(error)[:200]) from error


def _is_modern_yarn(part: ProjectPart) -> bool:
    return part.manager is PackageManager.YARN and not part.release.startswith(("0.", "1."))


def _refuse_exec_protocol(manifests: Manifests, stubs: Mapping[str, bytes]) -> None:
    """Raises for a dependency on `exec:`, for which Yarn's fetch runs a file of the project."""
    for path in filter(
        stubs.__contains__, manifests.named("package.json", "yarn.lock", ".yarnrc.yml")
    ):
        is_lock = path.endswith(".lock")
        text = _render_json(manifests.parse(path)).decode() if is_lock else stubs[path].decode()
        # One protocol can hold another, percent-encoded.
        for _ in range(10):
            text = unquote(text)
        if re.search(r"(?<![\w-])exec:|%25", text):
            raise _invalid_error(path, "the protocol `exec:` would run its code with a network")


def _parse_yaml(text: str) -> Any:
    # A few aliases can stand for gigabytes, and the parser recurses into brackets.
    depth, loader = 0, getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    for event in yaml.parse(text, loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent) or depth > 50:
            raise ValueError("it has an alias, or is over 50 levels deep")
    return yaml.load(text, loader)


def _select(values: Mapping[str, Any], keys: str) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in keys.split()}


def _select_settings(values: Mapping[str, Any], keys: str) -> dict[str, Any]:
    """Also keeps switches and numbers. The fetch's own options outrank those that allow scripts."""
    return {k: v for k, v in values.items() if isinstance(v, int)} | _select(values, keys)


def _drop_empty(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


def _render_json(values: Mapping[str, Any]) -> bytes:
    return json.dumps(values, indent=2, default=str).encode()


def _render_toml(values: Mapping[str, Any]) -> bytes:
    return tomlkit.dumps(values).encode()


def _invalid_error(path: str, problem: str) -> HitchError:
    return HitchError(Code.MANIFEST_INVALID, f"{path} cannot be used: {problem}.", "Correct it.")
