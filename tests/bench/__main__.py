"""`scripts/bench [commands] [replies]`: hitch, beside a baseline in the same run."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import docker

from bench import replies
from bench.timing import interleaved, timed
from support.appliance import Hitch
from support.trees import repository

ROUNDS = 20
BURST = 50
TARGET = 10
# A model takes longer than this over any reply, and the pool refills meanwhile.
PAUSE_SECONDS = 1


def measure(hitch, folder):
    files = {f"src/m{n // 20}/f{n}.py": f"VALUE = {n}\n" for n in range(1000)}
    root = repository(folder / "tree", files | {".env": "DUMMY=1\n", "src/m1/key.pem": "dummy"})
    hitch.up(root)
    client, image = hitch.connect(), hitch.ok("images", "build")["images"]["sandbox"]

    def ours():
        assert client("run_command", command=["true"])["exitCode"] == 0

    def theirs():
        plain = ["docker", "run", "--rm", "--network=none", "-v", f"{root}:/w", image, "true"]
        subprocess.run(plain, check=True)

    ours(), theirs()
    paced, baseline = interleaved(ROUNDS, ours, theirs, between=lambda: time.sleep(PAUSE_SECONDS))
    ratio = baseline.median / paced.median
    print(f"run_command true, 1,000 files  {paced}")
    print(f"docker run --rm true           {baseline}")
    print(f"  {ratio:.1f} times faster; the target is {TARGET}")
    plain = timed(lambda: [theirs() for _ in range(BURST)])
    burst = timed(lambda: [ours() for _ in range(BURST)])
    print(f"{BURST} back to back                {burst:.1f} s, beside {plain:.1f} s")
    return ratio >= TARGET


def commands(engine, folder):
    hitch = Hitch(folder / "hitch", engine)
    try:
        return measure(hitch, folder)
    finally:
        hitch.purge()


def main(*names):
    parts = {"commands": commands, "replies": replies.measure}
    if not set(names) <= set(parts):
        return f"usage: scripts/bench {' '.join(f'[{name}]' for name in parts)}"
    engine, met = docker.from_env(), []
    print(f"{os.cpu_count()} cores, Docker {engine.version()['Version']}")
    for name in names or parts:
        with tempfile.TemporaryDirectory() as folder:
            met.append(parts[name](engine, Path(folder)))
    return 0 if all(met) else 1


sys.exit(main(*sys.argv[1:]))
