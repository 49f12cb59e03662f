from hitch_cli.terminal import answer
from hitch_cli.verbs import Json


def pause(as_json: Json = False) -> None:
    """Refuse every client's calls until `hitch resume`, also after a restart. Grants stay.

    \b
    Example:
      hitch pause
    """
    from hitch_cli.stack import Stack

    paused = Stack.current().owner().call("POST", "pause")
    lines = ["Access is paused. `hitch resume` opens it again."]
    if count := paused["runningJobs"]:
        lines.append(f"Jobs still running: {count}. You can stop them in `hitch console`.")
    answer(as_json, paused, *lines)
