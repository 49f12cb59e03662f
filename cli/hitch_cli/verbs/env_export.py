import json
import os
from typing import Annotated

from typer import Argument

from hitch.errors import Code, HitchError
from hitch_cli.terminal import answer
from hitch_cli.verbs import Json
from hitch_cli.verbs.changes import written


def export(path: Annotated[str, Argument(metavar="PATH")], as_json: Json = False) -> None:
    """Copy build output from the sandbox to the same place on this machine.

    No diff has shown you these files. `hitch undo` takes them back.

    \b
    Examples:
      hitch env export dist
      hitch env export target/release/app
    """
    from hitch_cli import roots
    from hitch_cli.stack import Stack

    stack, place = Stack.current(), os.path.realpath(path)
    root = roots.around(place, stack.instance.config().roots)
    if not root:
        message = f"{place} is not in a workspace."
        raise HitchError(Code.UNKNOWN_WORKSPACE, message, "See `hitch workspace list`.")
    asked = {"workspace": root, "path": os.path.relpath(place, root)}
    done = stack.owner().call("POST", "export", json.dumps(asked))
    heading = f"Exported {path}" if done["changeId"] else f"{path} is up to date."
    answer(as_json, done, heading, *written(done))
