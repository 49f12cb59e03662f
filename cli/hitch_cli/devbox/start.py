"""`python -m hitch_cli.devbox.start ROLE`: works out the settings, then becomes that service.

It runs at every start, so also when the engine brings the containers back without Compose.
"""

import os
import sys

from hitch.common.errors import HitchError
from hitch.common.locations import STATE
from hitch.launcher.containers.services import PYTHON
from hitch.policy.settings import SETTINGS_VARIABLE
from hitch_cli.admin.policy.summaries import clamp_lines
from hitch_cli.common.terminal import note, note_error
from hitch_cli.deploy.instance import Instance
from hitch_cli.devbox import settings
from hitch_cli.devbox.settings import DevboxVariables, MountTable, load_settings, load_sources

CHECK = "check"
# The owner's token never leaves the state volume, since the owner's commands run in the bridge.
BRIDGE_INSTANCE = Instance(STATE)


def main(role: str) -> None:
    if role == CHECK:
        settings.copy_team_policy()
        settings.copy_time_zone()
    variables = DevboxVariables.from_environment()
    if role == "launcher":
        found = settings.load_launcher_settings(variables)
    else:
        found = load_settings(variables, MountTable.of_process())
    if role == CHECK:
        sources = load_sources()
        note(*clamp_lines(sources.clamps))
        if sources.policy.sandbox.running > settings.MAX_RUNNING:
            note(f"Under Compose, at most {settings.MAX_RUNNING} commands run at once.")
        return
    if role == "bridge":
        with BRIDGE_INSTANCE.lock():
            found = found.model_copy(update={"owner_token_sha256": BRIDGE_INSTANCE.token_sha256()})
    environment = os.environ | {SETTINGS_VARIABLE: found.model_dump_json(exclude_defaults=True)}
    os.execve(PYTHON[0], [*PYTHON, f"hitch.{role}"], environment)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except HitchError as error:
        note_error(error)
        sys.exit(1)
