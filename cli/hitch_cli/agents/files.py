"""Writing among another program's files."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def replace(path: Path, content: bytes) -> None:
    """Whole or not at all. A link stays a link, mode and owner stay, and a new file is private."""
    target = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(prefix=".hitch-", dir=target.parent) as folder:
        with (new := Path(folder, target.name)).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        new.chmod(0o600)
        with suppress(FileNotFoundError):
            shutil.copymode(target, new)
            with suppress(PermissionError):  # Only root may give a file away.
                os.chown(new, target.stat().st_uid, target.stat().st_gid)
        new.replace(target)


def missing(*paths: Path) -> set[Path]:
    """Those of the paths, and of the folders above them, that do not exist."""
    return {each for path in paths for each in (path, *path.parents) if not each.exists()}


def remove_empty(paths: Iterable[Path]) -> None:
    for path in sorted(paths, reverse=True):
        with suppress(OSError):  # It is gone, or holds something of the owner's by now.
            if path.is_dir():
                path.rmdir()
            elif not path.stat().st_size:
                path.resolve().unlink()
