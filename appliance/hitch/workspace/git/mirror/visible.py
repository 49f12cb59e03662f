"""The part of HEAD and of the index that a command may see."""

from dataclasses import dataclass

from hitch.workspace.git.entries import Entry, Indexed, in_index, in_tree
from hitch.workspace.git.private import Git
from hitch.workspace.git.screen import Screen
from hitch.workspace.root import Kind
from hitch.workspace.survey import Survey


@dataclass(frozen=True)
class Visible:
    committed: list[Entry]
    staged: list[Indexed]


def visible(git: Git, survey: Survey, head: str | None) -> Visible:
    """A hidden file is in neither, so it is not named and does not seem deleted."""
    tree, index = in_tree(git, head), in_index(git)
    screen, hidden = Screen(survey.project), survey.hidden

    def is_shown(path: str) -> bool:
        # The survey has judged what is on disk, which is nearly everything.
        if survey.kind(path) in (Kind.FILE, Kind.LINK):
            return True
        return not _is_within(path, hidden) and screen.permits(path)

    everything = [*tree, *index]
    shown = set(filter(is_shown, {entry.judged_path for entry in everything}))
    committed = [entry for entry in tree if entry.judged_path in shown]
    # As in a diff, a hidden file that was staged under a new name is still known for what it is.
    secrets = {entry.id for entry in everything if entry.judged_path not in shown}
    secrets -= {git.empty_id("blob"), *(entry.id for entry in committed)}
    staged = [entry for entry in index if entry.judged_path in shown and entry.id not in secrets]
    return Visible(committed, staged)


def _is_within(path: str, folders: set[str]) -> bool:
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return bool(path)
