"""`python -m hitch_cli.devbox.start ROLE`: works out the settings, then becomes that service.

It runs at every start, so also when the engine brings the containers back without Compose.
"""

import os
import sys

from hitch.containers.services import PYTHON
from hitch.errors import HitchError
from hitch.places import STATE
from hitch.settings import VARIABLE
from hitch_cli.devbox import team
from hitch_cli.devbox.mounts import Mounts
from hitch_cli.devbox.settings import settings, sources
from hitch_cli.devbox.variables import Variables
from hitch_cli.instance import Instance
from hitch_cli.policy.wording import clamp_lines
from hitch_cli.terminal import note

CHECK = "check"
# The owner's token never leaves the state volume: the owner's verbs run beside the bridge.
OWNER = Instance(STATE)


def main(role: str) -> None:
    if role == CHECK:
        team.hand_over()
    found = settings(Variables.from_environment(), Mounts.of_process())
    if role == CHECK:
        note(*clamp_lines(sources().clamps))
        return
    if role == "bridge":
        with OWNER.lock():
            found = found.model_copy(update={"owner_token_sha256": OWNER.token_sha256()})
    environment = os.environ | {VARIABLE: found.model_dump_json(exclude_defaults=True)}
    os.execve(PYTHON[0], [*PYTHON, f"hitch.{role}"], environment)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except HitchError as error:
        note(f"hitch: {error.message}", f"hint: {error.hint}")
        sys.exit(1)
