"""`scripts/bench [PART...]`: hitch beside baselines in the same run, as a table in Markdown."""

import os
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import docker

from bench import (
    commands,
    drafts,
    kubernetes,
    memories,
    peers,
    projects,
    reads,
    replies,
    startup,
    structure,
)
from bench.rows import HEADING, Row
from bench.stage import Stage
from support import cluster

# Each takes the stage and yields rows.
PARTS = {
    "commands": commands.trivial,
    "growth": projects.growth,
    "mount": projects.mount_without_events,
    "first": projects.first_command,
    "dependencies": projects.dependencies,
    "service": commands.service,
    "drafts": drafts.measure,
    "burst": commands.burst,
    "suite": commands.suite,
    "peers": peers.measure,
    "reads": reads.measure,
    "searches": reads.growth,
    "structure": structure.measure,
    "memories": memories.measure,
    "startup": startup.measure,
    "replies": replies.measure,
    **({"kubernetes": kubernetes.measure} if cluster.VARIABLE in os.environ else {}),
}


def rows(name, stage):
    """A part that breaks is a row that does not hold, and the others still run."""
    started = time.monotonic()
    try:
        yield from PARTS[name](stage)
    except Exception:
        traceback.print_exc()
        yield Row(f"The part `{name}`", "failed", holds=False)
    print(f"({name} took {time.monotonic() - started:.0f} s)", file=sys.stderr)


def main(*names):
    if not set(names) <= set(PARTS):
        return f"usage: scripts/bench {' '.join(f'[{name}]' for name in PARTS)}"
    # So that instances are removed then too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    engine, verdicts = docker.from_env(), []
    print(f"Measured on {os.cpu_count()} cores, with Docker {engine.version()['Version']}:\n")
    print(HEADING, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        stage = Stage(engine, Path(folder))
        for name in names or PARTS:
            for row in rows(name, stage):
                print(row, flush=True)
                verdicts.append(row.holds)
    return 1 if False in verdicts else 0


sys.exit(main(*sys.argv[1:]))
