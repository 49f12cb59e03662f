import json

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json
from hitch_cli.verbs.changes import ChangeId, Workspace, chosen, written


def undo(change_id: ChangeId = None, workspace: Workspace = None, as_json: Json = False) -> None:
    """Take back a change: by default the last one that still stands.

    If one of its files has changed since, nothing is touched.

    \b
    Examples:
      hitch undo
      hitch undo chg_5c1e09a7b3d2
    """
    from hitch_cli.stack import Stack

    stack = Stack.current()
    asked = {"changeId": change_id, **chosen(stack.instance, workspace)}
    done = stack.owner().call("POST", "undo", json.dumps(asked))
    if done["alreadyUndone"]:
        answer(as_json, done, f"{done['undone']} was undone already, by {done['changeId']}.")
    else:
        answer(as_json, done, f"Undid {done['undone']}: {done['summary']}", *written(done))
