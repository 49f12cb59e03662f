"""Reads the manifests of each ecosystem: Cargo, Go modules, Java and Node.

Python has more to it, and is in `python.py`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hitch.environments import local_paths
from hitch.environments.choices import BuildChoices
from hitch.environments.manifests import ManifestFolder
from hitch.environments.parts import PackageManager, ProjectPart, Toolchain
from hitch.environments.python import (
    PYTHON_LOCKS,
    has_python_members,
    is_python_manifest,
    read_python,
)
from hitch.environments.versions import find_preferred_version
from hitch.reading.commands.node_scripts import find_manager_in_scripts
from hitch.reading.source_folder import table

_CARGO_LOCKS = ("Cargo.lock",)

_GO_LOCKS = ("go.sum",)

_NODE_MANAGERS = {
    "pnpm-lock.yaml": PackageManager.PNPM,
    "yarn.lock": PackageManager.YARN,
    "package-lock.json": PackageManager.NPM,
    "npm-shrinkwrap.json": PackageManager.NPM,
}
_NODE_LOCKS = tuple(_NODE_MANAGERS)

# For a project that names no release: one that reads its lock file, by that file's version.
_PNPM = {"5": "7.33.7", "6": "8.15.9"}
_PNPM_NEWEST = "10.34.10"
_YARN_CLASSIC = "1.22.22"
_YARN_NEWEST = "4.19.0"

_GRADLE_FILES = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
_JAVA_TOOLCHAIN = re.compile(r"(?:JavaLanguageVersion\.of|jvmToolchain)\((\d+)\)")
_JAVA_RELEASE = re.compile(r"(?:<(?:maven\.compiler\.\w+|release|java\.version)>|VERSION_)(\d\d)\b")


@dataclass(frozen=True)
class Ecosystem:
    lock_files: tuple[str, ...]
    # Whether a file of this name can make its folder a part.
    is_manifest: Callable[[str], bool]
    # Whether the manifests below a folder belong to its part, unless they have a lock file.
    has_members: Callable[[ManifestFolder], bool]
    # Returns None if the folder needs nothing installed.
    read: Callable[[ManifestFolder, BuildChoices], ProjectPart | None]


def _read_cargo(folder: ManifestFolder, choices: BuildChoices) -> ProjectPart | None:
    manifest = folder.toml("Cargo.toml")
    folder.watch(*_CARGO_LOCKS)
    local_paths.watch_cargo_paths(folder)
    folder.child(".cargo").watch("config.toml", "config")
    package = table(manifest, "workspace", "package") or table(manifest, "package")
    oldest = package.get("rust-version")
    return ProjectPart(
        folder=folder.path,
        manager=PackageManager.CARGO,
        preferred=_find_rust_toolchain(folder),
        required=folder.version("Cargo.toml", oldest if isinstance(oldest, str) else ""),
    )


def _find_rust_toolchain(folder: ManifestFolder) -> str:
    for name in ("rust-toolchain.toml", "rust-toolchain"):
        if folder.has(name):
            is_toml = "[toolchain]" in folder.text(name)
            channel = table(folder.toml(name), "toolchain").get("channel", "") if is_toml else None
            return folder.version(name, folder.first_word(name) if channel is None else channel)
    return find_preferred_version(folder, Toolchain.RUST)


def _read_go(folder: ManifestFolder, choices: BuildChoices) -> ProjectPart | None:
    local_paths.watch_go_paths(folder)
    folder.child("vendor").watch("modules.txt")
    stated = dict(re.findall(r"^(go|toolchain) (?:go)?(\d[\d.]*\d)", folder.text("go.mod"), re.M))
    return ProjectPart(
        folder=folder.path,
        manager=PackageManager.GO,
        preferred=find_preferred_version(folder, Toolchain.GO) or stated.get("toolchain", ""),
        required=f">={stated['go']}" if "go" in stated else "",
    )


def _read_java(folder: ManifestFolder, choices: BuildChoices) -> ProjectPart | None:
    is_maven = folder.has("pom.xml")
    files = ["pom.xml"] if is_maven else list(filter(folder.has, _GRADLE_FILES))
    text = "\n".join(map(folder.text, files))
    wrapper = ".mvn/wrapper/maven" if is_maven else "gradle/wrapper/gradle"
    named = re.search(
        r"-(\d[\d.]*\d)-(?:bin|all)\.zip", folder.text(f"{wrapper}-wrapper.properties")
    )
    folder.watch("gradle.lockfile")
    folder.child("gradle").watch("libs.versions.toml")
    toolchain, release = _JAVA_TOOLCHAIN.search(text), _JAVA_RELEASE.search(text)
    return ProjectPart(
        folder=folder.path,
        manager=PackageManager.MAVEN if is_maven else PackageManager.GRADLE,
        release=named[1] if named else "",
        preferred=toolchain[1] if toolchain else find_preferred_version(folder, Toolchain.JAVA),
        required=f">={release[1]}" if release else "",
    )


def _has_node_members(folder: ManifestFolder) -> bool:
    return folder.has("pnpm-workspace.yaml") or "workspaces" in folder.json("package.json")


def _read_node(folder: ManifestFolder, choices: BuildChoices) -> ProjectPart | None:
    package = folder.json("package.json")
    manager, release = _find_node_manager(folder, package)
    preferred = _find_node_version(folder, package)
    has_needs = any(package.get(key) for key in local_paths.NODE_NEEDS) or _has_node_members(folder)
    required = folder.version("package.json", table(package, "engines").get("node", ""))
    if not (has_needs or preferred or required or manager is not PackageManager.NPM):
        return None
    local_paths.watch_node_paths(folder)
    folder.watch(
        *_NODE_LOCKS, "pnpm-workspace.yaml", ".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs"
    )
    return ProjectPart(
        folder=folder.path,
        manager=manager,
        release=release,
        preferred=preferred,
        required=required,
    )


def _find_node_manager(
    folder: ManifestFolder, package: dict[str, Any]
) -> tuple[PackageManager, str]:
    if named := re.match(r"(npm|pnpm|yarn)@([^+]+)", str(package.get("packageManager"))):
        return PackageManager(named[1]), folder.version("package.json", named[2])
    locked = next((manager for lock, manager in _NODE_MANAGERS.items() if folder.has(lock)), None)
    unlocked = "pnpm" if folder.has("pnpm-workspace.yaml") else find_manager_in_scripts(package)
    manager = locked or PackageManager(unlocked)
    if manager is PackageManager.PNPM:
        found = re.search(r"lockfileVersion: *['\"]?(\d+)", folder.start("pnpm-lock.yaml"))
        return PackageManager.PNPM, _PNPM.get(found[1] if found else "", _PNPM_NEWEST)
    if manager is PackageManager.YARN:
        is_classic = "__metadata:" not in folder.start("yarn.lock")
        return PackageManager.YARN, _YARN_CLASSIC if is_classic else _YARN_NEWEST
    return PackageManager.NPM, ""


def _find_node_version(folder: ManifestFolder, package: dict[str, Any]) -> str:
    volta = re.fullmatch(r"\d+(\.\d+){0,2}", str(table(package, "volta").get("node")))
    return find_preferred_version(folder, Toolchain.NODE) or (volta[0] if volta else "")


# Python comes last: building a package may take Cargo's crates or Node's tools.
ECOSYSTEMS = (
    # A crate below another, with no lock of its own, is a member or a path dependency.
    Ecosystem(_CARGO_LOCKS, lambda name: name == "Cargo.toml", lambda _: True, _read_cargo),
    Ecosystem(_GO_LOCKS, lambda name: name == "go.mod", lambda _: False, _read_go),
    Ecosystem((), lambda name: name in ("pom.xml", *_GRADLE_FILES), lambda _: True, _read_java),
    Ecosystem(_NODE_LOCKS, lambda name: name == "package.json", _has_node_members, _read_node),
    Ecosystem(PYTHON_LOCKS, is_python_manifest, has_python_members, read_python),
)
LOCK_FILES = frozenset(name for each in ECOSYSTEMS for name in each.lock_files)
