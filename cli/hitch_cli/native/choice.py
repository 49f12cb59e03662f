"""Whether an instance runs on an engine or as a process."""

from typing import Literal

from hitch.errors import Code, HitchError
from hitch.values import Value
from hitch_cli import engine
from hitch_cli.instance import Instance

_FILE = "engine.json"


class Choice(Value):
    version: Literal[1] = 1
    no_docker: bool = False
    # The engine may hold containers and grants of this instance, which `hitch off` has to reach.
    has_used_engine: bool = False


def remembered(instance: Instance) -> Choice:
    file = instance.folder / _FILE
    try:
        return Choice.model_validate_json(file.read_bytes())
    except FileNotFoundError:
        # A port is remembered only after a start, and a process would have left this file.
        if instance.config().port:
            return Choice(has_used_engine=True)
        return Choice(no_docker=not engine.has_sign())
    except ValueError as error:
        raise HitchError(
            Code.STATE_UNREADABLE,
            f"{file} is damaged, or was written by a newer hitch.",
            "Remove it, then run `hitch up --docker` or `hitch up --no-docker`.",
        ) from error


def remember(instance: Instance, no_docker: bool) -> None:
    """Call it with the instance's lock held."""
    has_used_engine = remembered(instance).has_used_engine or not no_docker
    new = instance.folder / f"{_FILE}.new"
    new.write_text(Choice(no_docker=no_docker, has_used_engine=has_used_engine).model_dump_json())
    new.replace(instance.folder / _FILE)
