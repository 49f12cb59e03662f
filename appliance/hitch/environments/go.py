"""Go: modules. The `go` command itself fetches the toolchain that one asks for."""

from hitch.environments.manifests import ManifestFolder
from hitch.environments.parts import BuildChoices, PackageManager, ProjectPart

LOCKS = ("go.sum",)


def is_manifest(name: str) -> bool:
    return name == "go.mod"


def has_members(folder: ManifestFolder) -> bool:
    return False


def read(folder: ManifestFolder, choices: BuildChoices) -> ProjectPart | None:
    folder.watch("go.mod", *LOCKS)
    for each in folder.upwards():
        each.watch("go.work", "go.work.sum")
    return ProjectPart(folder=folder.path, manager=PackageManager.GO)
