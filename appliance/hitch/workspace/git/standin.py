"""The repository that a command finds in place of the real one."""

from pathlib import Path

from hitch.workspace.registry import Workspace
from hitch.workspace.survey import Survey


def place_stand_in(workspace: Workspace, survey: Survey, cache: Path, target: Path) -> None:
    """Make the folder `target`, if the project has a repository. `cache` is on the same disk."""
