"""`scripts/soak`: each part in a process of its own, side by side."""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace

from hitch_cli.deploy import engine, images
from soak.rig import AS_ROOT, SHORT, Plan

PARTS = ("kills", "disks", "engine", "load", "races")
SPLIT_KILLS = 40


def parsed():
    parser = argparse.ArgumentParser("scripts/soak", description="See docs/dev/testing.md.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--seed", type=int, default=Plan.seed)
    parser.add_argument("--kills", type=int, metavar="N", help=f"default: {Plan.kills}")
    parser.add_argument("--minutes", type=float, metavar="M", help=f"of load: {Plan.minutes}")
    parser.add_argument("--short", action="store_true", help="a little of each part but engine")
    asked = parser.parse_args()
    if unknown := set(asked.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    usual = SHORT if asked.short else Plan()
    kills = usual.kills if asked.kills is None else asked.kills
    minutes = usual.minutes if asked.minutes is None else asked.minutes
    if not (1 <= kills <= 10_000 and 0 < minutes <= 600):
        parser.error("--kills is from 1 to 10,000, and --minutes above 0 and up to 600")
    parts = asked.parts or [part for part in PARTS if not (asked.short and part == "engine")]
    return dict.fromkeys(parts), Plan(asked.seed, kills, minutes, asked.short)


def shares(part, plan):
    """A restart is slow and uses one core, so many kills are split between two instances."""
    if part != "kills" or plan.kills < SPLIT_KILLS:
        return [plan]
    half = plan.kills // 2
    return [replace(plan, kills=half), replace(plan, kills=plan.kills - half, seed=~plan.seed)]


def started(part, plan):
    command = [sys.executable, "-B", "-m", "soak.part", part, plan.as_text()]
    if part == "engine":
        # Some of dockerd's options make it delete docker0, whichever bridge it is given. In a
        # network namespace of its own, it cannot see the machine's.
        kept = [f"{name}={os.environ.get(name, '')}" for name in ("PYTHONPATH", "DOCKER_HOST")]
        command = [*AS_ROOT, "unshare", "--net", "env", *kept, *command]
    return subprocess.Popen(command)


def main():
    parts, plan = parsed()
    print(f"{plan}, {os.cpu_count()} cores", flush=True)
    # Once for all parts, and while there is a network.
    images.ensure_images(engine.connect())
    began = time.monotonic()
    running = [(part, started(part, share)) for part in parts for share in shares(part, plan)]

    def pass_on(*_signal):
        for _, process in running:
            with suppress(PermissionError):
                process.terminate()

    signal.signal(signal.SIGINT, pass_on)
    signal.signal(signal.SIGTERM, pass_on)
    failed = [part for part, process in running if process.wait()]
    verdict = f"FAILED: {', '.join(failed)}" if failed else "Passed"
    print(f"{verdict} in {time.monotonic() - began:.0f} s")
    return bool(failed)


sys.exit(main())
