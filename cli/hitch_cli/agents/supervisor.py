"""Stands between hitch and an agent, so that the agent's processes end whatever becomes of hitch.

Run as `keeper.py LIFELINE PROGRAM ARGUMENT...`. LIFELINE is the descriptor of a pipe that nobody
writes to. When it closes, or the agent exits, every process under the keeper is ended.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

GRACE_SECONDS = 3
CANNOT_START = 126
_PR_SET_CHILD_SUBREAPER = 36
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


def supervise(lifeline: int, argv: list[str]) -> int:
    """The agent's exit code, as a shell would give it."""
    if sys.platform == "linux":
        # An orphan becomes this process's child, so a session of its own does not hide it.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, bell = os.pipe()
    os.set_blocking(bell, False)
    signal.set_wakeup_fd(bell)
    # In a window, Ctrl+C reaches the keeper too, but is meant for the agent.
    for number in (*_STOP_SIGNALS, signal.SIGCHLD, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)
    try:
        agent = subprocess.Popen(argv, start_new_session=not os.isatty(0))
    except OSError as error:
        print(f"{argv[0]} cannot be started: {error.strerror}.", file=sys.stderr)
        return CANNOT_START
    while agent.poll() is None:
        ready = wait([lifeline, signals])
        if lifeline in ready or set(os.read(signals, 4096)) & set(_STOP_SIGNALS):
            break
    _kill_process_tree(agent)
    code = agent.wait()
    return code if code >= 0 else 128 - code


def _kill_process_tree(agent: subprocess.Popen[bytes]) -> None:
    _signal_all(signal.SIGTERM, _descendants(agent.pid))
    patience = time.monotonic() + GRACE_SECONDS
    # It gives up in the end, since a process of another user's cannot be killed.
    while (family := _descendants(agent.pid)) and time.monotonic() < patience + GRACE_SECONDS:
        if time.monotonic() > patience:
            _signal_all(signal.SIGKILL, family)
        time.sleep(0.03)


def _signal_all(number: int, pids: set[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _descendants(agent: int) -> set[int]:
    """The living descendants. Where orphans are not adopted, their group gives them away."""
    living = [row for row in _list_processes() if not row[1].startswith("Z")]
    family = {os.getpid()} | {int(pid) for pid, _, _, group in living if int(group) == agent}
    while more := {int(pid) for pid, _, parent, _ in living if int(parent) in family} - family:
        family |= more
    return family - {os.getpid()}


def _list_processes() -> Iterator[list[str]]:
    """Each one's id, state, parent and group."""
    if sys.platform == "linux":
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                after_name = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2]
                yield [pid, *after_name.decode().split()[:3]]
    else:
        listing = ("/bin/ps", "-A", "-o", "pid=,state=,ppid=,pgid=")
        with subprocess.Popen(listing, stdout=subprocess.PIPE, text=True) as ps:
            rows = map(str.split, ps.communicate()[0].splitlines())
        yield from (row for row in rows if int(row[0]) != ps.pid)


if __name__ == "__main__":
    sys.exit(supervise(int(sys.argv[1]), sys.argv[2:]))
