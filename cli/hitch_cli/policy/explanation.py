"""Why a path or a tool is treated as it is.

Each verdict comes from the code that the bridge runs. Only the citations are worked out here.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from hitch.policy.patterns import floating, fold
from hitch.policy.rules import anywhere, from_root, in_home, originals_of_backup
from hitch.policy.schema import Decision, Tier, Toolset
from hitch.policy.spelling import check_restriction
from hitch.scopes import Scope
from hitch.settings import Settings
from hitch.tools.capabilities import GROUPS
from hitch.tools.door import Door
from hitch.tools.registry import capability_registry
from hitch.tools.tool import Tool
from hitch.values import Value
from hitch.workspace.changes.protection import Protection
from hitch.workspace.paths import DeniedError, WorkspacePath
from hitch.workspace.projects import installed_folder
from hitch.workspace.registry import Workspace, Workspaces
from hitch.workspace.root import Kind
from hitch_cli.policy import citations as cite
from hitch_cli.policy.citations import Citation, Listed
from hitch_cli.policy.sources import Sources


class Explanation(Value):
    subject: str
    # Of a path: denied, readonly, protected or writable. Of a tool: allow, ask, deny or off.
    verdict: str
    # The first decides. Any others bear on it too.
    rules: Sequence[Citation]


def of_path(sources: Sources, workspace: Workspace, text: str) -> Explanation:
    try:
        path = workspace.resolve(text)
    except DeniedError as error:
        rules = _denials(sources, workspace, error.path, text)
        subject = str(Path(workspace.root.path, error.path))
        return Explanation(subject=subject, verdict="denied", rules=rules)
    verdict, rules = "writable", _tier(sources, path)
    if not path.rules.tier.allows(Tier.WRITE):
        verdict = "readonly"
    elif path.parts and (Protection(workspace).covers(path, path.kind) or installed_folder(path)):
        verdict, rules = "protected", _protections(sources, path)
    rules += _allowances(sources, workspace, path)
    return Explanation(subject=path.location, verdict=verdict, rules=rules)


def of_tool(sources: Sources, settings: Settings, tool: Tool | Door) -> Explanation:
    names = [tool.name]
    if isinstance(tool, Tool) and tool.door:
        # Each capability of this tier runs the project's code.
        names += [tool.door, *["run_command"] * (tool.tier is Tier.WRITE_EXEC)]
    decision = max(map(sources.policy.decision, names), key=list(Decision).index)
    sheets = cite.team_sheets(sources) + cite.own_sheets(sources)
    rules = [
        cite.stated(origin, sheet, "tools", name)
        for origin, sheet in sheets
        for name in names
        if sheet.get("tools", name) == decision
    ] or [_fixed("a tool that no policy names is allowed")]
    # A door is open whenever the registry is.
    switched = capability_registry if isinstance(tool, Door) else tool
    off = [] if decision is Decision.DENY else _off(sources, settings, switched)
    return Explanation(subject=tool.name, verdict="off" if off else decision, rules=off or rules)


def _off(sources: Sources, settings: Settings, tool: Tool) -> list[Citation]:
    if tool.switch and not tool.is_on(settings):
        if tool.scope is Scope.DISPATCH:
            key = ("dispatch", "allowed")
            sheets = cite.team_sheets(sources) + cite.own_sheets(sources)
            barred = [cite.stated(o, s, *key) for o, s in sheets if s.get(*key) is False]
        else:
            wanted = set(GROUPS) if tool is capability_registry else {tool.group or Toolset.HANDOFF}
            barred = [
                cite.stated("team", each.sheet, "toolsets")
                for each in sources.ceilings
                if (listed := each.sheet.get("toolsets")) is not None and wanted.isdisjoint(listed)
            ]
        return barred or [Citation(origin="flag", rule=f"needs `{tool.switch.command}`")]
    tops = [workspace.top() for workspace in Workspaces(settings)]
    if any(top.rules.tier.allows(tool.tier) for top in tops):
        return []
    if tops:
        return list(dict.fromkeys(rule for top in tops for rule in _tier(sources, top)))
    return [] if sources.policy.mode.allows(tool.tier) else _tier(sources, None)


def _tier(sources: Sources, path: WorkspacePath | None) -> list[Citation]:
    in_force = path.rules.tier if path else sources.policy.mode
    return [citation for tier, citation in _tiers(sources, path) if tier == in_force]


def _tiers(sources: Sources, path: WorkspacePath | None) -> Iterator[tuple[str, Citation]]:
    """Every tier that is set for this place. The lowest is in force."""
    own, team = cite.own_sheets(sources), cite.team_sheets(sources)
    chosen = [] if sources.mode else [each for each in own if each[1].get("mode")][-1:]
    for origin, sheet in team + chosen:
        yield sheet.get("mode"), cite.stated(origin, sheet, "mode")
    if sources.mode:
        yield sources.mode, Citation(origin="flag", rule=f"hitch up --mode {sources.mode}")
    yield from cite.configured("owner", sources.home)
    folders = [each.location for each in path.lineage() if each.kind is Kind.DIR] if path else []
    for origin, sheet in team + own if folders else ():
        for pattern, tier in (sheet.get("workspaces") or {}).items():
            if anywhere([check_restriction(pattern)]).covers(folders[0].strip("/"), True):
                yield tier, cite.stated(origin, sheet, "workspaces", pattern)
    for folder in folders:
        yield from cite.configured("workspace", Path(folder))


def _denials(sources: Sources, workspace: Workspace, path: str, asked: str) -> list[Citation]:
    location = Path(workspace.root.path, path)
    # A link is judged both ways, and so is a name that has more of the path behind it.
    is_leaf = Path(workspace.root.path, asked) == location and not location.is_symlink()
    for is_dir in [location.is_dir()] if is_leaf else [True, False]:
        if found := list(_denying(sources, workspace, path, is_dir)):
            return found
        for original in originals_of_backup(path):
            if found := list(_denying(sources, workspace, original, is_dir)):
                return [*found, _fixed(f"a backup of {original} is denied with it")]
    return _content_denials(sources, workspace, path) or [
        _fixed("a folder that holds a git repository's data is denied")
    ]


def _content_denials(sources: Sources, workspace: Workspace, path: str) -> list[Citation]:
    rules, sheets = workspace.top().rules, cite.own_sheets(sources)
    if rules.allows_as_committed(path):
        listed = cite.patterns(sheets, "allow_committed_in", workspace.root.path)
        return [_fixed("its content is not the committed one"), *cite.matching(listed, path, False)]
    if fold(path.rpartition("/")[0]) in rules.opened:
        return [_fixed("its folder is denied, but for the files under paths.allow_committed_in")]
    listed = cite.patterns(sheets + cite.team_sheets(sources), "deny_if_ignored")
    for each in (path, *originals_of_backup(path)):
        if found := cite.matching(listed, each, False):
            return [*found, _fixed(f"it is small, and git ignores {each} or once did")]
    return []


def _denying(sources: Sources, workspace: Workspace, path: str, is_dir: bool) -> Iterator[Citation]:
    rules, home = workspace.top().rules, workspace.host.home
    if rules.private.decides(path, is_dir):
        yield _fixed(".git and hitch's own state are always denied")
    for sheet in cite.team_sheets(sources):
        listed = cite.recast(cite.patterns([sheet], "deny"), lambda p: [floating(p)])
        homely = cite.patterns([sheet], "deny_in_home")
        listed += cite.recast(homely, lambda p: in_home("/", home, [p]))
        yield from cite.matching(listed, rules.base + path, is_dir)
    for folder in reversed(Path(path).parents):
        listed = cite.ignored("workspace", workspace.root.path / folder)
        yield from cite.matching(listed, str(Path(path).relative_to(folder)), is_dir)
    if not rules.allows(path, is_dir):
        yield from (own := cite.matching(_own_denials(sources, workspace), path, is_dir))
        if own and cite.covering(_own_allowances(sources, workspace), path, is_dir):
            for each in sources.ceilings:
                if "paths.allow" in each.stated_keys():
                    yield cite.stated("team", each.sheet, "paths", "allow")


def _own_denials(sources: Sources, workspace: Workspace) -> Listed:
    """Less those that a ceiling took away."""
    sheets, paths = cite.own_sheets(sources), sources.policy.paths
    listed = cite.patterns(sheets, "deny") + cite.ignored("owner", sources.home)
    homely = [e for e in cite.patterns(sheets, "deny_in_home") if e[0] in paths.deny_in_home]
    in_force = [each for each in listed if each[0] in paths.deny]
    return cite.recast(in_force, lambda p: from_root(workspace.root.path, [p])) + cite.recast(
        homely, lambda pattern: in_home(workspace.root.path, workspace.host.home, [pattern])
    )


def _own_allowances(sources: Sources, workspace: Workspace) -> Listed:
    sheets, root = cite.own_sheets(sources), workspace.root.path
    here = (cite.patterns(sheets, key, root) for key in ("allow_committed_in", "allow_in"))
    return [*chain(*here), *cite.patterns(sheets, "allow")]


def _allowances(sources: Sources, workspace: Workspace, path: WorkspacePath) -> list[Citation]:
    """What lifts a denial that would otherwise hide this path."""
    entry = (str(path), path.kind is Kind.DIR)
    if path.rules.allows(*entry):
        return cite.covering(_own_allowances(sources, workspace), *entry)
    return [citation for _, citation in cite.deciding(_own_denials(sources, workspace), *entry)]


def _protections(sources: Sources, path: WorkspacePath) -> list[Citation]:
    is_dir, found = path.kind is Kind.DIR, []
    for sheet in cite.team_sheets(sources):
        listed = cite.recast(cite.patterns([sheet], "protect"), lambda p: [floating(p)])
        found += cite.covering(listed, path.rules.base + str(path), is_dir)
    own = cite.patterns(cite.own_sheets(sources), "protect")
    own = cite.recast(own, lambda pattern: from_root(path.root.path, [pattern]))
    found += cite.covering(own, str(path), is_dir)
    if found:
        return found
    if installed_folder(path):
        return [_fixed("installed dependencies are always protected")]
    if path.rules.protect.covers(str(path), is_dir):
        return [_fixed("hitch's installation and policy files are always protected")]
    if path.rules.protects(str(path), is_dir):
        return [_fixed("a dot entry is protected unless paths.protect lists it with a !")]
    return [_fixed("git's configuration or a protected symlink leads here, or it is in a venv")]


def _fixed(rule: str) -> Citation:
    return Citation(origin="built-in", rule=rule)
