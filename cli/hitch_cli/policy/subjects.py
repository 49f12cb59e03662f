"""From what the owner typed to an explanation, under the files as they are now."""

import difflib
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch.settings import Registration, Settings
from hitch.tools.capabilities import GROUPS, capabilities
from hitch.tools.dispatch import BY_NAME
from hitch.workspace.git.discover import registration
from hitch.workspace.registry import Workspace
from hitch_cli import host, roots
from hitch_cli.bridge_history import BridgeHistory
from hitch_cli.images import chosen
from hitch_cli.instance import Config, Instance
from hitch_cli.policy import explanation
from hitch_cli.policy.explanation import Explanation
from hitch_cli.policy.sources import Sources


def explained(instance: Instance, config: Config, text: str) -> Explanation:
    tools = BY_NAME | {each.name: each for each in capabilities(GROUPS)}
    tool = tools.get(text)
    if tool is None:
        near = difflib.get_close_matches(text, tools, n=1, cutoff=0.85)
        if near and not os.path.lexists(text) and text.isidentifier():
            hint = f"Did you mean {near[0]}? For a path, write ./{text}"
            raise HitchError(Code.NOT_FOUND, f"No tool is called {text}.", hint)
        return path(instance, config, text)
    sources = Sources.of(config)
    settings = Settings(
        instance=instance.id,
        local_url="",
        sandbox_image="",
        workspaces=tuple(Registration(root=r) for r in config.roots if roots.is_present(r)),
        policy=sources.policy,
        dispatch=config.dispatch and sources.policy.dispatch.allowed,
    )
    return explanation.of_tool(sources, settings, tool)


def path(instance: Instance, config: Config, text: str) -> Explanation:
    root, inside = located(config, text)
    with open_workspace(instance, config, root) as workspace:
        return explanation.of_path(Sources.of(config), workspace, inside)


@contextmanager
def open_workspace(instance: Instance, config: Config, root: str) -> Iterator[Workspace]:
    """Opens a workspace as the bridge would see it under `config`."""
    policy, facts = host.policy(config), host.describe(instance, config)
    built = chosen.protected(chosen.settled(policy, config))
    facts = facts.model_copy(update={"installation": facts.installation + built})
    roots.check(root, policy, facts)
    workspace = Workspace(registration(Path(root)), policy, facts, BridgeHistory(instance))
    with closing(workspace.root):
        yield workspace


def located(config: Config, text: str) -> tuple[str, str]:
    """A workspace's root and a path in it. Links inside it are left for the rules to judge."""
    whole = Path(os.path.abspath(os.path.expanduser(text)))
    if root := roots.around(str(whole), config.roots):
        return root, os.path.relpath(whole, root)
    for above in (whole, *whole.parents):
        if (root := os.path.realpath(above)) in config.roots:
            return root, os.path.relpath(whole, above)
    # As `hitch up` prints them: from the root of a workspace.
    holding = [root for root in config.roots if os.path.lexists(Path(root, text))]
    if len(holding) == 1 and not os.path.lexists(whole) and ".." not in Path(text).parts:
        return holding[0], os.path.normpath(text)
    raise HitchError(
        Code.NO_WORKSPACE,
        f"{text} is neither a tool nor a path in a workspace.",
        "Give its whole path, or add its project with `hitch workspace add DIR`.",
    )
