"""What the owner's settings allow. They are read anew each time, and on the host only."""

from pathlib import Path

from hitch.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.workspace.registry import Workspace
from hitch_cli.control.place import Place
from hitch_cli.instance import Config, Instance
from hitch_cli.policy.sources import Sources


def require_allowed(config: Config) -> None:
    if not (sources := Sources.of(config)).policy.dispatch.allowed:
        hint = f"See `dispatch.allowed` in {sources.place('dispatch.allowed')}."
        raise HitchError(Code.NOT_AVAILABLE, "The policy forbids dispatch.", hint)


def require_on(config: Config) -> None:
    require_allowed(config)
    if not config.dispatch:
        hint = "Only the owner can turn it on: `hitch dispatch enable`."
        raise HitchError(Code.NOT_AVAILABLE, "Dispatch is turned off.", hint)


def writable(instance: Instance, root: str) -> Workspace:
    """The registered workspace at `root`, unless it is readonly."""
    place = Place.find(instance, Path(root))
    place.folder.require(Tier.WRITE)
    return place.workspace
