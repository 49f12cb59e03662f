"""The process of one part. However it ends, the part cleans up first."""

import importlib
import signal
import sys
import tempfile
import time
from pathlib import Path

from soak.rig import Plan

ENDINGS = (signal.SIGALRM, signal.SIGINT, signal.SIGTERM)


def end(number, _):
    for each in ENDINGS:
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt("out of time" if number == signal.SIGALRM else "stopped")


def main(name, plan):
    for each in ENDINGS:
        signal.signal(each, end)
    signal.alarm(plan.limit_seconds)
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="soak-") as folder:
        figures = importlib.import_module(f"soak.{name}").run(plan, Path(folder).resolve())
    lines = [f"{name}: passed in {time.monotonic() - began:.0f} s"]
    print("\n".join(lines + [f"  {what}: {value}" for what, value in figures.items()]), flush=True)


main(sys.argv[1], Plan.from_text(sys.argv[2]))
