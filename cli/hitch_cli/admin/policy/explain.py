"""`hitch policy explain`: finds the rules that decide about a path or a tool.

Each verdict comes from the code that the bridge runs, under the policy files as they are now. Only
the citations, a rule's file and line, are worked out here.
"""

import difflib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Literal

from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.common.locations import BUNDLE
from hitch.common.values import Value
from hitch.gate.review import ProtectedPaths
from hitch.git.hidden_files import open_workspace, open_workspaces
from hitch.git.repository import discover_registration
from hitch.policy import folder_config, parsing
from hitch.policy.parsing import PolicyDocument
from hitch.policy.patterns import at_any_depth, compile_patterns, fold, literal_pattern
from hitch.policy.rules import anywhere, from_root, in_home, originals_of_backup
from hitch.policy.schema import Decision, Tier, Toolset
from hitch.policy.settings import Registration, Settings
from hitch.policy.spelling import check_pattern, check_restriction
from hitch.tools.capabilities import GATEWAY_TOOLSETS, capability_registry, load_capabilities
from hitch.tools.catalogue import GatewayTool
from hitch.tools.framework.tool import Tool
from hitch.tools.pipeline import TOOLS_BY_NAME
from hitch.workspace.paths import DeniedError, WorkspacePath
from hitch.workspace.projects import installed_folder
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind
from hitch_cli.deploy import custom_image, host, roots
from hitch_cli.deploy.bridge_state import BridgeHistory
from hitch_cli.deploy.instance import Instance, InstanceConfig
from hitch_cli.deploy.policy_sources import PolicySources

RuleOrigin = Literal["built-in", "owner", "team", "workspace", "flag"]


class Citation(Value):
    origin: RuleOrigin
    rule: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = f": {self.file}, line {self.line}" if self.file else ""
        return f"{self.rule}  ({self.origin}{place})"


# Each pattern as the matcher has it, with its place in a file.
CitedPatterns = list[tuple[str, Citation]]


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
    built = custom_image.protected_folders(custom_image.resolve_image_policy(policy, config))
    facts = facts.model_copy(update={"installation": facts.installation + built})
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
    files = _team_files(sources) + _own_files(sources)
    rules = [
        _cite_key(origin, document, "tools", name)
        for origin, document in files
        for name in names
        if document.get("tools", name) == decision
    ] or [_built_in("a tool that no policy names is allowed")]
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
            files = _team_files(sources) + _own_files(sources)
            blocking = [_cite_key(o, s, *key) for o, s in files if s.get(*key) is False]
        else:
            wanted = (
                set(GATEWAY_TOOLSETS)
                if tool is capability_registry
                else {tool.group or Toolset.HANDOFF}
            )
            blocking = [
                _cite_key("team", each.document, "toolsets")
                for each in sources.ceilings
                if (listed := each.document.get("toolsets")) is not None
                and wanted.isdisjoint(listed)
            ]
        return blocking or [Citation(origin="flag", rule=f"needs `{tool.switch.command}`")]
    tops = [workspace.top() for workspace in open_workspaces(settings)]
    if any(top.rules.tier.allows(tool.tier) for top in tops):
        return []
    if tops:
        return list(dict.fromkeys(rule for top in tops for rule in _cite_tier(sources, top)))
    return [] if sources.policy.mode.allows(tool.tier) else _cite_tier(sources, None)


def _explain_in_workspace(
    sources: PolicySources, workspace: Workspace, text: str
) -> PolicyExplanation:
    try:
        path = workspace.resolve(text)
    except DeniedError as error:
        rules = _denials(sources, workspace, error.path, text)
        subject = str(Path(workspace.root.path, error.path))
        return PolicyExplanation(subject=subject, verdict="denied", rules=rules)
    verdict, rules = "writable", _cite_tier(sources, path)
    if not path.rules.tier.allows(Tier.WRITE):
        verdict = "readonly"
    elif path.parts and (
        ProtectedPaths(workspace).covers(path, path.kind) or installed_folder(path)
    ):
        verdict, rules = "protected", _protections(sources, path)
    rules += _allowances(sources, workspace, path)
    return PolicyExplanation(subject=path.location, verdict=verdict, rules=rules)


def _cite_tier(sources: PolicySources, path: WorkspacePath | None) -> list[Citation]:
    effective = path.rules.tier if path else sources.policy.mode
    return [citation for tier, citation in _cite_all_tiers(sources, path) if tier == effective]


def _cite_all_tiers(
    sources: PolicySources, path: WorkspacePath | None
) -> Iterator[tuple[str, Citation]]:
    """Yields every tier that is set for this path. The lowest one applies."""
    own, team = _own_files(sources), _team_files(sources)
    chosen = [] if sources.mode else [each for each in own if each[1].get("mode")][-1:]
    for origin, document in team + chosen:
        yield document.get("mode"), _cite_key(origin, document, "mode")
    if sources.mode:
        yield sources.mode, Citation(origin="flag", rule=f"hitch up --mode {sources.mode}")
    yield from _cite_folder_tier("owner", sources.home)
    folders = (
        [each.location for each in path.ancestors() if each.kind is FileKind.DIR] if path else []
    )
    for origin, document in team + own if folders else ():
        for pattern, tier in (document.get("workspaces") or {}).items():
            if anywhere([check_restriction(pattern)]).covers(folders[0].strip("/"), True):
                yield tier, _cite_key(origin, document, "workspaces", pattern)
    for folder in folders:
        yield from _cite_folder_tier("workspace", Path(folder))


def _denials(sources: PolicySources, workspace: Workspace, path: str, asked: str) -> list[Citation]:
    location = Path(workspace.root.path, path)
    # A symlink, or a name with more of the path after it, is tried as a folder and as a file.
    is_leaf = Path(workspace.root.path, asked) == location and not location.is_symlink()
    for is_dir in [location.is_dir()] if is_leaf else [True, False]:
        if found := list(_denying(sources, workspace, path, is_dir)):
            return found
        for original in originals_of_backup(path):
            if found := list(_denying(sources, workspace, original, is_dir)):
                return [*found, _built_in(f"a backup of {original} is denied with it")]
    return _content_denials(sources, workspace, path) or [
        _built_in("a folder that holds a git repository's data is denied")
    ]


def _content_denials(sources: PolicySources, workspace: Workspace, path: str) -> list[Citation]:
    rules, files = workspace.top().rules, _own_files(sources)
    if rules.allows_as_committed(path):
        listed = _cite_patterns(files, "allow_committed_in", workspace.root.path)
        return [_built_in("its content is not the committed one"), *_matching(listed, path, False)]
    if fold(path.rpartition("/")[0]) in rules.opened:
        return [_built_in("its folder is denied, but for the files under paths.allow_committed_in")]
    listed = _cite_patterns(files + _team_files(sources), "deny_if_ignored")
    for each in (path, *originals_of_backup(path)):
        if found := _matching(listed, each, False):
            return [*found, _built_in(f"it is small, and git ignores {each} or once did")]
    return []


def _denying(
    sources: PolicySources, workspace: Workspace, path: str, is_dir: bool
) -> Iterator[Citation]:
    rules, home = workspace.top().rules, workspace.host.home
    if rules.private.decides(path, is_dir):
        yield _built_in(".git and hitch's own state are always denied")
    for document in _team_files(sources):
        listed = _rewrite_patterns(_cite_patterns([document], "deny"), lambda p: [at_any_depth(p)])
        at_home = _cite_patterns([document], "deny_in_home")
        listed += _rewrite_patterns(at_home, lambda p: in_home("/", home, [p]))
        yield from _matching(listed, rules.base + path, is_dir)
    for folder in reversed(Path(path).parents):
        listed = _cite_ignore_file("workspace", workspace.root.path / folder)
        yield from _matching(listed, str(Path(path).relative_to(folder)), is_dir)
    if not rules.allows(path, is_dir):
        yield from (own := _matching(_own_denials(sources, workspace), path, is_dir))
        if own and _covering(_own_allowances(sources, workspace), path, is_dir):
            for each in sources.ceilings:
                if "paths.allow" in each.stated_keys():
                    yield _cite_key("team", each.document, "paths", "allow")


def _own_denials(sources: PolicySources, workspace: Workspace) -> CitedPatterns:
    """Returns the owner's deny patterns, without those that a ceiling has removed."""
    files, paths = _own_files(sources), sources.policy.paths
    listed = _cite_patterns(files, "deny") + _cite_ignore_file("owner", sources.home)
    at_home = [e for e in _cite_patterns(files, "deny_in_home") if e[0] in paths.deny_in_home]
    effective = [each for each in listed if each[0] in paths.deny]
    root, home = workspace.root.path, workspace.host.home
    denials = _rewrite_patterns(effective, lambda p: from_root(root, [p]))
    return denials + _rewrite_patterns(at_home, lambda p: in_home(root, home, [p]))


def _own_allowances(sources: PolicySources, workspace: Workspace) -> CitedPatterns:
    files, root = _own_files(sources), workspace.root.path
    here = (_cite_patterns(files, key, root) for key in ("allow_committed_in", "allow_in"))
    return [*chain(*here), *_cite_patterns(files, "allow")]


def _allowances(
    sources: PolicySources, workspace: Workspace, path: WorkspacePath
) -> list[Citation]:
    """Cites the rules that lift a denial which would otherwise hide this path."""
    entry = (str(path), path.kind is FileKind.DIR)
    if path.rules.allows(*entry):
        return _covering(_own_allowances(sources, workspace), *entry)
    return [citation for _, citation in _last_match(_own_denials(sources, workspace), *entry)]


def _protections(sources: PolicySources, path: WorkspacePath) -> list[Citation]:
    is_dir, found = path.kind is FileKind.DIR, []
    for document in _team_files(sources):
        listed = _rewrite_patterns(
            _cite_patterns([document], "protect"), lambda p: [at_any_depth(p)]
        )
        found += _covering(listed, path.rules.base + str(path), is_dir)
    own = _cite_patterns(_own_files(sources), "protect")
    own = _rewrite_patterns(own, lambda pattern: from_root(path.root.path, [pattern]))
    found += _covering(own, str(path), is_dir)
    if found:
        return found
    if installed_folder(path):
        return [_built_in("installed dependencies are always protected")]
    if path.rules.protect.covers(str(path), is_dir):
        return [_built_in("hitch's installation and policy files are always protected")]
    if path.rules.protects(str(path), is_dir):
        return [_built_in("a dot entry is protected unless paths.protect lists it with a !")]
    return [_built_in("git's configuration or a protected symlink leads here, or it is in a venv")]


def _own_files(sources: PolicySources) -> list[tuple[RuleOrigin, PolicyDocument]]:
    return [
        ("built-in" if Path(document.file).parent == BUNDLE / "policies" else "owner", document)
        for document in sources.documents
    ]


def _team_files(sources: PolicySources) -> list[tuple[RuleOrigin, PolicyDocument]]:
    return [("team", each.document) for each in sources.ceilings]


def _cite_key(origin: RuleOrigin, document: PolicyDocument, *location: str) -> Citation:
    rule = f"{'.'.join(location)}: {document.get(*location)}"
    return Citation(origin=origin, rule=rule, file=document.file, line=document.line(location))


def _cite_patterns(
    files: Iterable[tuple[RuleOrigin, PolicyDocument]], key: str, *below: str
) -> CitedPatterns:
    found, check = [], check_pattern if key.startswith("allow") else check_restriction
    for origin, document in files:
        for text in document.get("paths", key, *below) or ():
            rule, line = f"paths.{key}: {text}", document.line(["paths", key, *below, text])
            pattern = literal_pattern(text) if key == "allow_committed_in" else check(text)
            found.append(
                (pattern, Citation(origin=origin, rule=rule, file=document.file, line=line))
            )
    return found


def _cite_ignore_file(origin: RuleOrigin, folder: Path) -> CitedPatterns:
    if not os.path.lexists(file := folder / folder_config.DENY_FILE):
        return []
    place = str(folder) if origin == "workspace" else None
    lines = enumerate(
        folder_config.parse_deny_file(str(file), parsing.read_policy_file(file), place), start=1
    )
    return [(p, Citation(origin=origin, rule=p, file=str(file), line=line)) for line, p in lines]


def _cite_folder_tier(origin: RuleOrigin, folder: Path) -> Iterator[tuple[str, Citation]]:
    """Yields the tier that a folder's .c2c.json sets, if it sets one."""
    if os.path.lexists(file := folder / folder_config.CONFIG_FILE):
        data = parsing.read_policy_file(file)
        if tier := folder_config.parse_config(str(file), data).chatgpt_mode:
            line = folder_config.line_of(
                parsing.decode_policy_file(str(file), data), ["chatgptMode"]
            )
            rule = f"chatgptMode: {tier}"
            yield tier, Citation(origin=origin, rule=rule, file=str(file), line=line)


def _rewrite_patterns(listed: CitedPatterns, how: Callable[[str], Iterable[str]]) -> CitedPatterns:
    return [(new, citation) for pattern, citation in listed for new in how(pattern)]


def _last_match(listed: CitedPatterns, path: str, is_dir: bool) -> Iterator[tuple[bool, Citation]]:
    """Yields the last pattern that matches this exact entry, if any does."""
    for pattern, citation in reversed(listed):
        if (verdict := compile_patterns((pattern,)).decides(path, is_dir)) is not None:
            yield verdict, citation
            return


def _matching(listed: CitedPatterns, path: str, is_dir: bool) -> list[Citation]:
    return [citation for verdict, citation in _last_match(listed, path, is_dir) if verdict]


def _covering(listed: CitedPatterns, path: str, is_dir: bool) -> list[Citation]:
    """Cites the patterns that match the entry or a folder above it."""
    above = [str(folder) for folder in Path(path).parents if folder.parts]
    entries = [*((folder, True) for folder in reversed(above)), (path, is_dir)]
    return [citation for entry in entries for citation in _matching(listed, *entry)]


def _built_in(rule: str) -> Citation:
    return Citation(origin="built-in", rule=rule)
