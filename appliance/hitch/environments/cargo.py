"""Rust: Cargo."""

from hitch.environments.manifests import ManifestFolder, table
from hitch.environments.parts import BuildChoices, PackageManager, ProjectPart

LOCKS = ("Cargo.lock",)


def is_manifest(name: str) -> bool:
    return name == "Cargo.toml"


def has_members(folder: ManifestFolder) -> bool:
    """A crate below another, with no lock of its own, is a member or a path dependency."""
    return True


def read(folder: ManifestFolder, choices: BuildChoices) -> ProjectPart | None:
    manifest = folder.toml("Cargo.toml")
    folder.watch(*LOCKS)
    folder.child(".cargo").watch("config.toml", "config")
    package = table(manifest, "workspace", "package") or table(manifest, "package")
    oldest = package.get("rust-version")
    return ProjectPart(
        folder=folder.path,
        manager=PackageManager.CARGO,
        preferred=_toolchain(folder),
        required=folder.version("Cargo.toml", oldest if isinstance(oldest, str) else ""),
    )


def _toolchain(folder: ManifestFolder) -> str:
    for name in ("rust-toolchain.toml", "rust-toolchain"):
        if folder.has(name):
            is_toml = "[toolchain]" in folder.text(name)
            channel = table(folder.toml(name), "toolchain").get("channel", "") if is_toml else None
            return folder.version(name, folder.first_word(name) if channel is None else channel)
    return ""
