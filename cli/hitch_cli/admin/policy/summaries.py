"""Formats what the team's policy has limited, what is hidden, and what was just allowed."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from hitch.policy.ceiling import Clamp
from hitch.reading.hidden import HiddenFiles
from hitch_cli.deploy.admin_api import AdminClient, BridgeStatus

if TYPE_CHECKING:
    from hitch_cli.admin.policy.allow import AllowanceDraft


_VALUE_CHARS = 200

_NAMES_SHOWN = 5


def clamp_lines(clamps: Sequence[Clamp]) -> Iterator[str]:
    for clamp in clamps:
        yield f"Team policy: {clamp.key} {_describe_clamp(clamp)} ({clamp.file}, line {clamp.line})"


def fetch_hidden(admin: AdminClient) -> list[HiddenFiles]:
    return [HiddenFiles.model_validate(each) for each in admin.get("hidden")["workspaces"]]


def hidden_lines(status: BridgeStatus, hidden: Sequence[HiddenFiles]) -> Iterator[str]:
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


def allowance_lines(new: "AllowanceDraft", everywhere: bool) -> Iterator[str]:
    yield f"Allowed in {'every workspace' if everywhere else new.root}, by {new.file}:"
    for each in new.allowed:
        is_conditional = each.is_tracked and not everywhere
        yield f"  {each.path}{'  (while it has the committed content)' * is_conditional}"
    for each in new.still_hidden:
        yield f"Still hidden: {each.path}. `hitch policy explain` says why."


def _describe_clamp(clamp: Clamp) -> str:
    asked, given = clamp.asked, clamp.given
    if isinstance(given, dict):
        return "has " + _format_value(
            tuple(f"{k}: {v}" for k, v in given.items() if asked.get(k) != v)
        )
    if isinstance(asked, tuple) and (lost := tuple(each for each in asked if each not in given)):
        return f"loses {_format_value(lost)}"
    return f"is {_format_value(given)}" + ("" if asked is None else f", not {_format_value(asked)}")


def _format_value(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(value) or "empty"
    return str(value).lower() if isinstance(value, bool) else str(value)[:_VALUE_CHARS]
