"""How the manifests changed since the last build. A model may have written any line of it."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from hitch.sandbox.dependencies.discovery import Needs
from hitch.sandbox.dependencies.generations import Generation, record_of
from hitch.values import Value

MAX_LINES = 200
LINE_CHARS = 300
DIFF_SECONDS = 10


class Difference(Value):
    path: str
    action: Literal["create", "update", "delete"]
    # Of a unified diff, for one file.
    lines: tuple[str, ...]
    omitted_lines: int


def differences(last: Generation, needs: Needs) -> Iterator[Difference]:
    before, after = record_of(last).manifests, needs.digests
    for path in sorted({path for path, _ in before.items() ^ after.items()}):
        old = last.manifests / before[path] if path in before else Path(os.devnull)
        lines = _diff(old, needs.manifests.get(path, b""))
        yield Difference(
            path=path,
            action="create" if path not in before else "update" if path in after else "delete",
            lines=tuple(_clipped(line) for line in lines[:MAX_LINES]),
            omitted_lines=max(0, len(lines) - MAX_LINES),
        )


def _diff(old: Path, new: bytes) -> list[str]:
    """difflib can take hours over two lock files, and cannot be stopped."""
    command = ["diff", "--text", "-U2", str(old), "-"]
    try:
        done = subprocess.run(command, input=new, capture_output=True, timeout=DIFF_SECONDS)
    except subprocess.TimeoutExpired:
        return [f"(not compared within {DIFF_SECONDS} seconds)"]
    return done.stdout.decode(errors="replace").replace("\r\n", "\n").split("\n")[2:-1]


def _clipped(line: str) -> str:
    more = len(line) - LINE_CHARS
    return f"{line[:LINE_CHARS]} ({more} more characters)" if more > 0 else line
