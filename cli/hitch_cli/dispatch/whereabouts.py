"""In which workspace an agent works. The owner's message or settings say; a model never does."""

import re
from collections.abc import Collection

from hitch.errors import Code, HitchError
from hitch.settings import Registration
from hitch_cli.instance import Config

_LABEL = r"(?<![\w-])workspace[:=]"
_HINT = (
    "Ask the owner for a new message that has workspace:NAME in it, with the folder's name or the "
    "workspace's id. They can also set a default: `hitch dispatch enable -w NAME`."
)


def chosen(config: Config, words: str, shared: Collection[str] | None = None) -> str:
    """Returns the root. `words` are the owner's own, and `shared` has the ids that are allowed."""
    named = [root for root in config.roots if _names(words, Registration(root=root))]
    if not named and re.search(rf"{_LABEL}\S", words, re.I):
        message = "The owner's message names a workspace that hitch does not serve."
        raise HitchError(Code.UNKNOWN_WORKSPACE, message, _HINT)
    found = named or [root for root in config.roots if root == config.dispatch_root] or config.roots
    if len(found) != 1:
        message = "The owner could mean several workspaces."
        raise HitchError(Code.AMBIGUOUS_WORKSPACE, message, _HINT)
    if shared is not None and Registration(root=found[0]).id not in shared:
        message = "The workspace that the owner means is not shared with this connection."
        hint = f"The owner can share it with `hitch clients grant`. {_HINT}"
        raise HitchError(Code.UNKNOWN_WORKSPACE, message, hint)
    return found[0]


def _names(words: str, workspace: Registration) -> bool:
    """Not by the name in its .c2c.json, with which one repository could pass for another."""
    names = "|".join(map(re.escape, (workspace.folder_name, workspace.id, workspace.root)))
    return re.search(rf"{_LABEL} ?[\"'`]?(?:{names})(?![\w-]|[./]\w)", words, re.I) is not None
