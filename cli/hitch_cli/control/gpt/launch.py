"""Each active run has a worker, which holds the run's lock for as long as it lives."""

import subprocess
import sys

from hitch.errors import Code
from hitch_cli import locks
from hitch_cli.control.gpt.runs import ACTIVE, Problem, Status
from hitch_cli.control.gpt.store import Store

MAX_LAUNCHES = 5
# The shell leaves at once. So the worker is no descendant of an agent, and does not end with it.
_DETACHED = ("/bin/sh", "-c", '"$@" &', "sh")
_WORKER = (sys.executable, "-P", "-m", "hitch_cli.control.gpt.worker")


def revive(store: Store, conversation_id: str) -> None:
    """Starts a worker for each of the conversation's active runs that has none."""
    for run in store.queue(conversation_id):
        with locks.if_free(store.folder(run.id) / "lock") as lock:
            if lock is not None:
                _launch(store, run.id, lock)


def _launch(store: Store, run_id: str, lock: int) -> None:
    folder, launches = store.folder(run_id), store.run(run_id).launches
    if launches >= MAX_LAUNCHES:
        message = f"Its worker ended {launches} times before the run did."
        problem = Problem(code=Code.INTERNAL_ERROR, message=message, hint=f"See {folder}/log.")
        store.change(run_id, ACTIVE, status=Status.NEEDS_USER, problem=problem)
    elif store.change(run_id, ACTIVE, launches=launches + 1):
        with (folder / "log").open("w") as log:
            subprocess.run(
                [*_DETACHED, *_WORKER, store.instance.folder, run_id],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=store.instance.folder,
                pass_fds=[lock],
                start_new_session=True,
                check=True,
            )
