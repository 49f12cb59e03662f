"""Rust: Cargo."""

from hitch.sandbox.dependencies.folders import Folder, table
from hitch.sandbox.dependencies.parts import Choices, Manager, Part

LOCKS = ("Cargo.lock",)


def is_manifest(name: str) -> bool:
    return name == "Cargo.toml"


def has_members(folder: Folder) -> bool:
    """A crate below another, with no lock of its own, is a member or a path dependency."""
    return True


def read(folder: Folder, choices: Choices) -> Part | None:
    manifest = folder.toml("Cargo.toml")
    folder.watch(*LOCKS)
    folder.child(".cargo").watch("config.toml", "config")
    package = table(manifest, "workspace", "package") or table(manifest, "package")
    oldest = package.get("rust-version")
    return Part(
        folder=folder.path,
        manager=Manager.CARGO,
        preferred=_toolchain(folder),
        required=folder.version("Cargo.toml", oldest if isinstance(oldest, str) else ""),
    )


def _toolchain(folder: Folder) -> str:
    for name in ("rust-toolchain.toml", "rust-toolchain"):
        if folder.has(name):
            is_toml = "[toolchain]" in folder.text(name)
            channel = table(folder.toml(name), "toolchain").get("channel", "") if is_toml else None
            return folder.version(name, folder.first_word(name) if channel is None else channel)
    return ""
