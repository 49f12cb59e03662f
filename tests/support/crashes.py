"""Runs a function in a child process that is killed part of the way through.

The child is not a fork of pytest. That has the threads of earlier tests, and a lock that one of
them holds at the fork would stay locked.
"""

import itertools
import multiprocessing
import os
import signal
import sys
from functools import partial

from hitch.gate.apply import Gate
from hitch.gate.journal import Journal
from hitch.git.hidden_files import open_workspace
from hitch.policy.load import builtin_policy
from hitch.policy.settings import Host, Registration
from hitch.workspace.changeset import Change, FileContent
from hitch_cli.deploy.host_journal import HostJournal

ALTERING = {"mkdir", "rmdir", "rename", "unlink", "symlink", "fchmod", "write", "flush", "execute"}

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([Gate.__module__, HostJournal.__module__])


def dies(prepare, at=0, when=None, replaced=None):
    """Returns whether the action that `prepare()` returns was killed at altering call number `at`.

    Calls count only while `when()` is true. `replaced` has stand-ins for functions of `os`.
    """
    child = _CONTEXT.Process(target=_run, args=(prepare, at, when, replaced or {}))
    child.start()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)
    return child.exitcode != 0


def open_root(root):
    return open_workspace(Registration(root=str(root)), builtin_policy(), Host())


def list_changes(workspace, contents):
    """Bytes stand for an executable file, since a `FileContent` cannot be pickled."""
    return [
        Change(
            workspace.top().descend(path), FileContent.holding(c, 0o755) if type(c) is bytes else c
        )
        for path, c in contents.items()
    ]


def prepare_apply(state, root, contents):
    gate, workspace = Gate(Journal(state)), open_root(root)
    return partial(gate.apply, workspace, list_changes(workspace, contents), "test")


def prepare_host_write(instance, root, contents):
    journal, workspace = HostJournal(instance), open_root(root)
    return partial(journal.write, workspace, list_changes(workspace, contents), "test")


def prepare_recovery(state, root):
    return partial(Gate(Journal(state)).recover, open_root(root))


def holds(file, data):
    return file.read_bytes() == data


def refuse(*_):
    raise PermissionError(1, "Operation not permitted")


def _run(prepare, at, when, replaced):
    calls = itertools.count()

    def watch(_frame, event, function):
        is_altering = event == "c_call" and function.__name__ in ALTERING
        if is_altering and (not when or when()) and next(calls) == at:
            os.kill(os.getpid(), signal.SIGKILL)

    # It guards against a power cut, and changes nothing for a process that is killed.
    vars(os).update(replaced, fsync=lambda descriptor: None)
    action = prepare()
    sys.setprofile(watch)
    action()
    sys.setprofile(None)
