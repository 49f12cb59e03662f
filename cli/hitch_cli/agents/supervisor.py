"""Supervises an agent, so that all its processes end whatever happens to hitch.

Run as `supervisor.py LIFELINE PROGRAM ARGUMENT...`. LIFELINE is the descriptor of a pipe that
nobody writes to. When it closes, or the agent exits, every descendant is killed. This file runs by
its path in isolated mode, so it imports only the standard library.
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
    """Runs the agent, and returns its exit code as a shell would give it."""
    if sys.platform == "linux":
        # Orphans become this process's children, so calling setsid() does not hide one.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    # In a window, Ctrl+C reaches the supervisor too, but is meant for the agent.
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
    """Sends SIGTERM to every descendant, and SIGKILL after the grace period."""
    _signal_all(signal.SIGTERM, _descendants(agent.pid))
    kill_at = time.monotonic() + GRACE_SECONDS
    # The loop is bounded, since another user's process cannot be killed.
    while (tree := _descendants(agent.pid)) and time.monotonic() < kill_at + GRACE_SECONDS:
        if time.monotonic() > kill_at:
            _signal_all(signal.SIGKILL, tree)
        time.sleep(0.03)


def _signal_all(number: int, pids: set[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _descendants(agent: int) -> set[int]:
    """Returns the live descendants. Where orphans are not adopted, their group finds them."""
    living = [row for row in _list_processes() if not row[1].startswith("Z")]
    tree = {os.getpid()} | {int(pid) for pid, _, _, group in living if int(group) == agent}
    while more := {int(pid) for pid, _, parent, _ in living if int(parent) in tree} - tree:
        tree |= more
    return tree - {os.getpid()}


def _list_processes() -> Iterator[list[str]]:
    """Yields each process's id, state, parent and group."""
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
