"""Where the records are read from: the bridge, or else the state that it left."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from hitch.audit.store import FILE, FOLDER, Store
from hitch.errors import Code, HitchError
from hitch_cli.audit import spool
from hitch_cli.audit.reading import Pages, served
from hitch_cli.stack import Stack
from hitch_cli.state_volume import stopped_state
from hitch_cli.terminal import note


@contextmanager
def opened(stack: Stack) -> Iterator[Pages]:
    if waiting := spool.deliver(stack.instance):
        note(f"Not on record until hitch runs again: {waiting} events of this machine.")
    if stack.public_port():
        yield partial(served, stack.owner())
        return
    with stopped_state(stack, f"{FOLDER}/{FILE}") as state:
        if state is None:
            raise HitchError(Code.NOT_FOUND, "There is no audit trail.", "`hitch up` starts one.")
        with closing(Store(state)) as store:
            yield store.page
