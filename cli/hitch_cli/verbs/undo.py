from hitch_cli.terminal import answer, note
from hitch_cli.verbs import Json
from hitch_cli.verbs.changes import ChangeId, Workspace, change_log, written


def undo(change_id: ChangeId = None, workspace: Workspace = None, as_json: Json = False) -> None:
    """Take back a change: by default the last one that still stands.

    If one of its files has changed since, nothing is touched. A handoff's status files are
    taken back only by their id.

    \b
    Examples:
      hitch undo
      hitch undo chg_5c1e09a7b3d2
    """
    log = change_log(workspace)
    done = log.undo_last() if change_id is None else log.undo(change_id)
    if skipped := done.get("skipped"):
        note(f"Passed over what can no longer be undone: {', '.join(skipped)}.")
    if done["alreadyUndone"]:
        answer(as_json, done, f"{done['undone']} was undone already, by {done['changeId']}.")
    else:
        answer(as_json, done, f"Undid {done['undone']}: {done['summary']}", *written(done))
