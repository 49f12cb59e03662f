"""Reads one of the bridge's databases while it does not run."""

import secrets
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from docker.errors import NotFound

from hitch.places import STATE
from hitch_cli.native.process import Process
from hitch_cli.revocation import state_container
from hitch_cli.stack import Stack


@contextmanager
def stopped_state(stack: Stack, name: str) -> Iterator[Path | None]:
    """Yields a state folder that has the SQLite file `name`, or None if the bridge has none."""
    with tempfile.TemporaryDirectory() as copy:
        state = Process(stack.instance).folder.state
        if stack.has_engine:
            _copy_database(stack, name, state := Path(copy))
        yield state if (state / name).exists() else None


def _copy_database(stack: Stack, name: str, state: Path) -> None:
    # The engine reads a volume only through a container. This one is never started, so any of
    # hitch's images will do, and none has to be built.
    images = stack.api.images(quiet=True, filters={"label": "dev.hitch.image=appliance"})
    role = f"reader-{secrets.token_hex(4)}"
    with state_container(stack, role, next(iter(images), None)) as container:
        if container is None:
            return
        (state / name).parent.mkdir(exist_ok=True)
        # After a crash, the newest records are in the second.
        for file in (name, f"{name}-wal"):
            with suppress(NotFound):
                blocks, _ = stack.api.get_archive(container, str(STATE / file))
                _unpack(blocks, state / file)


def _unpack(blocks: Iterator[bytes], target: Path) -> None:
    """Only content is taken from the archive: no name, mode or link."""
    with tempfile.TemporaryFile() as packed:
        packed.writelines(blocks)
        packed.seek(0)
        with tarfile.open(fileobj=packed) as archive:
            member = archive.next()
            if member and member.isfile() and (content := archive.extractfile(member)):
                with target.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
