"""Node: npm, pnpm and Yarn."""

import re
from typing import Any

from hitch.environments.manifests import ManifestFolder, table
from hitch.environments.parts import BuildChoices, PackageManager, ProjectPart

_LOCKS = {
    "pnpm-lock.yaml": PackageManager.PNPM,
    "yarn.lock": PackageManager.YARN,
    "package-lock.json": PackageManager.NPM,
    "npm-shrinkwrap.json": PackageManager.NPM,
}
LOCKS = tuple(_LOCKS)

_NEEDS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
# For a project that names no release: one that reads its lock file, by that file's version.
_PNPM = {"5": "7.33.7", "6": "8.15.9"}
_PNPM_NEWEST = "10.34.10"
_YARN_CLASSIC = "1.22.22"
_YARN_NEWEST = "4.19.0"
_LTS = {"gallium": "16", "hydrogen": "18", "iron": "20", "jod": "22", "krypton": "24"}


def is_manifest(name: str) -> bool:
    return name == "package.json"


def has_members(folder: ManifestFolder) -> bool:
    return folder.has("pnpm-workspace.yaml") or "workspaces" in folder.json("package.json")


def read(folder: ManifestFolder, choices: BuildChoices) -> ProjectPart | None:
    package = folder.json("package.json")
    manager, release = _manager(folder, package)
    preferred = _preferred(folder, package)
    has_needs = any(package.get(key) for key in _NEEDS) or has_members(folder)
    if not (has_needs or preferred or manager is not PackageManager.NPM):
        return None
    folder.watch(*LOCKS, "pnpm-workspace.yaml", ".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs")
    return ProjectPart(
        folder=folder.path,
        manager=manager,
        release=release,
        preferred=preferred,
        required=folder.version("package.json", table(package, "engines").get("node", "")),
    )


def _manager(folder: ManifestFolder, package: dict[str, Any]) -> tuple[PackageManager, str]:
    if named := re.match(r"(npm|pnpm|yarn)@([^+]+)", str(package.get("packageManager"))):
        return PackageManager(named[1]), folder.version("package.json", named[2])
    locked = next((manager for lock, manager in _LOCKS.items() if folder.has(lock)), None)
    if locked is PackageManager.PNPM or (not locked and folder.has("pnpm-workspace.yaml")):
        found = re.search(r"lockfileVersion: *['\"]?(\d+)", folder.start("pnpm-lock.yaml"))
        return PackageManager.PNPM, _PNPM.get(found[1] if found else "", _PNPM_NEWEST)
    if locked is PackageManager.YARN:
        is_classic = "__metadata:" not in folder.start("yarn.lock")
        return PackageManager.YARN, _YARN_CLASSIC if is_classic else _YARN_NEWEST
    return PackageManager.NPM, ""


def _preferred(folder: ManifestFolder, package: dict[str, Any]) -> str:
    files = ((f, name) for f in folder.upwards() for name in (".nvmrc", ".node-version"))
    words = (each.first_word(name) for each, name in files if each.has(name))
    word = next(words, str(table(package, "volta").get("node", ""))).lower()
    # `lts/*`, `node` and `system` name no version in particular.
    found = re.fullmatch(r"v?(\d+(?:\.(?:\d+|x)){0,2})", word)
    return found[1] if found else _LTS.get(word.removeprefix("lts/"), "")
