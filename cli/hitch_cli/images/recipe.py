"""What goes into each image, and the tag that follows from it."""

import hashlib
import io
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hitch.bundle import BUNDLE, PACKAGE


@dataclass(frozen=True)
class Recipe:
    name: str
    dockerfile: str
    # By their paths in a checkout, which is the layout that the Dockerfiles expect.
    files: Mapping[str, bytes]
    programs: frozenset[str] = frozenset()
    # The stage to stop at, if not the last.
    target: str | None = None

    def tag(self, base_id: str) -> str:
        digest = hashlib.sha256(base_id.encode() + self.context()).hexdigest()
        return f"hitch-{self.name}:{digest[:16]}"

    def context(self, network: Mapping[str, bytes] | None = None) -> bytes:
        """A tar file with fixed modes, owners and times: only names and contents count."""
        extra = {f"build-network/{name}": data for name, data in (network or {}).items()}
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name, data in sorted({**self.files, **extra}.items()):
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(data), 0o755 if name in self.programs else 0o644
                tar.addfile(entry, io.BytesIO(data))
        return archive.getvalue()


def appliance() -> Recipe:
    files = {
        name: (BUNDLE / name).read_bytes() for name in ("Dockerfile", "images/requirements.txt")
    }
    files |= _tree(BUNDLE / "policies", "policies") | _tree(PACKAGE, "appliance/hitch")
    return Recipe("appliance", "Dockerfile", files, target="appliance")


def sandbox() -> Recipe:
    files = _tree(BUNDLE / "images/sandbox", "images/sandbox")
    return Recipe("sandbox", "images/sandbox/Dockerfile", files)


def browser() -> Recipe:
    files = {"images/requirements.txt": (BUNDLE / "images/requirements.txt").read_bytes()}
    files |= _tree(BUNDLE / "images/browser", "images/browser") | _tree(PACKAGE, "appliance/hitch")
    return Recipe("browser", "images/browser/Dockerfile", files)


def with_packages(names: Sequence[str]) -> Recipe:
    dockerfile = (BUNDLE / "images/packages/Dockerfile").read_bytes()
    files = {"Dockerfile": dockerfile, "packages.txt": "\n".join([*names, ""]).encode()}
    return Recipe("packages", "Dockerfile", files)


def _tree(folder: Path, prefix: str) -> dict[str, bytes]:
    names = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return {
        f"{prefix}/{name}": (folder / name).read_bytes()
        for name in names
        if not any(part == "__pycache__" or part.startswith(".") for part in name.parts)
    }
