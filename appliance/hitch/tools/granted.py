"""The workspaces that one grant covers."""

from collections.abc import Collection

from hitch.errors import Code, HitchError
from hitch.workspace.registry import Workspace, Workspaces


class GrantedWorkspaces(Workspaces):
    """Lists and selects as if no other workspace were registered, so no reply can name one."""

    def __init__(self, workspaces: Workspaces, ids: Collection[str]) -> None:
        self.history = workspaces.history
        self._all = [each for each in workspaces if each.id in ids]

    def select(self, selector: str | None) -> Workspace:
        if not self._all:
            raise HitchError(
                Code.UNKNOWN_WORKSPACE,
                "No workspace is shared with this connection.",
                "The owner can share one: `hitch clients grant CLIENT WORKSPACE`.",
            )
        return super().select(selector)
