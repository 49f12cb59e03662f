"""Go: modules. The `go` command itself fetches the toolchain that one asks for."""

from hitch.sandbox.dependencies.folders import Folder
from hitch.sandbox.dependencies.parts import Choices, Manager, Part

LOCKS = ("go.sum",)


def is_manifest(name: str) -> bool:
    return name == "go.mod"


def has_members(folder: Folder) -> bool:
    return False


def read(folder: Folder, choices: Choices) -> Part | None:
    folder.watch("go.mod", *LOCKS)
    for each in folder.upwards():
        each.watch("go.work", "go.work.sum")
    return Part(folder=folder.path, manager=Manager.GO)
