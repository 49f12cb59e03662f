"""A scripted agent: a program under any name, which records each start and does as it is told.

    codex = Scripted(tmp_path / "bin", "codex")     # `codex.path` is a PATH that has it first
    codex.will(Act(writes={"a.txt": "new"}, exit=1), Act(says="done"))  # the last act repeats
    codex.calls[0].prompt

This file is also that program, so it imports only the standard library.
"""

import fcntl
import json
import os
import shlex
import signal
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

# So that a failed test leaves nothing for long.
_LONGEST_SECONDS = 300


@dataclass(frozen=True)
class Act:
    """In this order."""

    # Leaves a child in its group and an orphan in a session of its own. Both ignore SIGTERM
    # if it is `stubborn`, as it does itself.
    forks: bool = False
    stubborn: bool = False
    # From its working folder. None deletes.
    writes: dict = field(default_factory=dict)
    says: str = ""
    times: int = 1
    # Until `Scripted.let_go()`.
    hangs: bool = False
    exit: int = 0


@dataclass(frozen=True)
class Call:
    # Without the program.
    argv: list
    # None at a terminal.
    stdin: str | None
    cwd: str
    env: dict
    # Its own, then those that it forked.
    pids: list

    @property
    def prompt(self):
        return self.stdin or "\n".join(self.argv)

    @property
    def alive(self):
        return [pid for pid in self.pids if _is_alive(pid)]


class Scripted:
    def __init__(self, folder, name):
        self.program = Path(folder) / name
        self.path = f"{folder}{os.pathsep}{os.environ['PATH']}"
        self._notes = Path(folder) / f".{name}"
        self._notes.mkdir(parents=True, exist_ok=True)
        command = shlex.join([sys.executable, "-I", "-S", __file__, str(self._notes)])
        self.program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        self.program.chmod(0o755)
        self.will(Act())

    def will(self, *acts):
        """One act for each start from now on. The calls so far are forgotten."""
        (self._notes / "go").unlink(missing_ok=True)
        (self._notes / "calls").write_text("")
        (self._notes / "acts").write_text(json.dumps([asdict(act) for act in acts or [Act()]]))
        return self

    def let_go(self):
        (self._notes / "go").touch()

    @property
    def calls(self):
        with (self._notes / "calls").open() as calls:
            fcntl.flock(calls, fcntl.LOCK_SH)
            return [Call(**json.loads(line)) for line in calls]


def _is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def _fork(is_orphan):
    reading, writing = os.pipe()
    if not os.fork():
        if is_orphan:
            os.setsid()
            if os.fork():
                os._exit(0)
        os.write(writing, b"%d" % os.getpid())
        time.sleep(_LONGEST_SECONDS)
        os._exit(0)
    return int(os.read(reading, 20))


def _play(notes, argv):
    stdin = None if os.isatty(0) else sys.stdin.buffer.read().decode()
    acts = json.loads((notes / "acts").read_text())
    act = Act(**acts[min((notes / "calls").read_text().count("\n"), len(acts) - 1)])
    if act.stubborn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pids = [os.getpid(), *(map(_fork, (False, True)) if act.forks else ())]
    with (notes / "calls").open("a") as calls:
        fcntl.flock(calls, fcntl.LOCK_EX)
        print(
            json.dumps(asdict(Call(argv, stdin, os.getcwd(), dict(os.environ), pids))), file=calls
        )
    for name, text in act.writes.items():
        if text is None:
            Path(name).unlink()
        else:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text.encode())
    sys.stdout.buffer.write(act.says.encode() * act.times)
    sys.stdout.flush()
    deadline = time.monotonic() + _LONGEST_SECONDS
    while act.hangs and not (notes / "go").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    return act.exit


if __name__ == "__main__":
    sys.exit(_play(Path(sys.argv[1]), sys.argv[2:]))
