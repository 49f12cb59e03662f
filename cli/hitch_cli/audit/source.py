"""Where the records are read from: the bridge, or else the state that it left."""

import secrets
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from docker.errors import NotFound

from hitch.audit.store import FILE, FOLDER, Store
from hitch.errors import Code, HitchError
from hitch.places import STATE
from hitch_cli.audit import spool
from hitch_cli.audit.reading import Pages, served
from hitch_cli.native.process import Process
from hitch_cli.revocation import state_container
from hitch_cli.stack import Stack
from hitch_cli.terminal import note


@contextmanager
def opened(stack: Stack) -> Iterator[Pages]:
    if waiting := spool.deliver(stack.instance):
        note(f"Not on record until hitch runs again: {waiting} events of this machine.")
    if stack.public_port():
        yield partial(served, stack.owner())
        return
    with ExitStack() as cleanup:
        state = Process(stack.instance).folder.state
        if stack.has_engine:
            state = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            _copy(stack, state / FOLDER)
        if not (state / FOLDER / FILE).exists():
            raise HitchError(Code.NOT_FOUND, "There is no audit trail.", "`hitch up` starts one.")
        yield cleanup.enter_context(closing(Store(state))).page


def _copy(stack: Stack, target: Path) -> None:
    """The engine reads a volume only through a container. This one is never started."""
    with state_container(stack, f"reader-{secrets.token_hex(4)}") as container:
        if container is None:
            return
        target.mkdir()
        # After a crash, the newest records are in the second.
        for name in (FILE, f"{FILE}-wal"):
            with suppress(NotFound):
                blocks, _ = stack.api.get_archive(container, str(STATE / FOLDER / name))
                _unpack(blocks, target / name)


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
