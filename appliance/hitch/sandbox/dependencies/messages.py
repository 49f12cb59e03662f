"""What the command line and the bridge say to each other about dependencies."""

from pydantic import Field

from hitch.containers.layers import Name
from hitch.sandbox.dependencies.parts import Choices
from hitch.sandbox.dependencies.standing import Standing
from hitch.values import Value

MAX_NOTES = 50


class Place(Value):
    workspace: str
    cwd: str = "."
    # None for those of the last build.
    choices: Choices | None = None


class Shown(Value):
    project: str
    standing: Standing
    devcontainer_image: str | None


class Finish(Value):
    name: Name
    notes: tuple[str, ...] = Field(max_length=MAX_NOTES)
