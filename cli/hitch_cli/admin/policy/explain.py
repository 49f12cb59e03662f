"""MERGED: write one docstring for this file.

Finding the file and the line of a rule.

Why a path or a tool is treated as it is.

Each verdict comes from the code that the bridge runs. Only the citations are worked out here.

From what the owner typed to an explanation, under the files as they are now.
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
from hitch.tools.framework.catalogue import GatewayTool
from hitch.tools.framework.pipeline import TOOLS_BY_NAME
from hitch.tools.framework.tool import Tool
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


# A pattern as the matcher has it, and where it stands.
CitedPatterns = list[tuple[str, Citation]]


def _own_files(sources: PolicySources) -> list[tuple[RuleOrigin, PolicyDocument]]:
    return [
        ("built-in" if Path(sheet.file).parent == BUNDLE / "policies" else "owner", sheet)
        for sheet in sources.sheets
    ]


def _team_files(sources: PolicySources) -> list[tuple[RuleOrigin, PolicyDocument]]:
    return [("team", each.sheet) for each in sources.ceilings]


def _cite_key(origin: RuleOrigin, sheet: PolicyDocument, *location: str) -> Citation:
    rule = f"{'.'.join(location)}: {sheet.get(*location)}"
    return Citation(origin=origin, rule=rule, file=sheet.file, line=sheet.line(location))


def _cite_patterns(
    sheets: Iterable[tuple[RuleOrigin, PolicyDocument]], key: str, *below: str
) -> CitedPatterns:
    found, check = [], check_pattern if key.startswith("allow") else check_restriction
    for origin, sheet in sheets:
        for text in sheet.get("paths", key, *below) or ():
            rule, line = f"paths.{key}: {text}", sheet.line(["paths", key, *below, text])
            pattern = literal_pattern(text) if key == "allow_committed_in" else check(text)
            found.append((pattern, Citation(origin=origin, rule=rule, file=sheet.file, line=line)))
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
    """The tier that a folder's .c2c.json sets, if it sets one."""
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
    """The last pattern to match this very entry, if any does."""
    for pattern, citation in reversed(listed):
        if (verdict := compile_patterns((pattern,)).decides(path, is_dir)) is not None:
            yield verdict, citation
            return


def _matching(listed: CitedPatterns, path: str, is_dir: bool) -> list[Citation]:
    return [citation for verdict, citation in _last_match(listed, path, is_dir) if verdict]


def _covering(listed: CitedPatterns, path: str, is_dir: bool) -> list[Citation]:
    """What matches the entry, or a folder above it."""
    above = [str(folder) for folder in Path(path).parents if folder.parts]
    entries = [*((folder, True) for folder in reversed(above)), (path, is_dir)]
    return [citation for entry in entries for citation in _matching(listed, *entry)]


class PolicyExplanation(Value):
    subject: str
    # Of a path: denied, readonly, protected or writable. Of a tool: allow, ask, deny or off.
    verdict: str
    # The first decides. Any others bear on it too.
    rules: Sequence[Citation]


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


def _explain_tool(
    sources: PolicySources, settings: Settings, tool: Tool | GatewayTool
) -> PolicyExplanation:
    names = [tool.name]
    if isinstance(tool, Tool) and tool.gateway:
        # Each capability of this tier runs the project's code.
        names += [tool.gateway, *["run_command"] * (tool.tier is Tier.WRITE_EXEC)]
    decision = max(map(sources.policy.decision, names), key=list(Decision).index)
    sheets = _team_files(sources) + _own_files(sources)
    rules = [
        _cite_key(origin, sheet, "tools", name)
        for origin, sheet in sheets
        for name in names
        if sheet.get("tools", name) == decision
    ] or [_built_in("a tool that no policy names is allowed")]
    # A door is open whenever the registry is.
    switched = capability_registry if isinstance(tool, GatewayTool) else tool
    off = [] if decision is Decision.DENY else _why_off(sources, settings, switched)
    return PolicyExplanation(
        subject=tool.name, verdict="off" if off else decision, rules=off or rules
    )


def _why_off(sources: PolicySources, settings: Settings, tool: Tool) -> list[Citation]:
    if tool.switch and not tool.is_on(settings):
        if tool.scope is Scope.DISPATCH:
            key = ("dispatch", "allowed")
            sheets = _team_files(sources) + _own_files(sources)
            barred = [_cite_key(o, s, *key) for o, s in sheets if s.get(*key) is False]
        else:
            wanted = (
                set(GATEWAY_TOOLSETS)
                if tool is capability_registry
                else {tool.group or Toolset.HANDOFF}
            )
            barred = [
                _cite_key("team", each.sheet, "toolsets")
                for each in sources.ceilings
                if (listed := each.sheet.get("toolsets")) is not None and wanted.isdisjoint(listed)
            ]
        return barred or [Citation(origin="flag", rule=f"needs `{tool.switch.command}`")]
    tops = [workspace.top() for workspace in open_workspaces(settings)]
    if any(top.rules.tier.allows(tool.tier) for top in tops):
        return []
    if tops:
        return list(dict.fromkeys(rule for top in tops for rule in _cite_tier(sources, top)))
    return [] if sources.policy.mode.allows(tool.tier) else _cite_tier(sources, None)


def _cite_tier(sources: PolicySources, path: WorkspacePath | None) -> list[Citation]:
    in_force = path.rules.tier if path else sources.policy.mode
    return [citation for tier, citation in _cite_all_tiers(sources, path) if tier == in_force]


def _cite_all_tiers(
    sources: PolicySources, path: WorkspacePath | None
) -> Iterator[tuple[str, Citation]]:
    """Every tier that is set for this place. The lowest is in force."""
    own, team = _own_files(sources), _team_files(sources)
    chosen = [] if sources.mode else [each for each in own if each[1].get("mode")][-1:]
    for origin, sheet in team + chosen:
        yield sheet.get("mode"), _cite_key(origin, sheet, "mode")
    if sources.mode:
        yield sources.mode, Citation(origin="flag", rule=f"hitch up --mode {sources.mode}")
    yield from _cite_folder_tier("owner", sources.home)
    folders = (
        [each.location for each in path.ancestors() if each.kind is FileKind.DIR] if path else []
    )
    for origin, sheet in team + own if folders else ():
        for pattern, tier in (sheet.get("workspaces") or {}).items():
            if anywhere([check_restriction(pattern)]).covers(folders[0].strip("/"), True):
                yield tier, _cite_key(origin, sheet, "workspaces", pattern)
    for folder in folders:
        yield from _cite_folder_tier("workspace", Path(folder))


def _denials(sources: PolicySources, workspace: Workspace, path: str, asked: str) -> list[Citation]:
    location = Path(workspace.root.path, path)
    # A link is judged both ways, and so is a name that has more of the path behind it.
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
    rules, sheets = workspace.top().rules, _own_files(sources)
    if rules.allows_as_committed(path):
        listed = _cite_patterns(sheets, "allow_committed_in", workspace.root.path)
        return [_built_in("its content is not the committed one"), *_matching(listed, path, False)]
    if fold(path.rpartition("/")[0]) in rules.opened:
        return [_built_in("its folder is denied, but for the files under paths.allow_committed_in")]
    listed = _cite_patterns(sheets + _team_files(sources), "deny_if_ignored")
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
    for sheet in _team_files(sources):
        listed = _rewrite_patterns(_cite_patterns([sheet], "deny"), lambda p: [at_any_depth(p)])
        homely = _cite_patterns([sheet], "deny_in_home")
        listed += _rewrite_patterns(homely, lambda p: in_home("/", home, [p]))
        yield from _matching(listed, rules.base + path, is_dir)
    for folder in reversed(Path(path).parents):
        listed = _cite_ignore_file("workspace", workspace.root.path / folder)
        yield from _matching(listed, str(Path(path).relative_to(folder)), is_dir)
    if not rules.allows(path, is_dir):
        yield from (own := _matching(_own_denials(sources, workspace), path, is_dir))
        if own and _covering(_own_allowances(sources, workspace), path, is_dir):
            for each in sources.ceilings:
                if "paths.allow" in each.stated_keys():
                    yield _cite_key("team", each.sheet, "paths", "allow")


def _own_denials(sources: PolicySources, workspace: Workspace) -> CitedPatterns:
    """Less those that a ceiling took away."""
    sheets, paths = _own_files(sources), sources.policy.paths
    listed = _cite_patterns(sheets, "deny") + _cite_ignore_file("owner", sources.home)
    homely = [e for e in _cite_patterns(sheets, "deny_in_home") if e[0] in paths.deny_in_home]
    in_force = [each for each in listed if each[0] in paths.deny]
    return _rewrite_patterns(
        in_force, lambda p: from_root(workspace.root.path, [p])
    ) + _rewrite_patterns(
        homely, lambda pattern: in_home(workspace.root.path, workspace.host.home, [pattern])
    )


def _own_allowances(sources: PolicySources, workspace: Workspace) -> CitedPatterns:
    sheets, root = _own_files(sources), workspace.root.path
    here = (_cite_patterns(sheets, key, root) for key in ("allow_committed_in", "allow_in"))
    return [*chain(*here), *_cite_patterns(sheets, "allow")]


def _allowances(
    sources: PolicySources, workspace: Workspace, path: WorkspacePath
) -> list[Citation]:
    """What lifts a denial that would otherwise hide this path."""
    entry = (str(path), path.kind is FileKind.DIR)
    if path.rules.allows(*entry):
        return _covering(_own_allowances(sources, workspace), *entry)
    return [citation for _, citation in _last_match(_own_denials(sources, workspace), *entry)]


def _protections(sources: PolicySources, path: WorkspacePath) -> list[Citation]:
    is_dir, found = path.kind is FileKind.DIR, []
    for sheet in _team_files(sources):
        listed = _rewrite_patterns(_cite_patterns([sheet], "protect"), lambda p: [at_any_depth(p)])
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


def _built_in(rule: str) -> Citation:
    return Citation(origin="built-in", rule=rule)


def explain_subject(instance: Instance, config: InstanceConfig, text: str) -> PolicyExplanation:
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


def locate_path(config: InstanceConfig, text: str) -> tuple[str, str]:
    """A workspace's root and a path in it. Links inside it are left for the rules to judge."""
    whole = Path(os.path.abspath(os.path.expanduser(text)))
    if root := roots.innermost(str(whole), config.roots):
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
