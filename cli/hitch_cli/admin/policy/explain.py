"""`hitch policy explain`: finds the rules that decide about a path or a tool.

Each verdict comes from the code that the bridge runs, under the policy files as they are now. The
`citations` module then finds each rule's file and line.
"""

import difflib
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.gate.review import ProtectedPaths
from hitch.git.hidden_files import open_workspace, open_workspaces
from hitch.git.repository import discover_registration
from hitch.policy.schema import Decision, Tier, Toolset
from hitch.policy.settings import Registration, Settings
from hitch.tools.capabilities import GATEWAY_TOOLSETS, capability_registry, load_capabilities
from hitch.tools.catalogue import GatewayTool
from hitch.tools.framework.tool import Tool
from hitch.tools.pipeline import TOOLS_BY_NAME
from hitch.workspace.paths import DeniedError
from hitch.workspace.projects import installed_folder
from hitch.workspace.registry import Workspace
from hitch_cli.admin.policy.citations import (
    Citation,
    cite_allowances,
    cite_built_in,
    cite_denials,
    cite_key,
    cite_protections,
    cite_tier,
    own_files,
    team_files,
)
from hitch_cli.deploy import custom_image, host, roots
from hitch_cli.deploy.bridge_state import BridgeHistory
from hitch_cli.deploy.instance import Instance, InstanceConfig
from hitch_cli.deploy.policy_sources import PolicySources


class PolicyExplanation(Value):
    subject: str
    # For a path: denied, readonly, protected or writable. For a tool: allow, ask, deny or off.
    verdict: str
    # The first rule decides. Any others apply too.
    rules: Sequence[Citation]


def explain_subject(instance: Instance, config: InstanceConfig, text: str) -> PolicyExplanation:
    """Explains `text` as a tool's name if there is such a tool, and otherwise as a path."""
    tools = TOOLS_BY_NAME | {each.name: each for each in load_capabilities(GATEWAY_TOOLSETS)}
    tool = tools.get(text)
    if tool is None:
        near = difflib.get_close_matches(text, tools, n=1, cutoff=0.85)
        if near and not os.path.lexists(text) and text.isidentifier():
            hint = f"Did you mean {near[0]}? For a path, write ./{text}"
            raise HitchError(Code.NOT_FOUND, f"No tool is called {text}.", hint)
        return explain_path(instance, config, text)
    sources = PolicySources.of(config)
    settings = Settings(
        instance=instance.id,
        local_url="",
        sandbox_image="",
        workspaces=tuple(Registration(root=r) for r in config.roots if roots.is_present(r)),
        policy=sources.policy,
        dispatch=config.dispatch and sources.policy.dispatch.allowed,
    )
    return _explain_tool(sources, settings, tool)


def explain_path(instance: Instance, config: InstanceConfig, text: str) -> PolicyExplanation:
    root, inside = locate_path(config, text)
    with open_served_workspace(instance, config, root) as workspace:
        return _explain_in_workspace(PolicySources.of(config), workspace, inside)


def locate_path(config: InstanceConfig, text: str) -> tuple[str, str]:
    """Returns a workspace's root and the path inside it. Symlinks inside it are not resolved."""
    whole = Path(os.path.abspath(os.path.expanduser(text)))
    if root := roots.innermost(str(whole), config.roots):
        return root, os.path.relpath(whole, root)
    for above in (whole, *whole.parents):
        if (root := os.path.realpath(above)) in config.roots:
            return root, os.path.relpath(whole, above)
    # `hitch up` prints hidden paths from a workspace's root, so accept those too.
    holding = [root for root in config.roots if os.path.lexists(Path(root, text))]
    if len(holding) == 1 and not os.path.lexists(whole) and ".." not in Path(text).parts:
        return holding[0], os.path.normpath(text)
    raise HitchError(
        Code.NO_WORKSPACE,
        f"{text} is neither a tool nor a path in a workspace.",
        "Give its whole path, or add its project with `hitch workspace add DIR`.",
    )


@contextmanager
def open_served_workspace(
    instance: Instance, config: InstanceConfig, root: str
) -> Iterator[Workspace]:
    """Opens a workspace as the bridge would see it under `config`."""
    policy, facts = host.load_policy(config), host.describe(instance, config)
    with_image = custom_image.resolve_image_policy(policy, config)
    facts = custom_image.protect_dockerfile_folder(facts, with_image)
    roots.check(root, policy, facts)
    workspace = open_workspace(
        discover_registration(Path(root)), policy, facts, BridgeHistory(instance)
    )
    with closing(workspace.root):
        yield workspace


def _explain_tool(
    sources: PolicySources, settings: Settings, tool: Tool | GatewayTool
) -> PolicyExplanation:
    names = [tool.name]
    if isinstance(tool, Tool) and tool.gateway:
        # Each capability of this tier runs the project's code.
        names += [tool.gateway, *["run_command"] * (tool.tier is Tier.WRITE_EXEC)]
    decision = max(map(sources.policy.decision, names), key=list(Decision).index)
    files = team_files(sources) + own_files(sources)
    rules = [
        cite_key(origin, document, "tools", name)
        for origin, document in files
        for name in names
        if document.get("tools", name) == decision
    ] or [cite_built_in("a tool that no policy names is allowed")]
    # A gateway tool is on whenever the capability registry is.
    switched = capability_registry if isinstance(tool, GatewayTool) else tool
    off = [] if decision is Decision.DENY else _why_off(sources, settings, switched)
    return PolicyExplanation(
        subject=tool.name, verdict="off" if off else decision, rules=off or rules
    )


def _why_off(sources: PolicySources, settings: Settings, tool: Tool) -> list[Citation]:
    if tool.switch and not tool.is_on(settings):
        if tool.scope is Scope.DISPATCH:
            key = ("dispatch", "allowed")
            files = team_files(sources) + own_files(sources)
            blocking = [cite_key(o, s, *key) for o, s in files if s.get(*key) is False]
        else:
            wanted = (
                set(GATEWAY_TOOLSETS)
                if tool is capability_registry
                else {tool.group or Toolset.HANDOFF}
            )
            blocking = [
                cite_key("team", each.document, "toolsets")
                for each in sources.ceilings
                if (listed := each.document.get("toolsets")) is not None
                and wanted.isdisjoint(listed)
            ]
        return blocking or [Citation(origin="flag", rule=f"needs `{tool.switch.command}`")]
    tops = [workspace.top() for workspace in open_workspaces(settings)]
    if any(top.rules.tier.allows(tool.tier) for top in tops):
        return []
    if tops:
        return list(dict.fromkeys(rule for top in tops for rule in cite_tier(sources, top)))
    return [] if sources.policy.mode.allows(tool.tier) else cite_tier(sources, None)


def _explain_in_workspace(
    sources: PolicySources, workspace: Workspace, text: str
) -> PolicyExplanation:
    try:
        path = workspace.resolve(text)
    except DeniedError as error:
        rules = cite_denials(sources, workspace, error.path, text)
        subject = str(Path(workspace.root.path, error.path))
        return PolicyExplanation(subject=subject, verdict="denied", rules=rules)
    verdict, rules = "writable", cite_tier(sources, path)
    if not path.rules.tier.allows(Tier.WRITE):
        verdict = "readonly"
    elif path.parts and (
        ProtectedPaths(workspace).covers(path, path.kind) or installed_folder(path)
    ):
        verdict, rules = "protected", cite_protections(sources, path)
    rules += cite_allowances(sources, workspace, path)
    return PolicyExplanation(subject=path.location, verdict=verdict, rules=rules)
