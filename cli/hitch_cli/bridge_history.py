"""The bridge's write history, for the commands that read a workspace on a model's behalf."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from hitch.errors import HitchError
from hitch.workspace.write_history import HistorySnapshot, WriteHistory
from hitch_cli.instance import Instance
from hitch_cli.stack import Stack
from hitch_cli.state_volume import stopped_state


class BridgeHistory(WriteHistory):
    """Fetches the history at its first use, since few calls meet a settings file."""

    def __init__(self, instance: Instance) -> None:
        super().__init__()
        self._instance = instance

    def earlier_ignore_files(self, folder: str) -> Sequence[str]:
        # If it cannot be read, the model may have taken any file out of .gitignore.
        return self._fetched.earlier_ignore_files(folder) if self._fetched else (self.UNKNOWN,)

    def has_written(self, location: str, sha256: str) -> bool:
        return self._fetched is not None and self._fetched.has_written(location, sha256)

    @cached_property
    def _fetched(self) -> WriteHistory | None:
        if not self._instance.token():
            return WriteHistory()  # No bridge has ever run.
        with suppress(HitchError):
            answer = Stack.of(self._instance).owner().call("GET", "write-history")
            return WriteHistory(HistorySnapshot.model_validate(answer))
        try:
            with stopped_state(Stack.of(self._instance), "write-history.db") as state:
                return WriteHistory(WriteHistory.open(state).take_snapshot() if state else None)
        except HitchError:
            return None
