"""Where the records are read from: the bridge, or else the state that it left."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from hitch.audit.store import FILE, FOLDER, Store
from hitch.errors import Code, HitchError
from hitch_cli.audit import spool
from hitch_cli.audit.reading import Pages, served
from hitch_cli.native.process import Process
from hitch_cli.stack import Stack
from hitch_cli.state_volume import copy_database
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
            copy_database(stack, f"{FOLDER}/{FILE}", state)
        if not (state / FOLDER / FILE).exists():
            raise HitchError(Code.NOT_FOUND, "There is no audit trail.", "`hitch up` starts one.")
        yield cleanup.enter_context(closing(Store(state))).page
