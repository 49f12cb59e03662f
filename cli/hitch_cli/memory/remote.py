"""One workspace's memories, through the owner's listener."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlencode

from hitch.errors import Code, HitchError
from hitch.policy.schema import Toolset
from hitch_cli.instance import Instance
from hitch_cli.owner import Owner
from hitch_cli.stack import Stack
from hitch_cli.verbs.changes import chosen

_NAMED = 10


@dataclass(frozen=True)
class Remote:
    owner: Owner
    selector: Mapping[str, str]
    instance: Instance

    @classmethod
    def of(cls, workspace: str | None) -> Self:
        stack = Stack.current()
        status = (owner := stack.owner()).status()
        if Toolset.MEMORY not in status.toolsets:
            hint = "Run `hitch up --toolset memory`."
            raise HitchError(Code.NOT_AVAILABLE, "The memory toolset is turned off.", hint)
        if not (selector := chosen(stack.instance, workspace)) and len(status.workspaces) > 1:
            hint = f"Name one with -w: {', '.join(w.workspace_name for w in status.workspaces)}."
            raise HitchError(Code.AMBIGUOUS_WORKSPACE, "This folder is in no workspace.", hint)
        return cls(owner, selector, stack.instance)

    def get(self, route: str, **fields: object) -> Any:
        return self.owner.call("GET", self._path(route, fields))

    def post(self, route: str, **fields: object) -> Any:
        return self.owner.call("POST", self._path(route, fields))

    def read(self, memory_id: str) -> bytes:
        return bytes.fromhex(self.get("file", id=memory_id)["data"])

    def save(
        self, files: Iterable[tuple[str, bytes]], force: bool = False, replaces: str | None = None
    ) -> Any:
        sent = [{"id": name, "data": data.hex(), "replaces": replaces} for name, data in files]
        body = json.dumps({"files": sent, "force": force})
        return self.owner.call("POST", self._path("files", {}), body)

    def _path(self, route: str, fields: Mapping[str, object]) -> str:
        return f"memory/{route}?{urlencode({**self.selector, **fields}, errors='replace')}"


def problems(refused: Sequence[Mapping[str, str]]) -> str:
    named = " ".join(f"{each['id']}.md: {each['problem']}" for each in refused[:_NAMED])
    return named + (f" And {len(refused) - _NAMED} more." if refused[_NAMED:] else "")
