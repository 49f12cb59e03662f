"""Asks the bridge what is hidden, and words the summary that `hitch up` prints."""

from collections.abc import Iterator, Sequence

from hitch.workspace.hidden import HiddenFiles
from hitch_cli.owner import Owner, Status

_NAMES_SHOWN = 5


def fetch_hidden(owner: Owner) -> list[HiddenFiles]:
    return [HiddenFiles.model_validate(each) for each in owner.call("GET", "hidden")["workspaces"]]


def summary_lines(status: Status, hidden: Sequence[HiddenFiles]) -> Iterator[str]:
    names = {workspace.workspace_id: workspace.workspace_name for workspace in status.workspaces}
    affected = [each for each in hidden if each.count or each.secrets_count or each.ignored_count]
    for each in affected:
        yield f"Hidden in {names[each.workspace_id]}, from the model and its commands:"
        for label, paths, count in (
            ("By name", each.secrets, each.secrets_count),
            ("Settings", each.ignored, each.ignored_count),
            ("Tracked", each.tracked, each.count),
        ):
            if count:
                more = f" and {count - _NAMES_SHOWN} more" if count > _NAMES_SHOWN else ""
                yield f"  {label:<13} {', '.join(paths[:_NAMES_SHOWN])}{more}"
    if affected:
        yield "If tests need one, run `hitch policy allow PATH`."
        if any(each.count for each in affected):
            yield "In a workspace's folder, `hitch policy allow --tracked` allows the tracked ones."
        yield ""
