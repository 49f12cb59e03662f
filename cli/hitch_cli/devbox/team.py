"""The machine's ceiling, as it reaches the containers.

Compose cannot mount a file that may be missing. So `check`, which has no network and ends at once,
is shown the machine's /etc and copies the file to a volume that the services can only read.
"""

import os
from pathlib import Path

from hitch.policy import ceiling, source

MACHINE_ETC = Path("/hitch/etc")
# Where the machine has it, so that every message names the right file.
COPY = ceiling.MACHINE


def hand_over() -> None:
    original = MACHINE_ETC / ceiling.MACHINE.relative_to("/etc")
    if not os.path.lexists(original.parent):
        COPY.unlink(missing_ok=True)
        return
    # Empty is invalid: if the original cannot be read, no service starts under an older copy.
    COPY.unlink(missing_ok=True)
    COPY.touch()
    COPY.write_bytes(source.read(original))


def files() -> list[Path]:
    return [COPY] if COPY.exists() else []
