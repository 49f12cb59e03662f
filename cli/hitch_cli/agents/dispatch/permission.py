"""Decides whether an agent may be started, and in which workspace.

Only the owner's settings and the owner's message count, never a model. The settings are read on the
host, at each call.
"""

import re
from collections.abc import Collection
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.policy.settings import Registration
from hitch.workspace.registry import Workspace
from hitch_cli.admin.workdir import AgentWorkdir
from hitch_cli.deploy.instance import Instance, InstanceConfig
from hitch_cli.deploy.policy_sources import PolicySources

_LABEL = r"(?<![\w-])workspace[:=]"
_HINT = (
    "Ask the owner for a new message that has workspace:NAME in it, with the folder's name or the "
    "workspace's id. They can also set a default: `hitch dispatch enable -w NAME`."
)


def require_dispatch_allowed(config: InstanceConfig) -> None:
    if not (sources := PolicySources.of(config)).policy.dispatch.allowed:
        hint = f"See `dispatch.allowed` in {sources.place('dispatch.allowed')}."
        raise HitchError(Code.NOT_AVAILABLE, "The policy forbids dispatch.", hint)


def require_dispatch_on(config: InstanceConfig) -> None:
    require_dispatch_allowed(config)
    if not config.dispatch:
        hint = "Only the owner can turn it on: `hitch dispatch enable`."
        raise HitchError(Code.NOT_AVAILABLE, "Dispatch is turned off.", hint)


def writable_workspace(instance: Instance, root: str) -> Workspace:
    """Returns the registered workspace at `root`, or raises if it is read-only."""
    workdir = AgentWorkdir.find(instance, Path(root))
    workdir.folder.require(Tier.WRITE)
    return workdir.workspace


def choose_workspace(
    config: InstanceConfig, words: str, shared: Collection[str] | None = None
) -> str:
    """Returns the root that the owner's `words` name, or else the default.

    `shared` has the ids of the workspaces that the caller may use. None allows all.
    """
    named = [root for root in config.roots if _is_named(words, Registration(root=root))]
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


def _is_named(words: str, workspace: Registration) -> bool:
    """Returns whether the words name this workspace by its folder, id or path.

    The name in its .c2c.json does not count, or one repository could pose as another.
    """
    names = "|".join(map(re.escape, (workspace.folder_name, workspace.id, workspace.root)))
    return re.search(rf"{_LABEL} ?[\"'`]?(?:{names})(?![\w-]|[./]\w)", words, re.I) is not None
